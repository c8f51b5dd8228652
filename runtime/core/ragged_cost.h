// What Hopper's kernel costs on ragged rows. Only the device knows the groups, so half are taken to have half the mean
// size and the others the rest. The constants are fitted to an H100's times for about five hundred shapes.
#pragma once

#include "workload.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// Of one group.
struct GroupTiles {
  double count;
  double cycles;  // of each
};

// What L2 takes to give a line to every multiprocessor. That is least while blocks want the same lines at once. Flipped
// tiles differ in height, so their blocks drift apart, wave by wave.
inline double estimate_ragged_line(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu,
                                   const KernelChoice& kernel) {
  const double waves = 1.0 * shape.m * shape.n * kind.products / kernel.tile.area() / gpu.multiprocessors;
  return 1.9 + (kernel.is_flipped ? 0.83 * smaller(waves / 30, 1.0) : 0);
}

inline GroupTiles estimate_group(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                                 double line_cycles, double rows) {
  const TileShape tile = kernel.tile;
  const TileShape cluster = kernel.cluster;
  const int columns = workload.shape.n * kind.products;
  const int across = round_up(ceil_div(columns, tile.columns), cluster.columns);
  const double down = larger(rows / (tile.rows * cluster.rows) + 0.5, 1.0) * cluster.rows;

  // Rows are multiplied in whole steps, and a flipped tile loads few more than it has.
  const double padded = kernel.is_flipped ? larger<double>(rows / down + kFineWidthStep / 2.0, kTileWidthStep)
                                          : larger<double>(rows + kGroupRows / 2.0, kGroupRows) / down;
  const double used = smaller<double>(padded, tile.rows);
  const double a_lines = kernel.is_flipped ? smaller<double>(used + kFineWidthStep, tile.rows) : tile.rows;
  const double b_lines = workload.weigh_lines_of_b(kind, tile.columns);
  const double area = used * columns / across;

  const KernelChoice multiplied = as_multiplied(kernel);
  // Larger stages are fewer, and so wait longer for memory. Gathering a panel takes its warp as long.
  const double waiting = larger(2.2 * (tile.rows + tile.columns), kind.gathers ? 800.0 : 0.0);
  const double giving = (a_lines / cluster.columns + b_lines / cluster.rows) * line_cycles;
  const double step =
      soft_maximum({estimate_multiplying(kind, multiplied.tile, area), 2 * (a_lines + b_lines), giving, waiting});
  const double looping = kind.count_steps(kernel.family, workload.shape.k) * step * (cluster.area() > 1 ? 1.035 : 1) *
                         (kernel.is_flipped ? 0.88 : 1);
  const double finishing = area * (kernel.is_flipped ? 0.13 : 0.052);
  const bool takes_turns = multiplied.tile.rows == kGroupRows;
  return {down * across, 500 + (takes_turns ? 0.96 * larger(looping, finishing) : looping + finishing)};
}

inline double estimate_ragged_rows(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                                   const KernelChoice& kernel) {
  const GemmShape& shape = workload.shape;
  const double groups = smaller(shape.inner_batches, shape.m);
  const double multiprocessors = gpu.multiprocessors;
  const double line_cycles = estimate_ragged_line(shape, kind, gpu, kernel);
  double waves = 0;
  double computing = 0;
  double longest = 0;
  for (const double share : {0.5, 1.5}) {
    const GroupTiles tiles = estimate_group(workload, kind, kernel, line_cycles, larger(share * shape.m / groups, 1.0));
    const double each = tiles.count * groups / 2 / multiprocessors;
    waves += each;
    computing += each * tiles.cycles;
    longest = larger(longest, tiles.cycles);
  }
  const double bytes = static_cast<double>(shape.k) * kind.operand_bytes * (groups * shape.n * kind.products + shape.m);
  const double loading = bytes / (16.4 * multiprocessors);
  computing = larger(computing, 0.84 * longest);
  // Squaring sharpens the maximum: over a whole launch, loading and computing overlap better than within a step.
  const double running = std::sqrt(soft_maximum({computing * computing, loading * loading}));

  // Blocks take their tiles from a queue, so they end within one tile's time of each other. Where memory sets the pace,
  // the last few cannot keep it busy.
  const double lines_of_b = 1.0 * kernel.tile.columns * kind.count_steps(kernel.family, shape.k);
  const double ending =
      0.53 * longest * smaller(waves * waves, 1.0) + 1.3 * lines_of_b * loading / (loading + computing);
  return 2000 + running + ending + 950 * (kernel.cluster.area() - 1);
}

}  // namespace detail
}  // namespace opforge
