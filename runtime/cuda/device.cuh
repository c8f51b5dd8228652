// The host's view of a GPU: what this binary holds for it, and how a kernel is launched on it.
#pragma once

#include "../core/context.h"
#include "../core/gemm_plan.h"

#include <cuda_runtime.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

// `opforge.load` compiles an op's file once for each of its dtype combinations, side by side.
#ifdef OPFORGE_ONLY_VARIANT
#define OPFORGE_BUILDS_VARIANT(number) (OPFORGE_ONLY_VARIANT == (number))
#else
#define OPFORGE_BUILDS_VARIANT(number) 1
#endif

namespace opforge OPFORGE_HIDDEN {

constexpr int kMaxDevices = 64;

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or PyTorch's next check would report it again
  fail({"CUDA failed to ", action, ": ", cudaGetErrorString(status)});
}

// sm_90 and sm_90a report the same version, so the difference is put where the host can read it: a launch bound.
constexpr int kThreadsOfSm90aProbe = 64;

template <int = 0>
__global__ void
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__launch_bounds__(kThreadsOfSm90aProbe)
#endif
    probe() {
}

struct Device {
  Gpu gpu;
  bool overlaps_launches = false;  // its kernels call await_previous_kernel
  bool lacks_sm90a_build = false;
};

inline Device examine_device(int index) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, index), "query the GPU");
    return value;
  };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  const std::string capability =
      std::to_string(major) + "." + std::to_string(attribute(cudaDevAttrComputeCapabilityMinor));

  cudaFuncAttributes code = {};
  const cudaError_t status = cudaFuncGetAttributes(&code, probe<>);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    fail({"this build has no code for a GPU of compute capability ", capability, "; build again with ", capability,
          " in TORCH_CUDA_ARCH_LIST"});
  }
  check_cuda(status, "load the kernels");

  Device device;
  device.gpu.multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  device.gpu.best_family = code.maxThreadsPerBlock == kThreadsOfSm90aProbe ? Family::kSm90
                           : code.ptxVersion >= 80                         ? Family::kSm80
                                                                           : Family::kSimt;
  device.overlaps_launches = code.ptxVersion >= 90;
  device.lacks_sm90a_build = major == 9 && device.gpu.best_family != Family::kSm90;
  return device;
}

struct Grid {
  int blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
  int rows = 1;
};

// Launches kernels on the caller's stream.
class Launcher {
 public:
  explicit Launcher(GpuContext& context) : context_(context), device_(select(context.device())) {}

  const Device& device() const { return device_; }

  template <auto kKernel, typename Arguments>
  void launch(const Grid& grid, const Arguments& arguments) const {
    static std::atomic<bool> allowed_large_memory[kMaxDevices];
    const void* kernel = reinterpret_cast<const void*>(kKernel);
    if (grid.shared_bytes > kPlainSharedBytes && !allowed_large_memory[context_.device()]) {
      check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
                 "reserve shared memory");
      allowed_large_memory[context_.device()] = true;
    }
    start(kernel, grid, &arguments);
  }

 private:
  static const Device& select(int index) {
    static std::mutex mutex;
    static std::optional<Device> known[kMaxDevices];
    if (index >= kMaxDevices) fail({"GPUs numbered ", std::to_string(kMaxDevices), " and above are not supported"});

    // The device is current already, but a new thread has no context until it asks; the driver's calls need one.
    check_cuda(cudaSetDevice(index), "select the GPU");
    const std::lock_guard<std::mutex> lock(mutex);
    if (!known[index]) known[index] = examine_device(index);
    return *known[index];
  }

  void start(const void* kernel, const Grid& grid, const void* arguments) const {
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(grid.blocks, grid.rows);
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = static_cast<cudaStream_t>(context_.stream());
    config.attrs = attributes;
    if (device_.overlaps_launches) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    }
    void* parameters[] = {const_cast<void*>(arguments)};
    check_cuda(cudaLaunchKernelExC(&config, kernel, parameters), "launch a kernel");
  }

  GpuContext& context_;
  const Device& device_;
};

}  // namespace opforge
