// The cost model that ranks the kernels for a product. It counts clock cycles, roughly: the constants are fitted to
// an H200's times for some 150 shapes, and only the order of the candidates matters.
#pragma once

#include "kernel_choice.h"

#include <initializer_list>

namespace opforge OPFORGE_HIDDEN {

// All that the choice of a kernel depends on, besides the op and the GPU.
struct Workload {
  GemmShape shape;
  Family family = Family::kSimt;
  bool repacks = false;  // for any family but simt
  bool transposes_a = false;
  bool transposes_b = false;
  bool straddles_lines = false;  // rows that do not start on a cache line make every load touch two
};

namespace detail {

// Groups are taken to be alike, and each to leave half a tile's rows unused.
inline int count_tiles(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel) {
  const TileShape tile = result_tile_of(kernel, kind);
  const int groups = smaller(shape.inner_batches, shape.m);
  const int down = kind.ragged == Ragged::kRows ? larger(groups, shape.m / tile.rows + groups / 2)
                                                : shape.batches() * ceil_div(shape.m, tile.rows);
  return down * kernel.cluster.area() * ceil_div(shape.n, tile.columns);
}

// Limits that are close to each other cost more than either alone.
inline double soft_maximum(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

// A step is bound by its multiplications, by the lines that one multiprocessor can take in, by the lines that L2 can
// give them all, or by the time that it takes to ask for their boxes.
inline double estimate_step(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                            double waves) {
  const TileShape tile = kernel.tile;
  const int m = workload.shape.m;
  const double area = tile.area();
  if (kernel.family != Family::kSm90) return area / (kernel.family == Family::kSm80 ? 14 : 5) + 290;

  const bool promotes_alone = kind.promotes && tile.rows == kGroupRows;
  const double multiplying = area / 32 + (promotes_alone ? 160 * ceil_div(tile.columns, 160) : 0);
  const double a_lines = kind.reads_patches ? 1.3 * tile.rows : smaller(tile.rows, round_up(m, 8));
  const double b_lines = workload.transposes_b ? round_up(tile.columns, kPanelLines) : tile.columns;
  // Lines past the end are slow to fill with zeros, and a single wave waits for the blocks that have them.
  const double zero_lines = waves <= 1 && m > tile.rows ? round_up(m, tile.rows) - m : 0;
  const double taking = 1.6 * (a_lines + b_lines + 0.83 * zero_lines / kernel.cluster.columns);
  const double giving = (a_lines / kernel.cluster.columns + b_lines / kernel.cluster.rows) * smaller(waves, 1.0) *
                        (workload.straddles_lines ? 3.6 : 1.6);
  const double boxes = workload.transposes_b ? larger(b_lines / kPanelLines / kernel.cluster.rows, 1.0) : 1;
  return soft_maximum({multiplying, taking, giving, 110 * (1 + boxes)});
}

inline double estimate_computing(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                                 double waves, double steps) {
  const TileShape tile = kernel.tile;
  const bool is_sm90 = kernel.family == Family::kSm90;
  const double looping = steps * estimate_step(workload, kind, kernel, waves) + 1200;
  const bool cuts_a_box = tile.columns % kPanelLines != 0 && tile.rows != 3 * kGroupRows;
  const double finishing = tile.area() * (workload.shape.n % 8 == 0 ? 0.15 : 0.255) + (cuts_a_box ? 440 : 0);

  // The others run faster while some multiprocessors are idle.
  const double rounds = waves <= 1 ? 1 : 0.79 * std::ceil(waves) + 0.21 * waves;
  const bool takes_turns = is_sm90 && tile.rows == kGroupRows;
  return takes_turns ? rounds * larger(looping, finishing) + 2 * finishing : rounds * (looping + finishing);
}

inline double estimate_cycles(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                              const KernelChoice& kernel) {
  const GemmShape& shape = workload.shape;
  const double multiprocessors = gpu.multiprocessors;
  const int all_steps = kind.count_steps(kernel.family, shape.k);
  const int steps = ceil_div(all_steps, kind.ragged == Ragged::kSum ? shape.inner_batches : kernel.splits);
  const double splits = kind.ragged == Ragged::kSum ? 1 : ceil_div(all_steps, steps);
  const double waves = count_tiles(shape, kind, kernel) * splits / multiprocessors;
  const double computing = estimate_computing(workload, kind, kernel, waves, steps);

  // Patches repeat an image's pixels, which come from DRAM once.
  const double rows = 1.0 * shape.m * (kind.ragged == Ragged::kNone ? shape.batches() : 1) +
                      1.0 * shape.n * kind.products * (kind.ragged == Ragged::kSum ? 1 : shape.batches());
  const double operand_bytes = kind.reads_patches ? 0 : static_cast<double>(shape.k) * kind.operand_bytes * rows;
  const double partial_bytes = static_cast<double>(shape.elements()) * kind.products * kind.accumulator_bytes * splits;
  const double reducing = splits == 1 ? 0 : 3200 + 120 * splits + partial_bytes / (10 * multiprocessors);

  // Blocks start early only on multiprocessors that the kernel before leaves free, and the next is often its like.
  const double starting = (waves > 0.5 ? 1500 : 0) + 1400 * (kernel.cluster.area() - 1);
  const double repacking = workload.repacks && kernel.family != Family::kSimt ? 5000 : 0;
  return soft_maximum({computing, operand_bytes / (17 * multiprocessors)}) + starting + reducing + repacking;
}

}  // namespace detail
}  // namespace opforge
