// The end of a product for any layout of result and inputs: sums pass through shared memory so that a warp
// reads and writes along rows. Also the kernel that adds up the pieces of a split K.
#pragma once

#include "../core/tiling.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// What every main kernel is told besides its operands.
template <typename Epilogue>
struct GemmTask {
  using Accumulator = typename Epilogue::Product::Accumulator;

  GemmShape shape;
  TileSchedule schedule;
  GemmOutput<Epilogue> output;
  Accumulator* partials;  // [splits, batches, m, n], or null when K is whole
};

// A patch is what one warp finishes at a time. The pitch keeps tensor-core fragments free of bank conflicts.
constexpr int kPatchRows = 16;
constexpr int kPatchColumns = kWarpSize;
constexpr int kPatchPitch = 40;
constexpr int kPatchElements = kPatchRows * kPatchPitch;

// Stages the 16 sums that a lane holds of a patch, in the order of mma and wgmma: for each 8 columns,
// a pair in row lane / 4, then a pair 8 rows down.
template <typename Accumulator>
OPFORGE_DEVICE void stage_fragments(Accumulator* patch, const Accumulator* sums) {
  struct alignas(8) Pair {
    Accumulator first, second;
  };
  Accumulator* corner = patch + lane_index() / 4 * kPatchPitch + lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    *reinterpret_cast<Pair*>(corner + i % 2 * 8 * kPatchPitch + i / 2 * 8) = {sums[2 * i], sums[2 * i + 1]};
  }
}

// The whole warp calls this after staging; on return the patch may be staged again.
template <typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void finish_patch(const GemmTask<Epilogue>& task, const Work& work, int first_row, int first_column,
                                 const Accumulator* patch) {
  using Result = typename Epilogue::Result;
  constexpr int kRowsInFlight = 4;
  const int column = first_column + lane_index();
  const int rows = column < task.shape.n ? smaller(kPatchRows, task.shape.m - first_row) : 0;
  const Accumulator* sums = patch + lane_index();

  __syncwarp();
  if (task.partials != nullptr) {
    Accumulator* partial = task.partials + (int64_t{work.slab} * task.shape.m + first_row) * task.shape.n + column;
#pragma unroll 4
    for (int row = 0; row < rows; ++row) partial[int64_t{row} * task.shape.n] = sums[row * kPatchPitch];
  } else {
    Result* out = task.output.out.template at<Result>(work.batch, first_row, column);
#pragma unroll 1
    for (int base = 0; base < rows; base += kRowsInFlight) {
      // All the loads come before any store, which for all the compiler knows could change them.
      Result results[kRowsInFlight];
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int row = smaller(base + i, rows - 1);
        results[i] = task.output.evaluate(sums[row * kPatchPitch], work.batch, first_row + row, column);
      }
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        if (base + i < rows) *out = results[i];
        out += task.output.out.row_stride;
      }
    }
  }
  __syncwarp();
}

// Finishes patch after patch of a lane's fragments. The loop stays rolled, so the epilogue is compiled once;
// only the staging is unrolled, because registers cannot be indexed.
template <int kPatchesAcross, typename Epilogue, typename Accumulator, int kSums>
OPFORGE_DEVICE void finish_fragments(const GemmTask<Epilogue>& task, const Work& work, int first_row, int first_column,
                                     const Accumulator (&sums)[kSums], Accumulator* patch) {
  constexpr int kPatches = kSums / 16;
#pragma unroll 1
  for (int index = 0; index < kPatches; ++index) {
    const int row = first_row + index / kPatchesAcross * kPatchRows;
    const int column = first_column + index % kPatchesAcross * kPatchColumns;
    if (row >= task.shape.m || column >= task.shape.n) break;
#pragma unroll
    for (int candidate = 0; candidate < kPatches; ++candidate) {
      if (candidate != index) continue;
      stage_fragments(patch, sums + 16 * candidate);
      // Keeps the compiler from merging the cases into one run-time index, which would put the sums in memory.
      asm volatile("// patch %0" ::"n"(0) : "memory");
    }
    finish_patch(task, work, row, column, patch);
  }
}

constexpr int kReduceThreads = 256;

// Adds the splits in a fixed order, so that results repeat bit for bit. With no splits it serves K = 0.
template <typename Epilogue>
__global__ void __launch_bounds__(kReduceThreads) reduce_splits(const __grid_constant__ GemmTask<Epilogue> task) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = Either<kIsFloat<Accumulator>, Accumulator, uint32_t>;  // integer sums wrap
  const int64_t elements = task.shape.elements();

  await_previous_kernel();
  for (int64_t index = int64_t{blockIdx.x} * kReduceThreads + threadIdx.x; index < elements;
       index += int64_t{gridDim.x} * kReduceThreads) {
    Sum sum = 0;
#pragma unroll 8
    for (int split = 0; split < task.schedule.splits(); ++split) sum += task.partials[split * elements + index];
    const int64_t line = index / task.shape.n;
    task.output.store(static_cast<Accumulator>(sum), task.shape.batch(static_cast<int>(line / task.shape.m)),
                      static_cast<int>(line % task.shape.m), static_cast<int>(index % task.shape.n));
  }
}

}  // namespace opforge
