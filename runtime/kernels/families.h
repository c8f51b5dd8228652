// What the main kernel of each family takes, and how it lays out a tile.
#pragma once

#include "../core/dot_layout.h"
#include "../core/opening.h"
#include "../core/product_kind.h"
#include "../core/thin_layout.h"
#include "task.h"

namespace opforge OPFORGE_HIDDEN {

template <typename Product, typename Plain, typename IfGathered, typename IfPatches>
using FirstOperand = Either<Product::kReadsPatches, IfPatches, Either<Product::kGathers, IfGathered, Plain>>;

template <typename Product>
constexpr bool kReadsTransposed = ProductKind::of<Product>().reads_transposed();

template <typename Product>
constexpr bool kMayTransposeA = ProductKind::of<Product>().may_transpose_a();

// On Hopper, warps of the producer's group copy its rows, 16 bytes to a lane.
struct GatheredOperand {
  GatheredMatrix matrix;
  bool transposed = false;
};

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

namespace sm80 {

struct Operand {
  Matrix matrix;
  bool transposed;
};

struct PatchOperand {
  Patches patches;
  const void* fill;  // 16 bytes of the padding's value
  bool transposed;
};

template <typename Epilogue>
struct Arguments {
  FirstOperand<typename Epilogue::Product, Operand, GatheredOperand, PatchOperand> a;
  Operand b[Epilogue::Product::kCount];
  GemmTask<Epilogue> task;
};

// Eight warps, two down by four across.
template <int kRows, int kColumns>
struct Layout {
  static constexpr int kThreads = 8 * kWarpSize;
  static constexpr int kWarpRows = kRows / 2;
  static constexpr int kWarpColumns = kColumns / 4;
  static_assert(kWarpColumns == kPatchColumns);

  static constexpr int kAPanels = kRows / kPanelLines;
  static constexpr int kBPanels = kColumns / kPanelLines;
  static constexpr int kStageBytes = (kAPanels + kBPanels) * kPanelBytes;
  static constexpr int kStages = kPortableSharedBytes / kStageBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
};

template <typename Epilogue, typename Tile>
struct Gemm : Problems<Epilogue, Arguments<Epilogue>> {
  using Layout = Tile;
  using Bounds = BlockBounds<Tile::kThreads, 1, Tile::kSharedBytes>;
};

}  // namespace sm80

namespace simt {

template <typename Product>
constexpr bool kLoadsVectors = ProductKind::of<Product>().loads_vectors();

template <typename Epilogue>
struct Arguments {
  FirstOperand<typename Epilogue::Product, Matrix, GatheredMatrix, PatchMatrix<typename Epilogue::Product>> a;
  Matrix b[Epilogue::Product::kCount];
  GemmTask<Epilogue> task;
};

// Four warps stand side by side, or two by two in a narrow tile. A warp's lanes stand eight down by four across, and
// each holds 4 x 4 sums in every 32 x 16 of the warp's part, so that it reads shared memory 16 bytes at a time without
// conflicts.
template <int kTileRows, int kTileColumns>
struct Layout {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr SimtSize kSize = simt_size_of({kRows, kColumns});
  static constexpr int kThreads = 4 * kWarpSize;
  static constexpr int kWarpsAcross = kColumns / kPatchColumns;
  static constexpr int kWarpRows = kRows * kWarpsAcross / 4;
  static constexpr int kLaneRows = kWarpRows / 8;
  static constexpr int kLaneColumns = 8;
  static_assert(kWarpsAcross == 4 || kWarpsAcross == 2);
};

template <typename Epilogue, typename Tile>
struct Gemm : Problems<Epilogue, Arguments<Epilogue>> {
  using Layout = Tile;
  // Given the registers, a smaller tile's vector loop would take them all, and leave too few warps.
  static constexpr bool kSavesRegisters = kLoadsVectors<typename Epilogue::Product> && Tile::kSize != SimtSize::kFull;
  static constexpr int kBlocksIfSaving = Tile::kSize == SimtSize::kHalf ? 3 : 4;
  using Bounds = BlockBounds<Tile::kThreads, kSavesRegisters ? kBlocksIfSaving : 2>;
};

}  // namespace simt

namespace dot {

static_assert(kDotTile.area() == kWarpSize);

template <typename Epilogue>
struct Gemm : simt::Arguments<Epilogue> {
  using Layout = dot::Layout;
  using Bounds = BlockBounds<kMostWarps * kWarpSize, kResidentWarps / kMostWarps>;
  bool reads_words;
  int prefetched_lines;
};

}  // namespace dot

namespace thin {

template <typename Epilogue>
struct Gemm : simt::Arguments<Epilogue> {
  struct Layout {};
  // Two of the largest blocks are resident, unless fp8 needs the registers for widening or promoting.
  using Bounds = BlockBounds<kMostWarps * kWarpSize, kIsFloat8<typename Epilogue::Product::A> ? 1 : 2>;
};

}  // namespace thin

template <typename Epilogue, int kNumber, Family kFamily = kInstances[kNumber].family,
          int kRows = kInstances[kNumber].largest.rows, int kColumns = kInstances[kNumber].largest.columns>
using KernelOfInstance =
    Either<spreads_along_k({kRows, kColumns}),
           Either<kFamily == Family::kSimt, dot::Gemm<Epilogue>, thin::Gemm<Epilogue>>,
           Either<kFamily == Family::kSm90, sm90::Gemm<Epilogue, sm90::Layout<kRows, kColumns>>,
                  Either<kFamily == Family::kSm80, sm80::Gemm<Epilogue, sm80::Layout<kRows, kColumns>>,
                         simt::Gemm<Epilogue, simt::Layout<kRows, kColumns>>>>>;

}  // namespace opforge
