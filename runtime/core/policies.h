// How a chosen kernel goes about a problem: the order of its tiles, what it keeps or streams, and when it starts.
#pragma once

#include "kernel_choice.h"

namespace opforge OPFORGE_HIDDEN {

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

// Only flipped tiles of ragged rows differ much in height. Half a wave of the shortest, taken last, evens out the
// blocks' ends; more would leave the last waves bound by memory alone. With few steps, finding them takes longer.
constexpr int count_moved_spans(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel,
                                int blocks) {
  constexpr int kLeastSteps = 17;
  if (!kernel.is_flipped || kind.count_steps(kernel.family, shape.k) < kLeastSteps) return 0;
  return ceil_div(blocks, 2 * kernel.cluster.area() * ceil_div(shape.n, result_tile_of(kernel, kind).columns));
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

}  // namespace opforge
