// The kernel that reads a grouped product's offsets, before its main one.
#pragma once

#include "../kernels/preparation.h"
#include "scan.cuh"

namespace opforge OPFORGE_HIDDEN {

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

// What the groups so far add up to.
struct GroupTotals {
  int length = 0;
  int spans = 0;
};

// A thread's group. Its spans lie together in the table.
struct PlacedGroup {
  int first;
  int end;
  int spans;
  int spans_before;
  GroupSpan span;  // the first that this block writes
};

// Blocks end within one tile's time of each other, so the groups with the shortest tiles move to the end, the shortest
// last. The others keep their order, which mixes tiles that are bound by memory with those that are not. Returns the
// spans that then come before the thread's. Only the `groups` that the block holds last can move.
OPFORGE_DEVICE int move_short_tiles_last(const SpanArguments& arguments, const PlacedGroup& own, int groups,
                                         int all_spans) {
  constexpr int kRanked = 64;  // the last of those: each is compared with every other
  struct alignas(8) RankedGroup {
    int rank;
    int spans;
  };
  __shared__ RankedGroup ranked[kRanked];
  __shared__ int moved_of_warps[kSpanWarps];
  const int from_end = groups - 1 - static_cast<int>(threadIdx.x);
  const bool is_ranked = from_end >= 0 && from_end < kRanked;
  const int height = is_ranked && own.spans > 0 ? height_of_tiles(own.end - own.first, arguments.heights) : 0;
  const int rank = height * kRanked + from_end;  // two that were equal would get the same place
  if (is_ranked) ranked[from_end] = {rank, own.spans};
  if (!__syncthreads_or(static_cast<int>(blockIdx.x) < own.spans)) return 0;  // this block writes none

  int shorter = 0;
  if (is_ranked) {
#pragma unroll 8
    for (int i = 0; i < smaller(groups, kRanked); ++i) shorter += ranked[i].rank < rank ? ranked[i].spans : 0;
  }
  const bool moves = is_ranked && shorter < arguments.moved_spans;
  int moved = 0;
  const int moved_before = scan_block(moves ? own.spans : 0, moved, moved_of_warps, [](int a, int b) { return a + b; });
  return moves ? all_spans - shorter - own.spans : own.spans_before - moved_before;
}

// The whole block calls this, with a group to a thread.
template <bool kRaggedRows>
OPFORGE_DEVICE PlacedGroup place_group(const SpanArguments& arguments, int group, int offset, GroupTotals& totals) {
  __shared__ int ends_of_warps[kSpanWarps];
  const int first = scan_block(offset, totals.length, ends_of_warps, [](int a, int b) { return larger(a, b); });
  const int end = larger(first, offset);
  if constexpr (kRaggedRows) {
    __shared__ int spans_of_warps[kSpanWarps];
    PlacedGroup own = {first, end, ceil_div(end - first, arguments.heights.most)};
    own.spans_before = scan_block(own.spans, totals.spans, spans_of_warps, [](int a, int b) { return a + b; });
    const int groups_left = arguments.groups - (group - static_cast<int>(threadIdx.x));
    if (arguments.moved_spans > 0 && groups_left <= kSpanThreads)
      own.spans_before = move_short_tiles_last(arguments, own, groups_left, totals.spans);
    const int block = blockIdx.x;
    if (block < own.spans) own.span = span_of_tiles(group, first, end, arguments.heights, block);
    return own;
  } else {
    __syncthreads();
    return {first, end, group < arguments.groups ? 1 : 0, group, {group, first, end}};
  }
}

// Every block reads all the offsets, so none waits for another. They share out the writing.
template <bool kRaggedRows>
OPFORGE_DEVICE void run(const FindSpans<kRaggedRows>& arguments) {
  const int thread = threadIdx.x;
  const int block = blockIdx.x;
  const int blocks = gridDim.x;
  const auto read_offset = [&](int group) {
    return group < arguments.groups ? arguments.offsets.end_within(group, arguments.length) : 0;
  };

  // The kernel before seldom writes the offsets. So the first groups are placed while it ends, and again if it did.
  bool has_waited = false;
  GroupTotals totals;
#pragma unroll 1
  for (int group = thread; !has_waited || group - thread < arguments.groups;) {
    const int offset = read_offset(group);
    const PlacedGroup own = place_group<kRaggedRows>(arguments, group, offset, totals);
    if (!has_waited) {
      await_previous_kernel();
      has_waited = true;
      if (__syncthreads_or(read_offset(group) != offset)) {
        totals = {};
        continue;
      }
    }
    if (block < own.spans) arguments.spans[own.spans_before + block] = own.span;
    if constexpr (kRaggedRows) {
#pragma unroll 1
      for (int span = block + blocks; span < own.spans; span += blocks)
        arguments.spans[own.spans_before + span] = span_of_tiles(group, own.first, own.end, arguments.heights, span);
    }
    group += kSpanThreads;
  }

  if constexpr (kRaggedRows) {
#pragma unroll 1
    for (int span = totals.spans + block * kSpanThreads + thread; span < arguments.span_count;
         span += blocks * kSpanThreads)
      arguments.spans[span] = {};
    if (block == 0 && thread == 0 && arguments.claims != nullptr) *arguments.claims = 0;
    if (totals.length < arguments.length)
      clear_rows(arguments, totals.length + block * kSpanWarps + warp_index(), blocks * kSpanWarps);
  }
}

}  // namespace opforge
