// One call of an op, from PyTorch's arguments to the kernels. Include an adapter first: libtorch.h or stable.h.
#pragma once

#include "../core/context.h"
#include "../core/conv_layout.h"
#include "../core/scalars.h"
#include "../core/slicing.h"
#include "../cpu/convolution.h"
#include "../cpu/elementwise.h"
#include "../cpu/gemm.h"

#include <memory>
#include <optional>
#include <type_traits>

namespace opforge OPFORGE_HIDDEN {

inline Argument to_argument(const std::optional<Tensor>& tensor) {
  if (tensor && tensor->defined()) return to_argument(*tensor);
  Argument absent;
  absent.present = false;
  return absent;
}

inline Argument to_argument(int64_t integer) {
  Argument argument;
  argument.integer = integer;
  return argument;
}

inline Argument to_argument(ScalarType dtype) {
  Argument argument;
  argument.dtype = dtype;
  return argument;
}

#ifndef OPFORGE_CPU_ONLY
// Workspace comes from PyTorch's allocator for each call, so streams and CUDA graphs never share any.
class TorchGpuContext final : public GpuContext {
 public:
  explicit TorchGpuContext(int device) : GpuContext(device, current_stream(device)), guard_(device) {}

  void* workspace(size_t bytes) override {
    workspace_ = allocate({static_cast<int64_t>(bytes)}, {1}, ScalarType::Byte, device());
    return workspace_->mutable_data_ptr();
  }

  void warn(const char* message) override { warn_user(message); }

 private:
  DeviceGuard guard_;
  std::optional<Tensor> workspace_;
};
#endif

template <typename Epilogue, typename = void>
inline constexpr bool kHasProduct = false;
template <typename Epilogue>
inline constexpr bool kHasProduct<Epilogue, std::void_t<typename Epilogue::Product>> = true;

template <typename Epilogue, typename = void>
inline constexpr bool kReadsPatches = false;
template <typename Epilogue>
inline constexpr bool kReadsPatches<Epilogue, std::enable_if_t<Epilogue::Product::kReadsPatches>> = true;

class Call {
 public:
  Call(const Operator& op, const Argument* arguments)
      : arguments_(arguments), match_(match(op, arguments)), device_(common_device(*match_.definition, arguments)) {}

  int variant() const { return match_.variant; }
  int64_t size(const char* name) const { return match_.shapes.named().find(name)->value; }

  template <typename Epilogue>
  Tensor compute(const Epilogue& epilogue, double pad_value = 0) const {
    const std::vector<int64_t> sizes = match_.shapes.result_sizes();
    Tensor result =
        allocate(sizes, dense_strides(sizes, wants_channels_last(sizes.size())), match_.result_dtype, device_);
    run(epilogue, to_argument(result).tensor, pad_value, [&] { return result.mutable_data_ptr(); });
    return result;
  }

  template <typename Epilogue>
  void write(const Tensor& out, const Epilogue& epilogue, double pad_value = 0) const {
    const size_t written = match_.definition->written.value();
    run(epilogue, arguments_[written].tensor, pad_value, [&] {
      record_write(match_.definition->parameters[written].name, out);
      return out.mutable_data_ptr();  // a copy-on-write tensor moves here
    });
  }

 private:
  bool wants_channels_last(size_t rank) const {
    const Definition& definition = *match_.definition;
    if (definition.follows_operand_layout) {
      return std::any_of(definition.operands.begin(), definition.operands.end(), [&](const Read& operand) {
        return suggests_channels_last(arguments_[operand.tensor].tensor, operand.axes);
      });
    }
    const std::optional<size_t>& source = definition.layout_source;
    return source && arguments_[*source].tensor.rank == static_cast<int>(rank) &&
           is_channels_last(arguments_[*source].tensor);
  }

  // `claim_memory` is called once every check has passed, and returns the address to write.
  template <typename Epilogue, typename Claim>
  void run(const Epilogue& epilogue, const TensorView& out, double pad_value, const Claim& claim_memory) const {
    const auto solve = [&](const auto& problem) {
      if (device_ == kCpuDevice) return run_on_cpu(epilogue, problem, cpu_threads());
#ifdef OPFORGE_CPU_ONLY
      fail({"this build has CPU kernels only; build again with nvcc at hand, and a GPU or TORCH_CUDA_ARCH_LIST"});
#else
      TorchGpuContext context(device_);
      run_on_gpu(epilogue, problem, context);
#endif
    };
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

  const Argument* arguments_;
  Match match_;
  int device_;
};

// Runs `body`, and names the op in any error. A standard exception, because ours is hidden from PyTorch.
template <typename Body>
auto naming_errors(const Operator& op, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw std::runtime_error(std::string(op.name) + ": " + error.what());
  }
}

}  // namespace opforge
