// What Hopper's main kernel takes, and how it lays out a tile.
#pragma once

#include "../core/opening.h"
#include "task.h"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// A CUtensorMap, without the header that NVRTC lacks.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

struct Operand {
  TensorMap map;
  int rows;
  int bytes;     // in a stage
  int box_rows;  // a line's worth, if it is transposed
  bool transposed;
  bool is_shared;          // the blocks of a cluster take turns with its boxes, and load each for both
  bool has_outer_batches;  // a map cannot have a stride of 0, so a shared operand keeps coordinate 0
  bool has_inner_batches;
  bool is_streamed = false;  // its lines leave L2 first

  // TMA is slow to fill lines past the end with zeros. So a last tile is loaded from this many rows earlier, and read
  // from as many lines into its stage. It is the same for both Bs of a pair.
  OPFORGE_HOST_DEVICE int lines_before(int row) const {
    return larger(smaller(row + bytes / kLineBytes - rows, row), 0) & (transposed ? -box_rows : -8);
  }
};

struct PatchOperand {
  TensorMap map;  // in im2col mode
  int bytes;
  bool transposed;
  Patches patches;
  bool b_by_taps;  // B's batches are the filter's height and width
  bool reverses_taps;
  bool is_flat;  // the map has no depth
};

// Shared memory holds the barriers, then the ring of stages, then the warps' staging buffers. A last tile's
// multiplications read on past their stage, into those buffers at most, for sums that are never stored.
constexpr int kSharedBytes = 227 * 1024;
constexpr int kAlignment = 1024;  // the swizzle repeats every eight lines
constexpr int kBarrierBytes = 8;
constexpr int kMostStages = 16;
constexpr int kToEmptyBarriers = kMostStages * kBarrierBytes;  // from a stage's `full` one
constexpr int kRingBarrierBytes = 2 * kToEmptyBarriers;

struct Memory {
  int stage_bytes;
  int stages;
};

template <typename Results>
constexpr bool kAreTwoBytesEach = false;
template <typename... Each>
constexpr bool kAreTwoBytesEach<InputList<Each...>> = ((sizeof(typename Each::Element) == 2) && ...);

// Exchanging the operands may not change the instruction, and stmatrix turns round only results of two bytes.
template <typename Epilogue, typename Product = typename Epilogue::Product>
constexpr bool kCanFlip =
    ProductKind::of<Product>().can_flip() &&
    kSame<typename Product::A, typename Product::B>&& kAreTwoBytesEach<typename ResultList<Epilogue>::Type>;

template <typename Epilogue, typename Tile>
constexpr bool kFlips = kCanFlip<Epilogue>&& Tile::kRows == kMainInstance.largest.rows;

// Flipped tiles of ragged rows differ in width, and a box has one size. So there is a B for each step of the width.
template <typename Epilogue>
constexpr bool kSizesLoads = kCanFlip<Epilogue>&& Epilogue::Product::kRagged == Ragged::kRows;

// Where the tile is flipped, the kernel's A, rows and inputs are the problem's B, columns and transposed inputs. Only
// the task's shape, schedule and results stay as they are.
template <typename Epilogue>
struct Arguments {
  FirstOperand<typename Epilogue::Product, Operand, GatheredOperand, PatchOperand> a;
  Operand b[kSizesLoads<Epilogue> ? kMainInstance.largest.columns / kTileWidthStep : Epilogue::Product::kCount];
  TensorMap results[kResultCount<Epilogue>];
  GemmTask<Epilogue> task;
  TileShape tile;
  TileShape cluster;
  bool is_flipped;
  Memory memory;
  int lone_steps;
  Opening openings[1 + Epilogue::Product::kCount];
  bool keeps_b;  // each stage always holds the same step of B, which is loaded once
  bool follows_sibling;
  bool finishes_by_rows;  // in registers, and not flipped
  bool has_result_maps;

  OPFORGE_HOST_DEVICE int end_row(const Work& work) const {
    return kCanFlip<Epilogue> && is_flipped ? task.shape.n : task.end_row(work);
  }
  OPFORGE_HOST_DEVICE int end_column(const Work& work) const {
    return kCanFlip<Epilogue> && is_flipped ? task.end_row(work) : task.shape.n;
  }
  OPFORGE_HOST_DEVICE const Operand& b_for(const Work& work) const {
    return b[kSizesLoads<Epilogue> && is_flipped ? (work.group_end - work.column - 1) / kTileWidthStep : 0];
  }
};

template <typename Product, typename Tile>
constexpr bool kTakesLoneSteps = ProductKind::of<Product>().takes_lone_steps(Tile::kRows);

template <typename Product>
constexpr bool kTransposesInStage = ProductKind::of<Product>().transposes_in_stage(Family::kSm90);

template <typename Product>
constexpr bool kHasFineWidths = ProductKind::of<Product>().has_fine_widths();

// A group's last tile may be half empty, so equal shares of tiles would not be equal shares of work.
template <typename Product>
constexpr bool kQueuesTiles = Product::kRagged == Ragged::kRows;

template <typename Product>
constexpr bool kMayKeepB = ProductKind::of<Product>().is_uniform();

template <typename Product>
constexpr bool kHasOpenings = ProductKind::of<Product>().is_plain();

// Other full-sized inputs are read in pairs.
template <typename In, typename Result>
constexpr bool kIsReadByLines = kIsPerElement<In> && sizeof(typename In::Element) == sizeof(Result) &&
                                (sizeof(Result) == 2 || sizeof(Result) == 4);

// A filter's gradient has the terms for its rows, and those are dense in a channels-last filter.
template <typename Product, typename Result>
constexpr bool kStoresTransposed = Product::kSumsPositions && sizeof(Result) == 2;

// The largest tile of an instance.
template <int kTileRows, int kTileColumns>
struct Layout {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kGroups = kRows / kGroupRows;
  static constexpr int kConsumerWarps = 4 * kGroups;
  static constexpr int kProducerThreads = 4 * kWarpSize;
  static constexpr int kConsumerThreads = kConsumerWarps * kWarpSize;
  static constexpr int kThreads = kProducerThreads + kConsumerThreads;

  // Each warp stores its own 16 rows, a box at a time, through two buffers in turn: no barrier is needed.
  static constexpr int kStoreLineBytes = store_line_bytes(kRows);
  static constexpr int kStoreBoxBytes = kPatchRows * kStoreLineBytes;
  static constexpr int kWarpStagingBytes = larger(2 * kStoreBoxBytes, 4 * kPatchElements);
  static constexpr int kRingBytes = kSharedBytes - 2 * kAlignment - kConsumerWarps * kWarpStagingBytes;
  static_assert(kRingBytes % kAlignment == 0 && kConsumerWarps * kWarpStagingBytes >= kColumns * kLineBytes);

  // A line, or the largest part of one that divides the tile.
  OPFORGE_HOST_DEVICE static constexpr int store_box_columns(int products, int result_bytes) {
    return smaller(kStoreLineBytes / result_bytes, kColumns / products & -(kColumns / products));
  }

  OPFORGE_HOST_DEVICE static constexpr Memory divide_memory(int stage_bytes) {
    return {stage_bytes, smaller(kRingBytes / stage_bytes, kMostStages)};
  }
};

// Consumers hold large tiles, and need registers that the producer can spare. Together they have 512 to a lane.
template <typename Tile, bool kGathers>
struct RegisterShares {
  static constexpr bool kAreMoved = Tile::kGroups < 4;
  static constexpr int kOfProducer = kGathers ? 56 : Tile::kGroups == 2 ? 40 : 32;
  static constexpr int kOfConsumer = kAreMoved ? (512 - kOfProducer) / Tile::kGroups / 8 * 8 : 96;
};

template <typename Epilogue, typename Tile>
struct Gemm : Problems<Epilogue, Arguments<Epilogue>> {
  using Layout = Tile;
  using Bounds = BlockBounds<Tile::kThreads, 1, kSharedBytes, 2>;
};

}  // namespace sm90
}  // namespace opforge
