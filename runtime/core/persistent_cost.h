// What the tiles of Hopper's kernel cost, where all are alike.
#pragma once

#include "workload.h"

#include <utility>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// A load that starts within a cache line touches two, and is slower still if it starts within a sector.
inline double weigh_straddling(int alignment) { return alignment == kLineBytes ? 0 : alignment >= 32 ? 0.4 : 1; }

// What L2 takes to give a line to every multiprocessor. That is least when many want the same lines at once, as in one
// wave over the whole of K. A cluster then gains most by sharing the larger operand.
inline double estimate_line(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                            double waves) {
  if (kind.reads_patches) return 1.4;
  if (!kind.is_plain() || waves > 1) return 2;
  const GemmShape& shape = workload.shape;
  const bool shares_little = workload.is_tail || shape.m <= kernel.tile.rows || shape.n <= kernel.tile.columns;
  const double cycles = shares_little ? 2 : kernel.splits > 1 ? 2.3 : 1.6;
  const double shared_to_other = kernel.cluster.rows > 1 ? 1.0 * shape.n / shape.m : 1.0 * shape.m / shape.n;
  return kernel.cluster.area() == 1 ? cycles : cycles * (1 + 1.1 * larger(1 - shared_to_other, 0.0));
}

// What it takes to ask for a step of an operand. A transposed one comes in square boxes. In a product, their number
// does not show, but whether a cluster shares them does.
inline double estimate_asking(const ProductKind& kind, bool is_transposed, int lines, int sharers) {
  if (!is_transposed) return 210;
  if (!kind.reads_patches) return sharers > 1 ? 310 : 210;
  return 110 + 100 * larger(1.0 * ceil_div(lines, kind.step_elements(Family::kSm90)) / sharers, 1.0);
}

// Shared memory cannot feed the tensor cores while a step is transposed in it, and the warps then wait for each other.
inline double estimate_transposing(const Workload& workload, const ProductKind& kind, TileShape tile) {
  const int lines = (workload.transposes_a ? tile.rows : 0) + (workload.transposes_b ? tile.columns : 0);
  return kind.transposes_in_stage(Family::kSm90) && lines > 0 ? 200 + 4 * lines : 0;
}

// A step is bound by its multiplications, by the lines that one multiprocessor can take in, by the lines that L2 can
// give them all, or by the time that it takes to ask for their boxes and for the lines that straddle.
inline double estimate_step(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                            double waves) {
  const TileShape tile = kernel.tile;
  const double multiplying = estimate_multiplying(kind, tile, tile.area()) + estimate_transposing(workload, kind, tile);
  const double a_lines = kind.reads_patches ? 1.3 * tile.rows : smaller(tile.rows, round_up(workload.shape.m, 8));
  const double b_lines = workload.weigh_lines_of_b(kind, tile.columns);
  const double taking = 1.9 * (a_lines + b_lines);

  const double own_a = a_lines / kernel.cluster.columns;
  const double own_b = b_lines / kernel.cluster.rows;
  const double straddling =
      own_a * weigh_straddling(workload.a_alignment) + own_b * weigh_straddling(workload.b_alignment);
  const double line_cycles = estimate_line(workload, kind, kernel, waves);
  const double giving = ((own_a + own_b) * line_cycles + 2.7 * straddling) * smaller(waves, 1.0);

  const double asking = larger(estimate_asking(kind, workload.transposes_a, tile.rows, kernel.cluster.columns),
                               estimate_asking(kind, workload.transposes_b, tile.columns, kernel.cluster.rows));
  return soft_maximum({multiplying, taking, giving, asking, 3.4 * straddling});
}

// Requests for the same few lines queue in L2. So a small operand that every tile loads can set the pace of a whole
// launch, above all if its rows straddle lines.
inline double estimate_queuing(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                               double all_steps) {
  if (kernel.family != Family::kSm90 || !kind.is_plain()) return 0;
  const GemmShape& shape = workload.shape;
  const auto of = [&](int rows, int tile_rows, int sharers, int alignment) {
    const double lines = 1.0 * shape.batches() * rows * static_cast<double>(shape.k) * kind.operand_bytes / kLineBytes;
    const double requests = all_steps * smaller(tile_rows, rows) / sharers * (1 + 8 * weigh_straddling(alignment));
    return requests / (12.5 + lines / 37);
  };
  return of(shape.m, kernel.tile.rows, kernel.cluster.columns, workload.a_alignment) +
         of(shape.n * kind.products, kernel.tile.columns, kernel.cluster.rows, workload.b_alignment);
}

inline double estimate_finishing(const Workload& workload, const KernelChoice& kernel) {
  const TileShape tile = kernel.tile;
  const int bytes = workload.has_wide_results ? 4 : 2;
  const bool is_aligned = workload.result_pitch % (16 / bytes) == 0;
  const double storing = tile.area() * (is_aligned ? 1 : 1.5) * (tile.rows == 3 * kGroupRows ? 0.19 : 0.155);
  // The narrowest tile of wide results fills a box, but is as slow as one that does not.
  const bool is_narrowest = tile.columns == kTileWidthStep;
  const bool cuts_a_box = tile.columns * (is_narrowest ? 2 : bytes) % store_line_bytes(tile.rows) != 0;
  if (kernel.is_flipped || !cuts_a_box) return storing;
  return storing + 900 + (workload.has_wide_results && !is_narrowest ? 0.06 * tile.area() : 0);
}

inline double estimate_persistent(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                                  double waves, double steps) {
  const double looping = steps * estimate_step(workload, kind, kernel, waves) + 1600;
  const double finishing = estimate_finishing(workload, kernel);

  // The others run faster while some multiprocessors are idle.
  const double rounds = waves <= 1 ? 1 : 0.8 * std::ceil(waves) + 0.2 * waves;

  // Turns are favoured a little: they also hide the epilogue's arithmetic, of which the model knows nothing.
  const bool takes_turns = kernel.tile.rows == kGroupRows;
  return takes_turns ? rounds * larger(looping - 300, finishing) + 1.8 * finishing : rounds * (looping + finishing);
}

inline double estimate_flipped(Workload workload, const ProductKind& kind, const KernelChoice& kernel, double waves,
                               double steps) {
  std::swap(workload.shape.m, workload.shape.n);
  std::swap(workload.a_alignment, workload.b_alignment);
  const double turning = 0.07 * kernel.tile.area() * larger(waves, 1.0);  // its results, in shared memory
  return 1.015 * estimate_persistent(workload, kind, as_multiplied(kernel), waves, steps) + turning;
}

}  // namespace detail
}  // namespace opforge
