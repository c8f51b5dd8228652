// An op's main kernels, for a build in which its own file defines OPFORGE_INSTANCES_APART.
#pragma once

#include "dot_gemm.cuh"
#include "entry.cuh"
#include "simt_gemm.cuh"
#include "sm80_gemm.cuh"
#include "sm90_gemm.cuh"
#include "thin_gemm.cuh"

namespace opforge OPFORGE_HIDDEN {

template <typename Epilogue, int kNumber>
const void* find_instance() {
  if constexpr (ProductKind::of<typename Epilogue::Product>().is_built_with(kInstances[kNumber])) {
    return reinterpret_cast<const void*>(kernel<KernelOfInstance<Epilogue, kNumber>>);
  } else {
    return nullptr;
  }
}

}  // namespace opforge
