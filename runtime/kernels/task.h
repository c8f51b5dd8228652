// What the kernels of a product or a convolution share: their first operand, the task, and the reduction that ends a
// split one.
#pragma once

#include "../core/gemm_output.h"
#include "../core/group_schedule.h"
#include "../core/product_kind.h"
#include "bounds.h"

namespace opforge OPFORGE_HIDDEN {

template <typename Product, typename Plain, typename IfGathered, typename IfPatches>
using FirstOperand = Either<Product::kReadsPatches, IfPatches, Either<Product::kGathers, IfGathered, Plain>>;

template <typename Product>
constexpr bool kReadsTransposed = ProductKind::of<Product>().reads_transposed();

template <typename Product>
constexpr bool kMayTransposeA = ProductKind::of<Product>().may_transpose_a() && kReadsTransposed<Product>;

// On Hopper, warps of the producer's group copy its rows, 16 bytes to a lane.
struct GatheredOperand {
  GatheredMatrix matrix;
  bool transposed = false;
};

// What every main kernel is told besides its operands.
template <typename Epilogue>
struct GemmTask {
  using Accumulator = typename Epilogue::Product::Accumulator;

  static constexpr Ragged kRagged = Epilogue::Product::kRagged;

  GemmShape shape;
  Either<kRagged == Ragged::kNone, TileSchedule, Either<kRagged == Ragged::kRows, RaggedRowSchedule, RaggedSumSchedule>>
      schedule;
  GemmOutput<Epilogue> output;
  Accumulator* partials;  // [splits, batches, m, n, products], or null when K is whole

  OPFORGE_HOST_DEVICE bool is_split() const {
    return kRagged == Ragged::kNone && !Epilogue::Product::kIsListed && partials != nullptr;
  }
  // `most_splits` keeps the partial sums few enough for an int to index.
  OPFORGE_HOST_DEVICE int partial_index(int slab, int row, int column) const {
    return (slab * shape.m + row) * shape.n + column;
  }
  OPFORGE_HOST_DEVICE int end_row(const Work& work) const {
    return kRagged == Ragged::kRows ? work.group_end : shape.m;
  }
  OPFORGE_HOST_DEVICE int64_t end_k(const Work& work) const {
    return kRagged == Ragged::kSum ? work.group_end : shape.k;
  }
};

// The problems travel as the kernel's parameter, which a CUDA graph keeps by value. Since CUDA 12.1 it may have 32 KB.
template <typename Arguments>
struct ProblemList {
  static constexpr int kRoom = 32000 / (sizeof(Arguments) + sizeof(int));
  Arguments items[kRoom];
  int ends[kRoom];  // of each one's tiles, counted across the list
  int count;
};

template <typename Epilogue, typename Arguments>
using Problems = Either<Epilogue::Product::kIsListed, ProblemList<Arguments>, Arguments>;

// A patch is what one warp finishes at a time. The pitch keeps tensor-core fragments free of bank conflicts.
constexpr int kPatchRows = 16;
constexpr int kPatchColumns = kWarpSize;
constexpr int kPatchPitch = 40;
constexpr int kPatchElements = kPatchRows * kPatchPitch;

constexpr int kReduceThreads = 256;

// Of each of the groups that a filter's gradient multiplied as one. Only the sums within a group are results. Where
// none are merged, there are no channels, and more columns than any result has.
struct MergedGroups {
  int channels = 0;
  Divisor columns = Divisor(1 << 30);
};

template <typename Epilogue>
struct ReduceSplits {
  using Bounds = BlockBounds<kReduceThreads>;
  using Product = typename Epilogue::Product;
  // A convolution's large sums are its filter's gradient, whose columns lie apart. So a warp takes two runs from each
  // of a patch's rows.
  static constexpr bool kRunsDownRows = Product::kSumsPositions;
  static constexpr int kLongRun =
      Product::kReadsPatches && !kRunsDownRows ? 1 : 16 / (sizeof(typename Product::Accumulator) * Product::kCount);
  GemmTask<Epilogue> task;
  Divisor columns;
  Divisor rows;
  int run_length;  // of a thread: 1, or as many results as 16 bytes of partial sums make
  MergedGroups merged;
};

}  // namespace opforge
