// What Hopper's kernel costs on ragged rows. Only the device knows the groups, so half are taken to have half the mean
// size and the others the rest. The constants are fitted to an H200's times for about two hundred shapes.
#pragma once

#include "workload.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// Of one group.
struct GroupTiles {
  double count;
  double cycles;  // of each
};

inline GroupTiles estimate_group(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                                 double rows) {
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
  const double waiting = larger(1.7 * (tile.rows + tile.columns), kind.gathers ? 700.0 : 0.0);
  const double step = soft_maximum({estimate_multiplying(kind, multiplied.tile, area), 1.45 * (a_lines + b_lines),
                                    2.05 * (a_lines / cluster.columns + b_lines / cluster.rows), waiting});
  const double looping = kind.count_steps(kernel.family, workload.shape.k) * step * (cluster.area() > 1 ? 1.12 : 1) *
                         (kernel.is_flipped ? 0.92 : 1);
  const double finishing = area * (kernel.is_flipped ? 0.15 : 0.085);
  const bool takes_turns = multiplied.tile.rows == kGroupRows;
  return {down * across, 600 + (takes_turns ? 1.13 * larger(looping, finishing) : looping + finishing)};
}

inline double estimate_ragged_rows(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                                   const KernelChoice& kernel) {
  const GemmShape& shape = workload.shape;
  const double groups = smaller(shape.inner_batches, shape.m);
  const double multiprocessors = gpu.multiprocessors;
  double waves = 0;
  double computing = 0;
  double longest = 0;
  for (const double share : {0.5, 1.5}) {
    const GroupTiles tiles = estimate_group(workload, kind, kernel, larger(share * shape.m / groups, 1.0));
    const double each = tiles.count * groups / 2 / multiprocessors;
    waves += each;
    computing += each * tiles.cycles;
    longest = larger(longest, tiles.cycles);
  }
  const double bytes = static_cast<double>(shape.k) * kind.operand_bytes * (groups * shape.n * kind.products + shape.m);

  // Blocks take their tiles from a queue, so they end within one tile's time of each other.
  const double ending = 0.63 * longest * smaller(waves * waves, 1.0);
  return 2000 + soft_maximum({larger(computing, 0.84 * longest), bytes / (24 * multiprocessors)}) + ending +
         950 * (kernel.cluster.area() - 1);
}

}  // namespace detail
}  // namespace opforge
