// One call of an op, from its arguments to the problems that kernels solve. Every adapter builds on this.
#pragma once

#include "call_key.h"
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

inline Argument to_argument(DType dtype) {
  Argument argument;
  argument.dtype = dtype;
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

template <typename Epilogue, typename = void>
inline constexpr bool kListsResults = false;
template <typename Epilogue>
inline constexpr bool kListsResults<Epilogue, std::void_t<typename Epilogue::Results>> = true;

// An adapter's Backend is made from the call's device, its tuning and any further arguments, and has:
//   Tensor, describe(tensor)            its tensors, and one as an Argument
//   allocate(sizes, strides, dtype)     a result
//   address_of(tensor)                  of a result
//   claim(name, tensor)                 the address to write, once every check has passed
//   solve(epilogue, problem)            runs the kernels
//   replay_or(values, make_key, work)   repeats the launches of a call with that key, or calls work(backend, values)
template <typename Backend>
class CallOn {
 public:
  using Tensor = typename Backend::Tensor;

  template <typename... Placement>
  CallOn(const Operator& op, const Argument* arguments, const Placement&... placement)
      : arguments_(arguments),
        match_(match(op, arguments)),
        device_(common_device(definition(), arguments)),
        backend_(device_, *match_.tuning, placement...) {}

  int variant() const { return match_.variant; }
  int device() const { return device_; }
  const Backend& backend() const { return backend_; }
  int64_t size(const char* name) const { return match_.shapes.named().find(name)->value; }

  // A tensor, or a tuple of them.
  template <typename Epilogue>
  auto compute(const Epilogue& epilogue, double pad_value = 0) const {
    return unless_single(with_results<Epilogue>([&](const TensorView* outs) {
      const auto work = [&](const Backend& backend, const CallValues& values) {
        for_each_new_problem<Epilogue>(values.arguments, values.results, pad_value,
                                       [&](const auto& problem) { backend.solve(epilogue, problem); });
      };
      const CallValues values = {arguments_, definition().parameters.size(), outs, kResultCount<Epilogue>};
      backend_.replay_or(
          values, [&] { return key_of(epilogue, pad_value, values); }, work);
    }));
  }

  template <typename Epilogue>
  void write(const Tensor& out, const Epilogue& epilogue, double pad_value = 0) const {
    const size_t written = definition().written.value();
    for_each_problem<Epilogue>(
        arguments_, &arguments_[written].tensor, pad_value,
        [&] { return backend_.claim(definition().parameters[written].name, out); },
        [&](const auto& problem) { backend_.solve(epilogue, problem); });
  }

  // Allocates a tuple of the results, and hands their problems to `solve`.
  template <typename Epilogue, typename Solve>
  auto make_results(const Solve& solve) const {
    return with_results<Epilogue>(
        [&](const TensorView* outs) { for_each_new_problem<Epilogue>(arguments_, outs, /*pad_value=*/0, solve); });
  }

  template <typename... Each>
  static auto unless_single(std::tuple<Each...> results) {
    if constexpr (sizeof...(Each) == 1) {
      return std::get<0>(std::move(results));
    } else {
      return results;
    }
  }

 private:
  const Definition& definition() const { return *match_.definition; }

  template <typename Epilogue, typename Fill>
  auto with_results(const Fill& fill) const {
    return with_results<Epilogue>(typename CountTo<kResultCount<Epilogue>>::Type{}, fill);
  }

  template <typename Epilogue, typename Fill, int... kResult>
  auto with_results(Indices<kResult...> /*results*/, const Fill& fill) const {
    const Extents sizes[] = {match_.shapes.result_sizes(kResult)...};
    const Extents strides[] = {dense_strides(sizes[kResult], wants_channels_last(sizes[kResult].size()))...};
    std::tuple results{backend_.allocate(sizes[kResult], strides[kResult], match_.result_dtypes[kResult])...};
    const TensorView views[] = {{static_cast<char*>(Backend::address_of(std::get<kResult>(results))),
                                 sizeof(ResultAt<Epilogue, kResult>), device_, static_cast<int>(sizes[kResult].size()),
                                 sizes[kResult].data(), strides[kResult].data()}...};
    fill(views);
    return results;
  }

  // The variant's address stands for the op and its dtypes.
  template <typename Epilogue>
  CallKey key_of(const Epilogue& epilogue, double pad_value, const CallValues& values) const {
    CallKey key;
    key.add(reinterpret_cast<intptr_t>(match_.tuning));
    key.add(device_);
    key.add(bit_cast<int64_t>(pad_value));
    if constexpr (!std::is_empty_v<Epilogue>) key.add_object(epilogue);
    key.add_values(values);
    return key;
  }

  // For results that this call has allocated, and need not claim.
  template <typename Epilogue, typename Solve>
  void for_each_new_problem(const Argument* arguments, const TensorView* outs, double pad_value,
                            const Solve& solve) const {
    const auto address = [&] { return outs[0].data; };
    for_each_problem<Epilogue>(arguments, outs, pad_value, address, solve);
  }

  template <typename Epilogue, typename Claim, typename Solve>
  void for_each_problem(const Argument* arguments, const TensorView* outs, double pad_value, const Claim& claim_memory,
                        const Solve& solve) const {
    if constexpr (kReadsPatches<Epilogue>) {
      check_pad_value<typename Epilogue::Product::A>(pad_value);
      ConvCall call = lay_out_convolution(match_, arguments, outs);
      call.results[0].data = static_cast<char*>(claim_memory());
      for_each_conv(call, pad_value, solve);
    } else {
      Space space = lay_out(match_, arguments, outs);
      space.data[kOutSlot] = static_cast<char*>(claim_memory());
      if (space.empty()) return;
      if constexpr (kHasProduct<Epilogue>) {
        for_each_gemm(space, std::cref(solve));
      } else if constexpr (kListsResults<Epilogue>) {
        if (definition().row_length) return for_each_rows(space, Epilogue::Inputs::kCount, solve);
        for_each_made_up_rows(space, Epilogue::Inputs::kCount, solve);
      } else {
        for_each_elementwise(space, solve);
      }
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
  int device_;
  Backend backend_;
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
