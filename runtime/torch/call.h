// One call of an op, from PyTorch's arguments to the kernels. Include an adapter first: libtorch.h or stable.h.
#pragma once

#include "../core/call.h"
#include "../core/context.h"
#include "../cpu/convolution.h"
#include "../cpu/elementwise.h"
#include "../cpu/gemm.h"
#include "../cpu/rows.h"

#include <memory>
#include <optional>

namespace opforge OPFORGE_HIDDEN {

inline Argument to_argument(const std::optional<Tensor>& tensor) {
  return tensor && tensor->defined() ? to_argument(*tensor) : absent_argument();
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

class Call : public MatchedCall {
 public:
  Call(const Operator& op, const Argument* arguments)
      : MatchedCall(op, arguments), device_(common_device(definition(), arguments)) {}

  template <typename Epilogue>
  auto compute(const Epilogue& epilogue, double pad_value = 0) const {
    const auto on_device = [&](const auto& sizes, const auto& strides, DType dtype) {
      return allocate(sizes, strides, dtype, device_);
    };
    return make_results<Epilogue>(on_device, [&](const auto&... results) {
      const TensorView views[] = {to_argument(results).tensor...};
      run(epilogue, views, pad_value, [&] { return views[0].data; });
    });
  }

  template <typename Epilogue>
  void write(const Tensor& out, const Epilogue& epilogue, double pad_value = 0) const {
    run(epilogue, &written(), pad_value, [&] {
      record_write(definition().parameters[definition().written.value()].name, out);
      return out.mutable_data_ptr();  // a copy-on-write tensor moves here
    });
  }

 private:
  template <typename Epilogue, typename Claim>
  void run(const Epilogue& epilogue, const TensorView* outs, double pad_value, const Claim& claim_memory) const {
    for_each_problem<Epilogue>(outs, pad_value, claim_memory, [&](const auto& problem) {
      if (device_ == kCpuDevice) return run_on_cpu(epilogue, problem, cpu_threads());
#ifdef OPFORGE_CPU_ONLY
      fail({"this build has CPU kernels only; build again with nvcc at hand, and a GPU or TORCH_CUDA_ARCH_LIST"});
#else
      TorchGpuContext context(device_);
      run_on_gpu(epilogue, problem, context);
#endif
    });
  }

  int device_;
};

}  // namespace opforge
