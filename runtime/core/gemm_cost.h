// The cost model that chooses a tile and a split of K. It counts clock cycles, roughly: the constants are fitted to
// an H200, and only the order of the candidates matters.
#pragma once

#include "kernel_choice.h"

#include <vector>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// Groups are taken to be alike, and each to leave half a tile's rows unused.
inline int count_tiles(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel) {
  const TileShape tile = result_tile_of(kernel, kind);
  const int groups = smaller(shape.inner_batches, shape.m);
  const int down = kind.ragged == Ragged::kRows ? larger(groups, shape.m / tile.rows + groups / 2)
                                                : shape.batches() * ceil_div(shape.m, tile.rows);
  return down * kernel.cluster * ceil_div(shape.n, tile.columns);
}

// Rows that do not start on a cache line make every load touch two.
inline bool straddles_lines(const Matrix& matrix, int element_bytes) {
  const int64_t pitch = larger(matrix.row_stride, matrix.column_stride) * element_bytes;
  return pitch % 16 == 0 && pitch % kLineBytes != 0;
}

inline double estimate_computing(const Gpu& gpu, const KernelChoice& kernel, double blocks, double steps,
                                 bool straddles) {
  const TileShape tile = tile_of(kernel);
  const double area = tile.rows * tile.columns;

  // A step multiplies, and competes with the other blocks for L2.
  const double multiplying = area / (kernel.family == Family::kSm90   ? 32
                                     : kernel.family == Family::kSm80 ? 14
                                                                      : 5) +
                             290;
  const double lines = tile.rows + static_cast<double>(tile.columns) / kernel.cluster;
  const double waves = blocks / gpu.multiprocessors;
  const double loading = lines * smaller(waves, 1.0) * (straddles ? 2.8 : 0.7);
  return std::ceil(waves) * (steps * (multiplying + loading) + area / 18) + 2100 * (kernel.cluster - 1);
}

inline double estimate_cycles(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu,
                              const KernelChoice& kernel) {
  const GemmShape& shape = problem.shape;
  const double multiprocessors = gpu.multiprocessors;
  const int pieces = kind.ragged == Ragged::kSum ? shape.inner_batches : kernel.splits;
  const double computing = estimate_computing(gpu, kernel, count_tiles(shape, kind, kernel) * kernel.splits,
                                              ceil_div(kind.count_steps(kernel.family, shape.k), pieces),
                                              straddles_lines(problem.b, kind.operand_bytes));

  // Patches repeat an image's pixels, which come from DRAM once.
  const double rows = 1.0 * shape.m * (kind.ragged == Ragged::kNone ? shape.batches() : 1) +
                      1.0 * shape.n * kind.products * (kind.ragged == Ragged::kSum ? 1 : shape.batches());
  const double operand_bytes = kind.reads_patches ? 0 : static_cast<double>(shape.k) * kind.operand_bytes * rows;
  const double partial_bytes =
      static_cast<double>(shape.elements()) * kind.products * kind.accumulator_bytes * kernel.splits;
  const double reducing = kernel.splits == 1 ? 0 : 4300 + partial_bytes / (1.5 * multiprocessors);
  return larger(computing, operand_bytes / (12 * multiprocessors)) + 0.11 * computing + reducing;
}

struct Candidate {
  KernelChoice kernel;
  double cycles = HUGE_VAL;

  void consider(const KernelChoice& other, double other_cycles) {
    if (other_cycles < cycles) *this = {other, other_cycles};
  }
};

inline Candidate choose_within(Family family, const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu) {
  const GemmShape& shape = problem.shape;
  Candidate best;
  const auto consider = [&](const KernelChoice& kernel) {
    best.consider(kernel, estimate_cycles(problem, kind, gpu, kernel));
  };
  for (int tile = 0; tile < count_tile_shapes(family); ++tile) {
    // A tall tile hides the latency of short sums, but would load more than a square one for a second column.
    const TileShape own = tile_of({family, tile});
    if (!kind.is_built_with(family, tile) || (own.rows > 2 * own.columns && shape.n > own.columns)) continue;
    const bool can_pair = family == Family::kSm90 && shape.m > own.rows && own.columns > kPanelLines &&
                          gpu.multiprocessors > 1 && !can_keep_b(shape, kind, {family, tile});
    for (int cluster = 1; cluster <= (can_pair ? 2 : 1); ++cluster) {
      const KernelChoice whole = {family, tile, cluster, 1};
      consider(whole);
      if (!kind.is_uniform()) continue;
      // Split K as far as it takes to give every multiprocessor a block, or half as far.
      const int filling =
          smaller(gpu.multiprocessors / count_tiles(shape, kind, whole), kind.count_steps(family, shape.k));
      if (filling > 1) consider({family, tile, cluster, filling});
      if (filling > 3) consider({family, tile, cluster, filling / 2});
    }
  }
  return best;
}

// One tile for all the problems of a launch.
inline KernelChoice choose_for_list(Family family, const std::vector<GemmShape>& shapes, const ProductKind& kind,
                                    const Gpu& gpu) {
  Candidate best;
  for (int tile = 0; tile < count_tile_shapes(family); ++tile) {
    if (!kind.is_built_with(family, tile)) continue;
    double blocks = 0;
    double steps = 0;
    for (const GemmShape& shape : shapes) {
      const double own = count_tiles(shape, kind, {family, tile});
      blocks += own;
      steps += own * kind.count_steps(family, shape.k);
    }
    best.consider({family, tile}, estimate_computing(gpu, {family, tile}, blocks, steps / blocks, false));
  }
  return best.kernel;
}

}  // namespace detail
}  // namespace opforge
