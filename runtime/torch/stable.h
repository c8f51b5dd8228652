// The adapter over PyTorch's stable ABI: one build serves every PyTorch from 2.10. libtorch.h offers the same names.
#pragma once

#include "../core/view.h"

#ifndef TORCH_TARGET_VERSION
#define TORCH_TARGET_VERSION 0x020a000000000000
#endif
#if !defined(OPFORGE_CPU_ONLY) && !defined(USE_CUDA)
#define USE_CUDA  // the stream functions are declared only under this
#endif

#include "stable_boxing.h"

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

// Null unless `opforge.load` links its shortcuts.
extern "C" __attribute__((weak, visibility("hidden"))) int opforge_current_gpu();
extern "C" __attribute__((weak, visibility("hidden"))) void* opforge_allocate_on_gpu(size_t rank, const int64_t* sizes,
                                                                                     const int64_t* strides, int dtype,
                                                                                     int device);

namespace opforge OPFORGE_HIDDEN {

// The dtype stays a number, as one that is newer than these headers deserves our own message.
inline Argument to_argument(const Tensor& tensor) {
  const bool is_on_cpu = tensor.ask(aoti_torch_get_device_type) == aoti_torch_device_type_cpu();
  Argument argument;
  argument.dtype.code = tensor.ask(aoti_torch_get_dtype);
  argument.tensor = {static_cast<char*>(const_cast<void*>(tensor.ask(torch_get_const_data_ptr))),
                     static_cast<int>(aoti_torch_dtype_element_size(argument.dtype.code)),
                     is_on_cpu ? kCpuDevice : tensor.ask(aoti_torch_get_device_index),
                     static_cast<int>(tensor.ask(aoti_torch_get_dim)),
                     tensor.ask(aoti_torch_get_sizes),
                     tensor.ask(aoti_torch_get_strides)};
  return argument;
}

inline std::string torch_name_of(DType dtype) { return c10::toString(static_cast<ScalarType>(dtype.code)); }

inline Tensor allocate(const Extents& sizes, const Extents& strides, DType dtype, int device) {
  const bool on_cpu = device == kCpuDevice;
  if (!on_cpu && opforge_allocate_on_gpu != nullptr) {
    return Tensor(static_cast<AtenTensorHandle>(
        opforge_allocate_on_gpu(sizes.size(), sizes.data(), strides.data(), dtype.code, device)));
  }
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(), dtype.code,
                               on_cpu ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda(),
                               on_cpu ? 0 : device, &handle) != AOTI_TORCH_SUCCESS) {
    fail({on_cpu ? "" : "CUDA ", "out of memory: PyTorch could not allocate a tensor of shape ",
          list_sizes(sizes.data(), sizes.size())});
  }
  return Tensor(handle);
}

// A custom op does not tell autograd about a write by itself, and the stable ABI cannot reach the version
// counter. Views share it, though, and clearing an empty view moves it without touching memory.
inline void record_write(std::string_view name, const Tensor& tensor) {
  try {
    const torch::stable::Tensor whole(tensor.ask(aoti_torch_new_tensor_handle));
    torch::stable::Tensor stacked = torch::stable::unsqueeze(whole, 0);
    torch::stable::Tensor nothing = torch::stable::narrow(stacked, 0, 0, 0);
    torch::stable::zero_(nothing);
  } catch (const std::runtime_error&) {
    fail({name, " cannot be written: it requires a gradient, or is an inference tensor outside inference mode"});
  }
}

inline int cpu_threads() { return static_cast<int>(torch::stable::get_num_threads()); }

inline void warn_user(const char* message) { aoti_torch_warn(__func__, __FILE__, __LINE__, message); }

#ifndef OPFORGE_CPU_ONLY
// PyTorch's takes half a microsecond even when it has nothing to change.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    const int current =
        opforge_current_gpu != nullptr ? opforge_current_gpu() : torch::stable::accelerator::getCurrentDeviceIndex();
    if (current != device) guard_.emplace(device);
  }

 private:
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

inline void* current_stream(int device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}
#endif

// An op's kernels stay registered for as long as this lives.
class Kernels {
 public:
  explicit Kernels(const char* library)
      : cpu_(Library::Kind::IMPL, library, "CPU", __FILE__, __LINE__),
        cuda_(Library::Kind::IMPL, library, "CUDA", __FILE__, __LINE__) {}

  template <auto kFunction>
  void add(const char* op) {
    cpu_.impl(op, call_boxed<kFunction>);
    cuda_.impl(op, call_boxed<kFunction>);
  }

 private:
  using Library = torch::stable::detail::StableLibrary;
  Library cpu_;
  Library cuda_;
};

}  // namespace opforge
