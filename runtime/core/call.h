// One call of an op, from its arguments to the problems that kernels solve. Every adapter builds on this.
#pragma once

#include "conv_layout.h"
#include "scalars.h"
#include "slicing.h"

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

class MatchedCall {
 public:
  MatchedCall(const Operator& op, const Argument* arguments) : arguments_(arguments), match_(match(op, arguments)) {}

  int variant() const { return match_.variant; }
  int64_t size(const char* name) const { return match_.shapes.named().find(name)->value; }

 protected:
  const Definition& definition() const { return *match_.definition; }
  const TensorView& written() const { return arguments_[definition().written.value()].tensor; }
  DType result_dtype() const { return match_.result_dtype; }
  std::vector<int64_t> result_sizes() const { return match_.shapes.result_sizes(); }

  std::vector<int64_t> result_strides(const std::vector<int64_t>& sizes) const {
    return dense_strides(sizes, wants_channels_last(sizes.size()));
  }

  // `claim_memory` is called once every check has passed, and returns the address to write.
  template <typename Epilogue, typename Claim, typename Solve>
  void for_each_problem(const TensorView& out, double pad_value, const Claim& claim_memory, const Solve& solve) const {
    if constexpr (kReadsPatches<Epilogue>) {
      check_pad_value<typename Epilogue::Product::A>(pad_value);
      ConvCall call = lay_out_convolution(match_, arguments_, out);
      call.results[0].data = static_cast<char*>(claim_memory());
      for_each_conv(call, pad_value, solve);
    } else {
      Space space = lay_out(match_, arguments_, out);
      space.data[kOutSlot] = static_cast<char*>(claim_memory());
      if (space.empty()) return;
      if constexpr (kHasProduct<Epilogue>) {
        for_each_gemm(space, solve);
      } else {
        for_each_elementwise(space, solve);
      }
    }
  }

 private:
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
