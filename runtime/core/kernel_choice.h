// A choice of kernel for a product, and the families that a GPU allows.
#pragma once

#include "error.h"
#include "product_kind.h"

#include <optional>

namespace opforge OPFORGE_HIDDEN {

struct Gpu {
  int multiprocessors = 1;
  Family best_family = Family::kSimt;  // of the code that this binary holds for the device
  std::optional<Family> forced_family;
};

// Where the last wave of large tiles would leave most of the chip idle, a second launch takes the result's last rows,
// or its last columns, in small ones. It starts on the multiprocessors that the first leaves free.
struct Tail {
  TileShape tile = {0, 0};
  int first_row = 0;
  int first_column = 0;

  constexpr bool exists() const { return tile.rows > 0; }

  constexpr GemmShape cut_from(GemmShape shape) const {
    shape.m -= first_row;
    shape.n -= first_column;
    return shape;
  }

  constexpr GemmShape body_of(GemmShape shape) const {
    if (first_row > 0) shape.m = first_row;
    if (first_column > 0) shape.n = first_column;
    return shape;
  }
};

struct KernelChoice {
  Family family = Family::kSimt;
  TileShape tile = {32, 128};
  TileShape cluster = {1, 1};
  int splits = 1;
  Tail tail = {};  // follows from the others, and from the problem
  bool is_flipped = false;
};

// The axis along which each operand's elements lie closest. A kernel that is fastest for one pair may be slow for
// another.
struct InnerAxes {
  char of_a = 'k';  // or 'm'
  char of_b = 'k';  // or 'n'
};

// With its tile and its cluster as the instructions see them.
constexpr KernelChoice as_multiplied(KernelChoice kernel) {
  if (!kernel.is_flipped) return kernel;
  kernel.tile = flip(kernel.tile);
  kernel.cluster = flip(kernel.cluster);
  return kernel;
}

// The most that is multiplied, which may be wider than what is loaded and stored.
constexpr TileShape instruction_tile_of(const KernelChoice& kernel) {
  const TileShape tile = as_multiplied(kernel).tile;
  return {tile.rows, round_up(tile.columns, kernel.family == Family::kSm90 ? kTileWidthStep : 1)};
}

// What a whole cluster covers of the result.
constexpr TileShape result_tile_of(const KernelChoice& kernel, const ProductKind& kind) {
  return {kernel.tile.rows * kernel.cluster.rows, kernel.tile.columns * kernel.cluster.columns / kind.products};
}

// Blocks with neighbouring numbers get the lines that they both ask for at less cost. So they share the operand that
// their cluster does not, or else the larger.
constexpr Order order_for(const GemmShape& shape, const KernelChoice& kernel) {
  if (kernel.family != Family::kSm90) return Order::kDown;
  const bool shares_a = kernel.cluster.area() > 1 ? kernel.cluster.rows > 1 : shape.m >= shape.n;
  return shares_a ? Order::kAcross : Order::kDown;
}

// A small B that every tile shares stays in Hopper's ring of stages. Fetched anew for each tile, its few lines
// would be asked of L2 by every block at once. One that is transposed in its stage would be transposed back.
constexpr int kMostKeptSteps = 4;

constexpr bool can_keep_b(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel,
                          bool transposes_b) {
  if (transposes_b && kind.transposes_in_stage(kernel.family)) return false;
  return kind.is_uniform() && !kernel.is_flipped && shape.n <= result_tile_of(kernel, kind).columns &&
         shape.batches() == 1 && kernel.splits == 1 && kernel.cluster.area() == 1 &&
         kind.count_steps(kernel.family, shape.k) <= kMostKeptSteps;
}

// Whether each of B's lines is loaded once, and they are too many to be in Hopper's L2 at the next call. Groups of
// ragged rows are taken to fit a tile if their mean is well within one.
constexpr bool streams_b(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel) {
  constexpr int64_t kMostCachedBytes = 32 << 20;
  const int64_t rows = result_tile_of(kernel, kind).rows;
  const bool is_loaded_once = kind.ragged == Ragged::kRows ? shape.m <= shape.batches() * rows / 3
                                                           : kind.is_plain() && shape.batches() == 1 && shape.m <= rows;
  return is_loaded_once &&
         shape.n * shape.k > kMostCachedBytes / (kind.products * kind.operand_bytes) / shape.batches();
}

// How many of a tile's last steps each of Hopper's warp groups takes alone: all that the ring holds, but the next
// tile's first. The first group must not be able to finish a further tile before the second has paused in this one.
// A narrow tile is bound by its loads, and needs the ring for them. Groups that transpose each step do so together.
constexpr int count_lone_steps(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel,
                               bool transposes_either, int stages) {
  constexpr int kLeastColumns = 192;
  if (transposes_either && kind.transposes_in_stage(kernel.family)) return 0;
  const TileShape tile = as_multiplied(kernel).tile;
  if (!kind.takes_lone_steps(tile.rows) || tile.columns < kLeastColumns || kernel.splits > 1) return 0;
  const int steps = kind.count_steps(kernel.family, shape.k);
  const int lone = smaller(stages, steps) - 1;
  return steps + lone > stages ? lone : 0;
}

// Blocks that start early crowd onto the multiprocessors that the kernel before leaves free. Hopper's cannot share
// one, and brief ones gain more than they lose. Those of simt still lose if they are many, or if K is split: the kernel
// before is then often the last call's reduction, which frees the multiprocessors unevenly.
constexpr bool starts_early(const GemmShape& shape, const KernelChoice& kernel, int blocks, const Gpu& gpu) {
  constexpr int64_t kMostBriefProducts = 1 << 19;
  if (kernel.family == Family::kSimt && (kernel.splits > 1 || blocks > 3 * gpu.multiprocessors / 2)) return false;
  const int64_t most = kernel.family == Family::kSimt ? kMostBriefProducts : 8 * kMostBriefProducts;
  return kernel.family == Family::kSm90 || shape.k / kernel.splits <= most / kernel.tile.area();
}

constexpr const char* kFamilyVariable = "OPFORGE_KERNELS";

inline std::optional<Family> parse_family(const char* name) {
  const std::string_view text = name == nullptr ? "" : name;
  if (text.empty()) return std::nullopt;
  for (const Family family : {Family::kSm90, Family::kSm80, Family::kSimt}) {
    if (text == kFamilyNames[static_cast<int>(family)]) return family;
  }
  fail({kFamilyVariable, " must be sm90, sm80 or simt, got '", text, "'"});
}

inline Family usable_family(const Gpu& gpu) {
  const Family family = gpu.forced_family.value_or(gpu.best_family);
  if (family < gpu.best_family) {
    fail({kFamilyVariable, " asks for a kernel family that this GPU, or this build for it, does not have"});
  }
  return family;
}

}  // namespace opforge
