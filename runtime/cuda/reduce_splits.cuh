// The kernel that adds up the pieces of a split K, and finishes the result.
#pragma once

#include "../kernels/task.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// In a fixed order, so that results repeat bit for bit, and with the loads of many splits in flight at once.
template <int kInFlight, typename Sum, int kCount, typename Partial>
OPFORGE_DEVICE void add_splits(Sum (&sums)[kCount], const Packed<Partial, kCount>* partials, int step, int splits) {
  constexpr int kFewer = kInFlight > 4 ? kInFlight / 2 : 0;
#pragma unroll 1
  for (; splits > kFewer; splits -= kInFlight, partials += int64_t{kInFlight} * step) {
    Packed<Partial, kCount> held[kInFlight] = {};
#pragma unroll
    for (int split = 0; split < kInFlight; ++split) {
      if (split <= kFewer || split < splits) held[split] = partials[split * step];
    }
#pragma unroll
    for (int i = 0; i < kInFlight * kCount; ++i) sums[i % kCount] += held[i / kCount][i % kCount];
  }
  if constexpr (kFewer > 0) add_splits<kFewer>(sums, partials, step, splits);
}

// A thread takes a run of a row.
template <int kLength, typename Epilogue>
OPFORGE_DEVICE void reduce_run(const ReduceSplits<Epilogue>& arguments) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  constexpr int kProducts = Epilogue::Product::kCount;
  constexpr int kCount = kLength * kProducts;
  const GemmTask<Epilogue>& task = arguments.task;
  const int runs = static_cast<int>(task.shape.elements()) / kLength;
  int index = blockIdx.x * kReduceThreads + threadIdx.x;
  if constexpr (ReduceSplits<Epilogue>::kRunsDownRows && kLength > 1) {
    const Divisor::Result patch = arguments.columns.divide(index / kWarpSize * 2 * kLength);
    const int row = patch.quotient * kPatchRows + lane_index() / 2;
    index = (row * task.shape.n + patch.remainder) / kLength + lane_index() % 2;
  }
  const Divisor::Result line = arguments.columns.divide(index * kLength);
  const Divisor::Result matrix = arguments.rows.divide(line.quotient);
  const BatchIndex batch = task.shape.batch(matrix.quotient);
  int own_row = matrix.remainder;
  bool is_wanted = index < runs;
  if constexpr (Epilogue::Product::kSumsPositions) {
    const MergedGroups& merged = arguments.merged;
    const int first_channel = merged.columns.divide(line.remainder).quotient * merged.channels;
    const int channel = task.output.map.rows[own_row].at[3] - first_channel;
    is_wanted = is_wanted && (merged.channels == 0 || (channel >= 0 && channel < merged.channels));
    own_row -= first_channel;
  }

  await_previous_kernel();
  if (!is_wanted) return;
  typename Epilogue::Product::Sum sums[kCount] = {};
  add_splits<32 / kLength>(sums, reinterpret_cast<const Packed<Accumulator, kCount>*>(task.partials) + index, runs,
                           task.schedule.splits());
  const auto row = task.output.locate(own_row);
  // Rolled, so that the epilogue is compiled once.
#pragma unroll 1
  for (int column = line.remainder; column < line.remainder + kLength; ++column) {
    task.output.store({static_cast<Accumulator>(sums[0]), static_cast<Accumulator>(sums[kProducts - 1])}, batch, row,
                      column);
#pragma unroll
    for (int i = kProducts; i < kCount; ++i) sums[i - kProducts] = sums[i];
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void run(const ReduceSplits<Epilogue>& arguments) {
  if constexpr (constexpr int kLongRun = ReduceSplits<Epilogue>::kLongRun; kLongRun > 1) {
    if (arguments.run_length == kLongRun) return reduce_run<kLongRun>(arguments);
  }
  reduce_run<1>(arguments);
}

}  // namespace opforge
