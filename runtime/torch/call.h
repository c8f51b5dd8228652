// One call of an op, from PyTorch's arguments to the kernels. Include an adapter first: libtorch.h or stable.h.
#pragma once

#include "../core/call_list.h"
#include "../core/context.h"
#include "../cpu/convolution.h"
#include "../cpu/elementwise.h"
#include "../cpu/product.h"
#include "../cpu/rows.h"

#include <memory>
#include <optional>

namespace opforge OPFORGE_HIDDEN {

inline Argument to_argument(const std::optional<Tensor>& tensor) {
  return tensor && tensor->defined() ? to_argument(*tensor) : absent_argument();
}

#ifndef OPFORGE_CPU_ONLY
// Workspace comes from PyTorch's allocator for each call, so streams and CUDA graphs never share any.
class TorchGpuContext final : public GpuContext {
 public:
  TorchGpuContext(int device, const Tuning& tuning)
      : GpuContext(device, current_stream(device), tuning), guard_(device) {}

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

class TorchBackend {
 public:
  using Tensor = opforge::Tensor;

  TorchBackend(int device, const Tuning& tuning) : device_(device), tuning_(tuning) {}

  static Argument describe(const Tensor& tensor) { return to_argument(tensor); }

  Tensor allocate(const Extents& sizes, const Extents& strides, DType dtype) const {
    return opforge::allocate(sizes, strides, dtype, device_);
  }

  static void* claim(std::string_view name, const Tensor& out) {
    record_write(name, out);
    return out.mutable_data_ptr();  // a copy-on-write tensor moves here
  }

  template <typename Epilogue, typename Problem>
  void solve(const Epilogue& epilogue, const Problem& problem) const {
    if (device_ == kCpuDevice) return run_on_cpu(epilogue, problem, cpu_threads());
#ifdef OPFORGE_CPU_ONLY
    fail({"this build has CPU kernels only; build again with nvcc at hand, and a GPU or TORCH_CUDA_ARCH_LIST"});
#else
    TorchGpuContext context(device_, tuning_);
    run_on_gpu(epilogue, problem, context);
#endif
  }

 private:
  int device_;
  const Tuning& tuning_;
};

using Call = CallOn<TorchBackend>;
using CallList = CallListOn<TorchBackend>;

}  // namespace opforge
