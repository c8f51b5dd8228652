// One call of an op, from its arguments to the problems that kernels solve. Every adapter builds on this.
#pragma once

#include "conv_layout.h"
#include "scalars.h"
#include "slicing.h"

#include <tuple>
#include <type_traits>

namespace opforge OPFORGE_HIDDEN {

inline Argument to_argument(int64_t integer) {
  Argument argument;
  argument.integer = integer;
  return argument;
}

inline Argument absent_argument() {
  Argument argument;
  argument.present = false;
  return argument;
}

template <typename Epilogue, typename = void>
inline constexpr bool kHasProduct = false;
template <typename Epilogue>
inline constexpr bool kHasProduct<Epilogue, std::void_t<typename Epilogue::Product>> = true;

template <typename Epilogue, typename = void>
inline constexpr bool kReadsPatches = false;
template <typename Epilogue>
inline constexpr bool kReadsPatches<Epilogue, std::enable_if_t<Epilogue::Product::kReadsPatches>> = true;

// 0 for an op that does not run by rows, which has one result.
template <typename Epilogue, typename = void>
inline constexpr int kRowResults = 0;
template <typename Epilogue>
inline constexpr int kRowResults<Epilogue, std::void_t<typename Epilogue::Results>> = Epilogue::Results::kCount;

class MatchedCall {
 public:
  MatchedCall(const Operator& op, const Argument* arguments) : arguments_(arguments), match_(match(op, arguments)) {}

  int variant() const { return match_.variant; }
  int64_t size(const char* name) const { return match_.shapes.named().find(name)->value; }

 protected:
  const Definition& definition() const { return *match_.definition; }
  const TensorView& written() const { return arguments_[definition().written.value()].tensor; }

  // A tensor or a tuple of them, from `allocate(sizes, strides, dtype)`, after `fill(tensors...)`.
  template <typename Epilogue, typename Allocate, typename Fill>
  auto make_results(const Allocate& allocate, const Fill& fill) const {
    return make_results(typename CountTo<larger(kRowResults<Epilogue>, 1)>::Type{}, allocate, fill);
  }

  // `claim_memory` is called once every check has passed, and returns the address to write.
  template <typename Epilogue, typename Claim, typename Solve>
  void for_each_problem(const TensorView* outs, double pad_value, const Claim& claim_memory, const Solve& solve) const {
    if constexpr (kReadsPatches<Epilogue>) {
      check_pad_value<typename Epilogue::Product::A>(pad_value);
      ConvCall call = lay_out_convolution(match_, arguments_, outs[0]);
      call.results[0].data = static_cast<char*>(claim_memory());
      for_each_conv(call, pad_value, solve);
    } else {
      Space space = lay_out(match_, arguments_, outs);
      space.data[kOutSlot] = static_cast<char*>(claim_memory());
      if (space.empty()) return;
      if constexpr (kHasProduct<Epilogue>) {
        for_each_gemm(space, solve);
      } else if constexpr (kRowResults<Epilogue> > 0) {
        if (definition().row_length) return for_each_rows(space, Epilogue::Inputs::kCount, solve);
        for_each_made_up_rows(space, Epilogue::Inputs::kCount, solve);
      } else {
        for_each_elementwise(space, solve);
      }
    }
  }

 private:
  template <typename Allocate, typename Fill, int... kResult>
  auto make_results(Indices<kResult...> /*results*/, const Allocate& allocate, const Fill& fill) const {
    const auto make = [&](int result) {
      const std::vector<int64_t> sizes = match_.shapes.result_sizes(result);
      return allocate(sizes, dense_strides(sizes, wants_channels_last(sizes.size())), match_.result_dtypes[result]);
    };
    std::tuple results{make(kResult)...};
    fill(std::get<kResult>(results)...);
    if constexpr (sizeof...(kResult) == 1) {
      return std::get<0>(std::move(results));
    } else {
      return results;
    }
  }

  bool wants_channels_last(size_t rank) const {
    if (definition().follows_operand_layout) {
      return std::any_of(definition().operands.begin(), definition().operands.end(), [&](const Read& operand) {
        return suggests_channels_last(arguments_[operand.tensor].tensor, operand.axes);
      });
    }
    const std::optional<size_t>& source = definition().layout_source;
    return source && arguments_[*source].tensor.rank == static_cast<int>(rank) &&
           is_channels_last(arguments_[*source].tensor);
  }

  const Argument* arguments_;
  Match match_;
};

// Runs `body`, and names the op in any error. A standard exception, because ours is hidden from the caller.
template <typename Body>
auto naming_errors(const Operator& op, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw std::runtime_error(std::string(op.name) + ": " + error.what());
  }
}

}  // namespace opforge
