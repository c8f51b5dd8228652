// An elementwise op on the CPU: stretches of the result's densest axis, shared among threads.
#pragma once

#include "../core/problem.h"
#include "threads.h"

namespace opforge OPFORGE_HIDDEN {
namespace cpu {

constexpr int kStretch = 1 << 14;

// One tensor's elements along a row of the problem.
template <typename T>
class Row {
 public:
  Row(const Strided& tensor, const ElementwiseProblem& problem, int row)
      : first_(static_cast<T*>(tensor.data)), stride_(tensor.strides[0]) {
    for (int axis = 1; axis < problem.rank; ++axis) {
      first_ += row % problem.sizes[axis] * tensor.strides[axis];
      row /= problem.sizes[axis];
    }
  }

  auto read(int index) const { return widen(first_ == nullptr ? T{} : first_[index * stride_]); }
  void write(int index, T value) const { first_[index * stride_] = value; }

 private:
  T* first_;
  int64_t stride_;
};

template <typename Epilogue, typename... In, int... kPosition>
void map_stretch(InputList<In...> /*inputs*/, Indices<kPosition...> /*positions*/, const Epilogue& epilogue,
                 const ElementwiseProblem& problem, int row, int first) {
  using Result = typename Epilogue::Result;
  const Row<Result> out(problem.out, problem, row);
  const int end = smaller(first + kStretch, problem.sizes[0]);
  [&](const auto&... inputs) {
    for (int i = first; i < end; ++i) out.write(i, round_to<Result>(epilogue(inputs.read(i)...)));
  }(Row<typename In::Element>(problem.inputs[kPosition], problem, row)...);
}

}  // namespace cpu

template <typename Epilogue>
void run_on_cpu(const Epilogue& epilogue, const ElementwiseProblem& problem, int threads) {
  using Inputs = typename Epilogue::Inputs;
  const int64_t stretches = ceil_div(problem.sizes[0], cpu::kStretch);
  const double operations = 8.0 * problem.rows() * problem.sizes[0];
  parallel_for(problem.rows() * stretches, operations, threads, [&](int64_t index) {
    cpu::map_stretch(Inputs{}, typename Inputs::Positions{}, epilogue, problem, static_cast<int>(index / stretches),
                     static_cast<int>(index % stretches * cpu::kStretch));
  });
}

}  // namespace opforge
