// The kernel that reads a grouped product's offsets, before its main one.
#pragma once

#include "../kernels/preparation.h"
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
template <typename Combine>
OPFORGE_DEVICE int scan_block(int value, int& total, int (&of_warps)[kSpanWarps], const Combine& combine) {
  const int own_warp = warp_index();
  const int through = scan_warp(value, combine);
  const int shifted = __shfl_up_sync(~0U, through, 1);
  if (lane_index() == kWarpSize - 1) of_warps[own_warp] = through;
  __syncthreads();
  int before = lane_index() == 0 ? 0 : shifted;
#pragma unroll
  for (int warp = 0; warp < kSpanWarps; ++warp) {
    if (warp == own_warp) before = combine(total, before);
    total = combine(total, of_warps[warp]);
  }
  return before;
}

template <typename Bits>
OPFORGE_DEVICE void clear_row(const Matrix& result, int row, int columns) {
  for (int column = lane_index(); column < columns; column += kWarpSize) *result.at<Bits>({}, row, column) = 0;
}

OPFORGE_DEVICE void clear_rows(const SpanArguments& arguments, int first_row, int step) {
  for (int i = 0; i < arguments.result_count; ++i) {
    const int bytes = arguments.result_bytes[i];
    for (int row = first_row; row < arguments.length; row += step) {
      if (bytes == 1) clear_row<uint8_t>(arguments.results[i], row, arguments.columns);
      if (bytes == 2) clear_row<uint16_t>(arguments.results[i], row, arguments.columns);
      if (bytes == 4) clear_row<uint32_t>(arguments.results[i], row, arguments.columns);
      if (bytes == 8) clear_row<uint64_t>(arguments.results[i], row, arguments.columns);
    }
  }
}

// Every block reads all the offsets, a group to a thread, so none waits for another. They share out the writing.
template <bool kRaggedRows>
OPFORGE_DEVICE void run(const FindSpans<kRaggedRows>& arguments) {
  __shared__ int ends_of_warps[kSpanWarps];
  [[maybe_unused]] __shared__ int tiles_of_warps[kSpanWarps];
  const int thread = threadIdx.x;
  const int block = blockIdx.x;
  const int blocks = gridDim.x;
  await_previous_kernel();

  int covered = 0;
  int spans = 0;
  for (int group = thread; group - thread < arguments.groups; group += kSpanThreads) {
    const int offset = group < arguments.groups ? arguments.offsets.end_within(group, arguments.length) : 0;
    const int first = scan_block(offset, covered, ends_of_warps, [](int a, int b) { return larger(a, b); });
    const int end = larger(first, offset);
    if constexpr (kRaggedRows) {
      const int tiles = ceil_div(end - first, arguments.heights.most);
      const int first_span = scan_block(tiles, spans, tiles_of_warps, [](int a, int b) { return a + b; });
      for (int tile = block; tile < tiles; tile += blocks)
        arguments.spans[first_span + tile] = span_of_tiles(group, first, end, arguments.heights, tile);
    } else {
      if (group < arguments.groups) arguments.spans[group] = {group, first, end};
      __syncthreads();
    }
  }
  if constexpr (kRaggedRows) {
    for (int span = spans + block * kSpanThreads + thread; span < arguments.span_count; span += blocks * kSpanThreads)
      arguments.spans[span] = {};
    if (block == 0 && thread == 0 && arguments.claims != nullptr) *arguments.claims = 0;
    if (covered < arguments.length)
      clear_rows(arguments, covered + block * kSpanWarps + warp_index(), blocks * kSpanWarps);
  }
}

}  // namespace opforge
