// The entry point of every kernel that is launched through CUDA's runtime.
#pragma once

#include "../kernels/bounds.h"

#define OPFORGE_BOUNDS_OF(Kernel) \
  __launch_bounds__(Kernel::Bounds::kThreads, ::opforge::kResidentBlocksOf<typename Kernel::Bounds>)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define OPFORGE_PROBE_BOUNDS __launch_bounds__(opforge::kThreadsOfSm90aProbe)
#else
#define OPFORGE_PROBE_BOUNDS
#endif

namespace opforge OPFORGE_HIDDEN {

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
constexpr int kResidentThreads = 2048;
#elif __CUDA_ARCH__ == 750
constexpr int kResidentThreads = 1024;
#else
constexpr int kResidentThreads = 1536;
#endif

// The compiler warns of more than the chip has threads for.
template <typename Bounds>
constexpr int kResidentBlocksOf = smaller(Bounds::kBlocks, kResidentThreads / Bounds::kThreads);

template <typename Kernel>
__global__ void OPFORGE_BOUNDS_OF(Kernel) kernel(const __grid_constant__ Kernel arguments) {
  run(arguments);
}

}  // namespace opforge
