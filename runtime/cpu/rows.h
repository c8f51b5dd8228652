// An op that runs by rows, on the CPU: whole rows, shared among threads.
#pragma once

#include "../core/problem.h"
#include "threads.h"

namespace opforge OPFORGE_HIDDEN {
namespace cpu {

template <typename Epilogue, typename Inputs = typename Epilogue::Inputs,
          typename Positions = typename Inputs::Positions>
class WholeRow;

template <typename Epilogue, typename... In, int... kPosition>
class WholeRow<Epilogue, InputList<In...>, Indices<kPosition...>> {
 public:
  WholeRow(const RowProblem& problem, const Odometer::Digits& row)
      : problem_(problem), row_(row), starts_{row.offset(problem.inputs[kPosition].strides)...} {}

  int64_t length() const { return problem_.length; }

  template <typename How, typename Term>
  auto reduce(How /*how*/, const Term& term) const {
    return reduce_part<How>(term, 0, length());
  }

  template <int kResult, typename Term>
  void store(const Term& term) const {
    using Result = typename ItemAt<kResult, typename Epilogue::Results>::Type;
    using T = typename Result::Element;
    const Laid& result = problem_.results[kResult];
    T* out = static_cast<T*>(result.data) + row_.offset(result.strides);
    if constexpr (Result::kByColumn) {
      for (int64_t i = 0; i < length(); ++i)
        out[i * result.channel_stride] = round_to<T>(term(read<In>(kPosition, i)...));
    } else {
      *out = round_to<T>(term((In::kByColumn ? widen(typename In::Element{}) : read<In>(kPosition, 0))...));
    }
  }

 private:
  template <typename Input, typename T = typename Input::Element>
  auto read(int position, int64_t index) const {
    const Laid& input = problem_.inputs[position];
    return widen(input.data == nullptr
                     ? T{}
                     : static_cast<const T*>(input.data)[starts_[position] + index * input.channel_stride]);
  }

  // By halves, so that the rounding error grows with the logarithm of the length.
  template <typename How, typename Term>
  decltype(How::start()) reduce_part(const Term& term, int64_t first, int64_t count) const {
    constexpr int64_t kLeaf = 32;
    if (count > kLeaf)
      return How::combine(reduce_part<How>(term, first, count / 2),
                          reduce_part<How>(term, first + count / 2, count - count / 2));
    auto total = How::start();
    for (int64_t i = first; i < first + count; ++i) total = How::combine(total, term(read<In>(kPosition, i)...));
    return total;
  }

  const RowProblem& problem_;
  Odometer::Digits row_;
  int64_t starts_[InputList<In...>::kSlots];
};

}  // namespace cpu

template <typename Epilogue>
void run_on_cpu(const Epilogue& epilogue, const RowProblem& problem, int threads) {
  const Odometer rows(problem.sizes, problem.sizes);
  const double operations = 16.0 * problem.rows() * static_cast<double>(problem.length);
  parallel_for(problem.rows(), operations, threads, [&](int64_t number) {
    cpu::WholeRow<Epilogue> row(problem, rows[static_cast<int>(number)]);
    epilogue(row);
  });
}

}  // namespace opforge
