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

// Every warp reads all the offsets, a group to a lane, so none waits for another. They share out the writing.
template <bool kRaggedRows>
OPFORGE_DEVICE void run(const FindSpans<kRaggedRows>& arguments) {
  const int warps = gridDim.x * (kSpanThreads / kWarpSize);
  const int warp = blockIdx.x * (kSpanThreads / kWarpSize) + warp_index();
  const auto read = [&](int group) {
    return group < arguments.groups ? arguments.offsets.end_within(group, arguments.length) : 0;
  };
  await_previous_kernel();

  int covered = 0;
  int spans = 0;
  int next = read(lane_index());
  for (int group = lane_index(); group - lane_index() < arguments.groups; group += kWarpSize) {
    const int offset = larger(next, covered);
    next = read(group + kWarpSize);
    const int end = scan_warp(offset, [](int a, int b) { return larger(a, b); });
    const int end_before = __shfl_up_sync(~0U, end, 1);
    const int first = lane_index() == 0 ? covered : end_before;
    covered = __shfl_sync(~0U, end, kWarpSize - 1);
    if constexpr (kRaggedRows) {
      const int tiles = ceil_div(end - first, arguments.heights.most);
      const int spans_after = spans + scan_warp(tiles, [](int a, int b) { return a + b; });
      for (int tile = warp; tile < tiles; tile += warps)
        arguments.spans[spans_after - tiles + tile] = span_of_tiles(group, first, end, arguments.heights, tile);
      spans = __shfl_sync(~0U, spans_after, kWarpSize - 1);
    } else if (warp == 0 && group < arguments.groups) {
      arguments.spans[group] = {group, first, end};
    }
  }
  if constexpr (kRaggedRows) {
    for (int span = spans + warp * kWarpSize + lane_index(); span < arguments.span_count; span += warps * kWarpSize)
      arguments.spans[span] = {};
    if (warp == 0 && lane_index() == 0 && arguments.claims != nullptr) *arguments.claims = 0;
    clear_rows(arguments, covered + warp, warps);
  }
}

}  // namespace opforge
