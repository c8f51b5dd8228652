// Running totals across a warp or a block.
#pragma once

#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// Each lane gets the combination of its own value and those of the lanes before it.
template <typename Combine>
OPFORGE_DEVICE int scan_warp(int value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int earlier = __shfl_up_sync(~0U, value, distance);
    if (lane_index() >= distance) value = combine(earlier, value);
  }
  return value;
}

// Each thread gets the combination of `total` and the values of the threads before it, and `total` then takes in all.
// Combining with 0 must change nothing. A barrier must come between two calls with the same `of_warps`.
template <int kWarps, typename Combine>
OPFORGE_DEVICE int scan_block(int value, int& total, int (&of_warps)[kWarps], const Combine& combine) {
  const int own_warp = warp_index();
  const int through = scan_warp(value, combine);
  const int shifted = __shfl_up_sync(~0U, through, 1);
  if (lane_index() == kWarpSize - 1) of_warps[own_warp] = through;
  __syncthreads();
  int before = lane_index() == 0 ? 0 : shifted;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp == own_warp) before = combine(total, before);
    total = combine(total, of_warps[warp]);
  }
  return before;
}

}  // namespace opforge
