// The adapter over LibTorch's C++ API. stable.h offers the same names.
#pragma once

#include "../core/view.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>
#include <torch/types.h>

#include <ATen/Parallel.h>

#ifndef OPFORGE_CPU_ONLY
#include <c10/cuda/CUDAStream.h>
#endif

namespace opforge OPFORGE_HIDDEN {

using Tensor = at::Tensor;
using ScalarType = c10::ScalarType;

inline Argument to_argument(const Tensor& tensor) {
  Argument argument;
  argument.dtype = tensor.scalar_type();
  argument.tensor = {static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())),
                     static_cast<int>(tensor.element_size()),
                     tensor.is_cpu() ? kCpuDevice : static_cast<int>(tensor.get_device()),
                     static_cast<int>(tensor.dim()),
                     tensor.sizes().data(),
                     tensor.strides().data()};
  return argument;
}

inline std::string torch_name_of(DType dtype) { return c10::toString(static_cast<ScalarType>(dtype.code)); }

inline c10::Device torch_device(int device) {
  return device == kCpuDevice ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(device));
}

inline Tensor allocate(const Extents& sizes, const Extents& strides, DType dtype, int device) {
  return at::empty_strided({sizes.data(), sizes.size()}, {strides.data(), strides.size()},
                           at::dtype(static_cast<ScalarType>(dtype.code)).device(torch_device(device)));
}

// A custom op does not tell autograd about a write by itself.
inline void record_write(std::string_view name, const Tensor& tensor) {
  if (c10::GradMode::is_enabled() && tensor.requires_grad()) {
    fail({name, " requires a gradient, so it cannot be written; call the op under torch.no_grad()"});
  }
  tensor.unsafeGetTensorImpl()->bump_version();
}

inline int cpu_threads() { return at::get_num_threads(); }

inline void warn_user(const char* message) { TORCH_WARN(message); }

#ifndef OPFORGE_CPU_ONLY
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : guard_(torch_device(device)) {}

 private:
  c10::DeviceGuard guard_;
};

inline void* current_stream(int device) {
  return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device)).stream();
}
#endif

// An op's kernels stay registered for as long as this lives.
class Kernels {
 public:
  explicit Kernels(const char* library)
      : cpu_(torch::Library::IMPL, library, c10::DispatchKey::CPU, __FILE__, __LINE__),
        cuda_(torch::Library::IMPL, library, c10::DispatchKey::CUDA, __FILE__, __LINE__) {}

  template <auto kFunction>
  void add(const char* op) {
    cpu_.impl(op, kFunction);
    cuda_.impl(op, kFunction);
  }

 private:
  torch::Library cpu_;
  torch::Library cuda_;
};

}  // namespace opforge
