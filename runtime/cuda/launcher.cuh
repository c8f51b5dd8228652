// Launches kernels through the CUDA runtime. An op's .cu file includes this, and instantiates run_on_gpu.
#pragma once

#include "../core/context.h"
#include "../core/mismatch.h"
#include "../launch/device.h"
#include "kernels.cuh"

#include <cuda_runtime.h>

#include <atomic>
#include <iterator>
#include <mutex>

// `opforge.load` compiles an op's file once for each of its dtype combinations, side by side.
#ifdef OPFORGE_ONLY_VARIANT
#define OPFORGE_BUILDS_VARIANT(number) (OPFORGE_ONLY_VARIANT == (number))
#else
#define OPFORGE_BUILDS_VARIANT(number) 1
#endif

namespace opforge OPFORGE_HIDDEN {

template <typename Kernel>
const void* find_kernel(const Kernel& /*arguments*/) {
  return reinterpret_cast<const void*>(kernel<Kernel>);
}

// `opforge.load` compiles the main kernels in further files, with apart.cuh: they take twice as long as the rest.
#ifdef OPFORGE_INSTANCES_APART
template <typename Epilogue, int kNumber>
const void* find_instance();

template <int kNumber = 0, template <typename...> typename Kernel, typename Epilogue, typename... Tile>
const void* find_kernel(const Kernel<Epilogue, Tile...>& arguments) {
  if constexpr (kNumber == std::size(kInstances)) {
    return reinterpret_cast<const void*>(kernel<Kernel<Epilogue, Tile...>>);
  } else if constexpr (kSame<Kernel<Epilogue, Tile...>, KernelOfInstance<Epilogue, kNumber>>) {
    return find_instance<Epilogue, kNumber>();
  } else {
    return find_kernel<kNumber + 1>(arguments);
  }
}
#endif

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
  }
  return device;
}

class RuntimeLauncher {
 public:
  explicit RuntimeLauncher(GpuContext& context) : context_(context), device_(select(context.device())) {}

  const Device& device() const { return device_; }
  GpuContext& context() const { return context_; }

  template <typename Kernel>
  void launch(const Grid& grid, const Kernel& arguments) const {
    using Bounds = typename Kernel::Bounds;
    static std::atomic<bool> allowed_large_memory[kMaxDevices];
    const void* function = find_kernel(arguments);
    if (Bounds::kSharedBytes > kPlainSharedBytes && !allowed_large_memory[context_.device()]) {
      check_cuda(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, Bounds::kSharedBytes),
                 "reserve shared memory");
      allowed_large_memory[context_.device()] = true;
    }
    start(function, grid, grid.threads.value_or(Bounds::kThreads), grid.shared_bytes.value_or(Bounds::kSharedBytes),
          &arguments);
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

  void start(const void* function, const Grid& grid, int threads, int shared_bytes, const void* arguments) const {
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(grid.blocks, grid.rows);
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = static_cast<cudaStream_t>(context_.stream());
    config.attrs = attributes;
    if (device_.overlaps_launches && grid.starts_early) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    }
    void* parameters[] = {const_cast<void*>(arguments)};
    check_cuda(cudaLaunchKernelExC(&config, function, parameters), "launch a kernel");
  }

  GpuContext& context_;
  const Device& device_;
};

template <typename Epilogue, typename Problem>
void run_on_gpu(const Epilogue& epilogue, const Problem& problem, GpuContext& context) {
  launch(RuntimeLauncher(context), epilogue, problem);
}

}  // namespace opforge
