// What the main kernel of each family takes, and how it lays out a tile. Hopper's is in sm90.h.
#pragma once

#include "../core/dot_layout.h"
#include "../core/thin_layout.h"
#include "sm90.h"

namespace opforge OPFORGE_HIDDEN {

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
