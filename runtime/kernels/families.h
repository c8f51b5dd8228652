// What the main kernel of each family takes, and how it lays out a tile.
#pragma once

#include "task.h"

namespace opforge OPFORGE_HIDDEN {

template <typename Product, typename Plain, typename IfGathered, typename IfPatches>
using FirstOperand = Either<Product::kReadsPatches, IfPatches, Either<Product::kGathers, IfGathered, Plain>>;

namespace sm90 {

// A CUtensorMap, without the header that NVRTC lacks.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

struct Operand {
  TensorMap map;  // its box is a panel if the operand is transposed, else all the rows that one block loads
  int box_bytes;
  bool transposed;
  bool has_outer_batches;  // a map cannot have a stride of 0, so a shared operand keeps coordinate 0
  bool has_inner_batches;
};

struct PatchOperand {
  TensorMap map;  // in im2col mode
  int box_bytes;
  bool transposed;
  Patches patches;
  bool b_by_taps;  // B's batches are the filter's height and width
  bool reverses_taps;
};

constexpr int kBarrierBytes = 8;

// Each warp stores its own 16 rows, a line's width at a time, through two buffers in turn: no barrier is needed.
constexpr int kStoreBoxBytes = kPatchRows * kLineBytes;
constexpr int kWarpStagingBytes = 2 * kStoreBoxBytes;

// Warps of the producer's group copy its rows, 16 bytes to a lane.
struct GatheredOperand {
  GatheredMatrix matrix;
  int box_bytes = 0;
  bool transposed = false;
};

template <typename Epilogue>
struct Arguments {
  FirstOperand<typename Epilogue::Product, Operand, GatheredOperand, PatchOperand> a;
  Operand b[Epilogue::Product::kCount];
  TensorMap results[kResultCount<Epilogue>];
  GemmTask<Epilogue> task;
  int cluster;
  int stages;    // of the ring
  bool keeps_b;  // each stage always holds the same step of B, which is loaded once
  bool stores_through_tma;
};

template <int kTileRows, int kTileColumns>
struct Layout {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kAPanels = kRows / kPanelLines;
  static constexpr int kConsumerWarps = 4 * kAPanels;
  static constexpr int kThreads = (4 + kConsumerWarps) * kWarpSize;

  static constexpr int kAlignment = 1024;  // the swizzle repeats every eight lines
  static constexpr int kMaxStages = 8;
  static constexpr int kStageBytes = (kRows + kColumns) * kLineBytes;
  static constexpr int kStagingBytes = kConsumerWarps * kWarpStagingBytes;
  static constexpr int kOtherBytes = kAlignment + kStagingBytes + 2 * kMaxStages * kBarrierBytes;
  static constexpr int kStages = smaller(kMaxStages, (227 * 1024 - kOtherBytes) / kStageBytes);
  static constexpr int kSharedBytes = kStages * kStageBytes + kOtherBytes;
};

template <typename Epilogue, typename Tile>
struct Gemm : Problems<Epilogue, Arguments<Epilogue>> {
  using Bounds = BlockBounds<Tile::kThreads, 1, Tile::kSharedBytes, (Tile::kColumns > kPanelLines ? 2 : 1)>;
};

}  // namespace sm90

namespace sm80 {

struct Operand {
  Matrix matrix;
  bool transposed;
};

struct GatheredOperand {
  GatheredMatrix matrix;
  bool transposed = false;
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
  static constexpr int kStages = 99 * 1024 / kStageBytes;  // all that a block may have on sm_86, sm_89 and sm_120
  static constexpr int kSharedBytes = kStages * kStageBytes;
};

template <typename Epilogue, typename Tile>
struct Gemm : Problems<Epilogue, Arguments<Epilogue>> {
  using Bounds = BlockBounds<Tile::kThreads, 1, Tile::kSharedBytes>;
};

}  // namespace sm80

namespace simt {

template <typename Epilogue>
struct Arguments {
  FirstOperand<typename Epilogue::Product, Matrix, GatheredMatrix, PatchMatrix<typename Epilogue::Product>> a;
  Matrix b[Epilogue::Product::kCount];
  GemmTask<Epilogue> task;
};

// Warps stand four across. A warp's lanes stand eight down by four across, and each holds 4 x 4 sums in every
// 32 x 16 of the warp's part, so that it reads shared memory 16 bytes at a time without conflicts.
template <int kTileRows, int kTileColumns>
struct Layout {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kWarpRows = kRows < 64 ? kRows : 64;
  static constexpr int kLaneRows = kWarpRows / 8;
  static constexpr int kLaneColumns = 8;
  static constexpr int kThreads = kRows / kWarpRows * 4 * kWarpSize;
  static_assert(kColumns == 4 * kPatchColumns);
};

template <typename Epilogue, typename Tile>
struct Gemm : Problems<Epilogue, Arguments<Epilogue>> {
  using Bounds = BlockBounds<Tile::kThreads, 2>;
};

}  // namespace simt
}  // namespace opforge
