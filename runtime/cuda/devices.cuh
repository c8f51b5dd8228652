// Asks CUDA's runtime about a GPU and about the code that was loaded for it, and finds the driver's functions.
#pragma once

#include "../core/mismatch.h"
#include "../launch/device.h"
#include "entry.cuh"

#include <cuda_runtime.h>

#include <mutex>

namespace opforge OPFORGE_HIDDEN {

template <int = 0>
__global__ void OPFORGE_PROBE_BOUNDS probe() {}

constexpr int kMaxDevices = 64;

inline int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or PyTorch's next check would report it again
  if (status == cudaErrorInsufficientDriver) fail({explain_old_driver(CUDART_VERSION, driver_version())});
  fail({"CUDA failed to ", action, ": ", cudaGetErrorString(status)});
}

// Found through the runtime, so that a library loads on a machine with no driver.
template <typename Function>
void find_driver_function(Function& function, const char* name) {
  void* address = nullptr;
  cudaDriverEntryPointQueryResult found;
#if CUDART_VERSION >= 12050
  check_cuda(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, &found), "reach the driver");
#else
  check_cuda(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, &found), "reach the driver");
#endif
  if (address == nullptr) fail({"the CUDA driver has no ", name, "; it must support CUDA 12.0"});
  function = reinterpret_cast<Function>(address);
}

inline Probe load_probe(int capability) {
  cudaFuncAttributes code = {};
  const cudaError_t status = cudaFuncGetAttributes(&code, probe<>);
  if (status != cudaSuccess) cudaGetLastError();
  if (status == cudaErrorUnsupportedPtxVersion) fail({explain_new_ptx(capability, CUDART_VERSION, driver_version())});
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    std::vector<int> built;
    for (const int architecture : {__CUDA_ARCH_LIST__}) {
      if (built.empty() || built.back() != architecture / 10) built.push_back(architecture / 10);
    }
    fail({explain_missing_code(capability, built)});
  }
  check_cuda(status, "load the kernels");
  return {code.maxThreadsPerBlock, code.ptxVersion};
}

[[gnu::cold]] inline Device examine_device(int index) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, index), "query the GPU");
    return value;
  };
  const int capability =
      10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  Device device(capability, attribute(cudaDevAttrMultiProcessorCount), load_probe(capability));
  if (device.gpu.best_family == Family::kSm90) {
    find_driver_function(device.encode_tiled, "cuTensorMapEncodeTiled");
    find_driver_function(device.encode_im2col, "cuTensorMapEncodeIm2col");
    find_driver_function(device.move_map, "cuTensorMapReplaceAddress");
  }
  return device;
}

// A launch through the driver costs the host much less than one through the runtime.
struct Driver {
  decltype(&cuLaunchKernelEx) launch;
  decltype(&cuCtxGetId) identify_context;
  decltype(&cuGetErrorString) explain;

  static const Driver& get() {
    static const Driver driver = [] {
      Driver found = {};
      find_driver_function(found.launch, "cuLaunchKernelEx");
      find_driver_function(found.identify_context, "cuCtxGetId");
      find_driver_function(found.explain, "cuGetErrorString");
      return found;
    }();
    return driver;
  }
};

// No two of a process's contexts have the same, even after a reset.
using ContextId = unsigned long long;
constexpr ContextId kNoContext = ~ContextId{0};

inline ContextId current_context_id() {
  ContextId id = 0;
  return Driver::get().identify_context(nullptr, &id) == CUDA_SUCCESS ? id : kNoContext;
}

struct Selection {
  int index = -1;
  ContextId context = kNoContext;
  const Device* device = nullptr;
};

inline Selection select_device(int index) {
  static thread_local Selection latest;
  if (latest.index == index && latest.context == current_context_id()) return latest;

  static std::mutex mutex;
  static std::optional<Device> known[kMaxDevices];
  if (index >= kMaxDevices) fail({"GPUs numbered ", std::to_string(kMaxDevices), " and above are not supported"});
  // The device is current already, but a new thread has no context until it asks; the driver's calls need one.
  check_cuda(cudaSetDevice(index), "select the GPU");
  const std::lock_guard<std::mutex> lock(mutex);
  if (!known[index]) known[index] = examine_device(index);
  return latest = {index, current_context_id(), &*known[index]};
}

}  // namespace opforge
