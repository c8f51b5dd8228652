// The entry point of every kernel that is launched through CUDA's runtime.
#pragma once

#include "../core/base.h"

#define OPFORGE_BOUNDS_OF(Kernel) __launch_bounds__(Kernel::Bounds::kThreads, Kernel::Bounds::kBlocks)

namespace opforge OPFORGE_HIDDEN {

template <typename Kernel>
__global__ void OPFORGE_BOUNDS_OF(Kernel) kernel(const __grid_constant__ Kernel arguments) {
  run(arguments);
}

}  // namespace opforge
