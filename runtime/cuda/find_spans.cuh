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
  int first_span;
  GroupSpan own_span;  // the first that this block writes
};

// Blocks end within one tile's time of each other, so the groups with the lowest tiles move to the end, the lowest
// last. The others keep their order, which mixes tiles that are bound by memory with those that are not.
OPFORGE_DEVICE int place_low_tiles_last(const SpanArguments& arguments, const PlacedGroup& own, int groups,
                                        int end_of_spans) {
  struct alignas(8) RankedGroup {
    int rank;
    int spans;
  };
  __shared__ RankedGroup ranked[kSpanThreads];
  __shared__ int moved_of_warps[kSpanWarps];
  const int thread = threadIdx.x;
  const int rank = own.spans == 0 ? 0 : height_of_tiles(own.end - own.first, arguments.heights) * kSpanThreads - thread;
  ranked[thread] = {rank, own.spans};
  if (!__syncthreads_or(static_cast<int>(blockIdx.x) < own.spans)) return 0;  // this block writes none

  int lower_spans = 0;
  if (own.spans > 0) {
#pragma unroll 8
    for (int other = 0; other < groups; ++other) lower_spans += ranked[other].rank < rank ? ranked[other].spans : 0;
  }
  const bool moves = lower_spans < arguments.moved_spans;
  int moved = 0;
  const int moved_before = scan_block(moves ? own.spans : 0, moved, moved_of_warps, [](int a, int b) { return a + b; });
  return moves ? end_of_spans - lower_spans - own.spans : own.first_span - moved_before;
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
    own.first_span = scan_block(own.spans, totals.spans, spans_of_warps, [](int a, int b) { return a + b; });
    const int groups = smaller<int>(arguments.groups - (group - static_cast<int>(threadIdx.x)), kSpanThreads);
    if (arguments.moved_spans > 0) own.first_span = place_low_tiles_last(arguments, own, groups, totals.spans);
    const int block = blockIdx.x;
    if (block < own.spans) own.own_span = span_of_tiles(group, first, end, arguments.heights, block);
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
    if (block < own.spans) arguments.spans[own.first_span + block] = own.own_span;
    if constexpr (kRaggedRows) {
#pragma unroll 1
      for (int span = block + blocks; span < own.spans; span += blocks)
        arguments.spans[own.first_span + span] = span_of_tiles(group, own.first, own.end, arguments.heights, span);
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
