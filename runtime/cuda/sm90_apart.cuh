// An op's Hopper kernels, for a build in which its other files define OPFORGE_SM90_APART.
#pragma once

#include "../core/product_kind.h"
#include "entry.cuh"
#include "sm90_gemm.cuh"

namespace opforge OPFORGE_HIDDEN {

template <typename Epilogue, int kNumber = 0>
const void* find_among_instances(int rows) {
  constexpr Instance kInstance = kInstances[kNumber];
  if constexpr (kInstance.family != Family::kSm90) {
    return nullptr;
  } else {
    if constexpr (ProductKind::of<typename Epilogue::Product>().is_built_with(kInstance)) {
      using Kernel = sm90::Gemm<Epilogue, sm90::Layout<kInstance.largest.rows, kInstance.largest.columns>>;
      if (rows == kInstance.largest.rows) return reinterpret_cast<const void*>(kernel<Kernel>);
    }
    return find_among_instances<Epilogue, kNumber + 1>(rows);
  }
}

template <typename Epilogue>
const void* find_sm90_kernel(int rows) {
  return find_among_instances<Epilogue>(rows);
}

}  // namespace opforge
