// What the kernels of a product or a convolution share: the task, and the reduction that ends a split one.
#pragma once

#include "../core/tiling.h"
#include "bounds.h"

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

constexpr int kReduceThreads = 256;

template <typename Epilogue>
struct ReduceSplits {
  using Bounds = BlockBounds<kReduceThreads>;
  GemmTask<Epilogue> task;
  Divisor columns;
  Divisor rows;
};

}  // namespace opforge
