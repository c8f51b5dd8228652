// The kernels that a product can run on: families, tiles, and which of them an op is built with.
#pragma once

#include "error.h"
#include "tiling.h"

#include <iterator>
#include <optional>

namespace opforge OPFORGE_HIDDEN {

enum class Family { kSm90, kSm80, kSimt };  // each can run those after it

struct Gpu {
  int multiprocessors = 1;
  Family best_family = Family::kSimt;  // of the code that this binary holds for the device
  std::optional<Family> forced_family;
};

struct KernelChoice {
  Family family = Family::kSimt;
  int tile = 0;     // a row of the family's table
  int cluster = 1;  // blocks, stacked along M, that share their loads of B
  int splits = 1;
};

constexpr int count_tile_shapes(Family family) {
  return family == Family::kSm90   ? std::size(kSm90Tiles)
         : family == Family::kSm80 ? std::size(kSm80Tiles)
                                   : std::size(kSimtTiles);
}

constexpr TileShape tile_of(const KernelChoice& kernel) {
  if (kernel.family == Family::kSm90) return kSm90Tiles[kernel.tile];
  return kernel.family == Family::kSm80 ? kSm80Tiles[kernel.tile] : kSimtTiles[kernel.tile];
}

// What planning needs to know of a MatrixProduct.
struct ProductKind {
  int operand_bytes;
  int accumulator_bytes;
  bool on_tensor_cores;
  bool is_float;
  bool reads_patches;
  bool sums_positions;
  int products = 1;
  Ragged ragged = Ragged::kNone;
  bool gathers = false;
  bool is_listed = false;

  template <typename Product>
  static constexpr ProductKind of() {
    using A = typename Product::A;
    return {sizeof(A),
            sizeof(typename Product::Accumulator),
            Product::kOnTensorCores,
            kIsFloat<A>,
            Product::kReadsPatches,
            Product::kSumsPositions,
            Product::kCount,
            Product::kRagged,
            Product::kGathers,
            Product::kIsListed};
  }

  // Otherwise its tiles differ too much to split K, or to keep B.
  constexpr bool is_uniform() const { return ragged == Ragged::kNone && !is_listed; }

  // On Hopper it is TMA that rounds to tf32, and it cannot gather.
  constexpr Family best_within(Family family) const {
    if (!on_tensor_cores) return Family::kSimt;
    return family == Family::kSm90 && gathers && operand_bytes == 4 ? Family::kSm80 : family;
  }

  constexpr int step_elements(Family family) const {
    return family == Family::kSimt ? kSimtStepWords * (is_float ? 1 : 4) : kLineBytes / operand_bytes;
  }

  // K = 0 is one step of zeros.
  constexpr int count_steps(Family family, int64_t k) const {
    return larger(static_cast<int>(ceil_div<int64_t>(k, step_elements(family))), 1);
  }

  // Products are often short, and convolutions narrow. Only a true float32 product, which has no faster family,
  // earns the large simt tile. 160 columns suit the channels of diffusion models, but cannot be loaded transposed.
  constexpr bool is_built_with(Family family, int tile) const {
    const TileShape shape = tile_of({family, tile});
    if (best_within(family) != family) return false;
    if (family == Family::kSimt)
      return shape.rows < 128 || (operand_bytes == 4 && !on_tensor_cores && !reads_patches && !gathers);
    if (shape.columns % kPanelLines != 0) return reads_patches && !sums_positions;
    return family == Family::kSm80 || (reads_patches ? shape.rows : shape.columns) >= 128;
  }
};

// What a whole cluster covers of the result.
constexpr TileShape result_tile_of(const KernelChoice& kernel, const ProductKind& kind) {
  return {tile_of(kernel).rows * kernel.cluster, tile_of(kernel).columns / kind.products};
}

// A small B that every tile shares stays in Hopper's ring of stages. Fetched anew for each tile, its few lines
// would be asked of L2 by every block at once.
constexpr int kMostKeptSteps = 4;

constexpr bool can_keep_b(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel) {
  return kind.is_uniform() && shape.n <= result_tile_of(kernel, kind).columns && shape.batches() == 1 &&
         kernel.splits == 1 && kernel.cluster == 1 && kind.count_steps(kernel.family, shape.k) <= kMostKeptSteps;
}

inline std::optional<Family> parse_family(const char* name) {
  const std::string_view text = name == nullptr ? "" : name;
  if (text.empty()) return std::nullopt;
  if (text == "sm90") return Family::kSm90;
  if (text == "sm80") return Family::kSm80;
  if (text == "simt") return Family::kSimt;
  fail({"OPFORGE_KERNELS must be sm90, sm80 or simt, got '", text, "'"});
}

inline Family usable_family(const Gpu& gpu) {
  const Family family = gpu.forced_family.value_or(gpu.best_family);
  if (family < gpu.best_family) {
    fail({"OPFORGE_KERNELS asks for a kernel family that this GPU, or this build for it, does not have"});
  }
  return family;
}

}  // namespace opforge
