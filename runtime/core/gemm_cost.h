// The cost model that ranks the kernels for a product. It counts clock cycles, roughly: the constants are fitted to
// an H100's and an H200's times for about three thousand shapes, and only the order of the candidates matters.
#pragma once

#include "persistent_cost.h"
#include "ragged_cost.h"
#include "thin_layout.h"

namespace opforge OPFORGE_HIDDEN {

namespace detail {

// Groups are taken to be alike, and each to leave half a tile's rows unused.
inline int count_tiles(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel) {
  const TileShape tile = result_tile_of(kernel, kind);
  const int groups = smaller(shape.inner_batches, shape.m);
  const int down = kind.ragged == Ragged::kRows ? larger(groups, shape.m / tile.rows + groups / 2)
                                                : shape.batches() * ceil_div(shape.m, tile.rows);
  return down * kernel.cluster.area() * ceil_div(shape.n, tile.columns);
}

// What memory must give. An operand that several clusters read costs somewhat more than its size, and patches repeat
// an image's pixels, which come from DRAM once.
inline double count_operand_bytes(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel) {
  const TileShape tile = result_tile_of(kernel, kind);
  const auto read_by = [&](int clusters) {
    return 1 + (spreads_along_k(kernel.tile) ? 0.3 : 0.4) * (1 - 1.0 / clusters);
  };
  const int rows_for_b = kind.ragged == Ragged::kRows ? ceil_div(shape.m, shape.inner_batches) : shape.m;
  const double a_rows = 1.0 * shape.m * (kind.ragged == Ragged::kNone ? shape.batches() : 1);
  const double b_rows = 1.0 * shape.n * kind.products * (kind.ragged == Ragged::kSum ? 1 : shape.batches());
  const double rows =
      a_rows * read_by(ceil_div(shape.n, tile.columns)) + b_rows * read_by(ceil_div(rows_for_b, tile.rows));
  return kind.reads_patches ? 0 : static_cast<double>(shape.k) * kind.operand_bytes * rows;
}

// The other families' blocks share a multiprocessor's time. One simt block has too few warps to use all of it, and the
// largest run in pairs.
inline double estimate_sharing(const ProductKind& kind, const KernelChoice& kernel, double waves, double steps) {
  const double area = kernel.tile.area();
  const double blocks = std::ceil(waves);
  if (kernel.family == Family::kSm80) return blocks * (steps * (area / 13.7 + 330) + 0.1 * area) + 800;
  const SimtSize size = simt_size_of(kernel.tile);
  if (size == SimtSize::kHalf) return (blocks + 0.2) * (steps * area / 6.3 + 0.12 * area) + 1600;
  const bool is_large = size == SimtSize::kFull;
  const double shares = blocks == 1 ? (is_large ? 1.65 : 1.45) : is_large ? 2 * std::ceil(blocks / 2) : blocks;
  const double step = (area / 7.3 + 290) * (kind.is_float ? 1 : 2.25);  // bytes are loaded one by one
  return shares * (steps * step + 0.16 * area) + 1600;
}

inline double estimate_computing(const Workload& workload, const ProductKind& kind, const KernelChoice& kernel,
                                 double waves, double steps) {
  if (kernel.family != Family::kSm90) return estimate_sharing(kind, kernel, waves, steps);
  return kernel.is_flipped ? estimate_flipped(workload, kind, kernel, waves, steps)
                           : estimate_persistent(workload, kind, kernel, waves, steps);
}

// On the busiest multiprocessor.
inline int count_blocks_each(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu,
                             const KernelChoice& kernel) {
  return ceil_div(count_tiles(shape, kind, kernel) * kernel.splits, gpu.multiprocessors);
}

inline dot::Layout lay_out_dot(const GemmShape& shape, dot::Spacing spacing, const ProductKind& kind, const Gpu& gpu,
                               const KernelChoice& kernel) {
  return {spacing, kind.operand_bytes, ceil_div(static_cast<int>(shape.k), kernel.splits),
          count_blocks_each(shape, kind, gpu, kernel)};
}

inline double estimate_small_reduction(int splits) { return splits == 1 ? 0 : 2400 + 40.0 * splits; }

// It is bound by its instructions, by the loads that each warp waits for in turn, or by memory.
inline double estimate_dot(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                           const KernelChoice& kernel) {
  const GemmShape& shape = workload.shape;
  const dot::Layout layout = lay_out_dot(shape, workload.spacing, kind, gpu, kernel);
  const double blocks = count_blocks_each(shape, kind, gpu, kernel);
  const int terms = kind.is_float ? dot::piece_elements(kind.operand_bytes, layout.reads_words) : 1;
  const double addressing = layout.reads_words ? 0 : workload.spacing == dot::Spacing::kDense ? 27 : 54;
  const double run = (16 + 18 * terms + addressing) * (layout.reads_words && shape.m == 1 ? 0.25 : 1);
  const double issuing = blocks * (90 * layout.warps + run * layout.runs);
  const double waiting = 600 * std::ceil(blocks * layout.warps / dot::kResidentWarps) *
                         ceil_div(layout.runs, layout.warps * dot::pieces_in_flight(kind.operand_bytes));
  const double reading = count_operand_bytes(shape, kind, kernel) / (10 * gpu.multiprocessors);
  const double scattering = workload.spacing == dot::Spacing::kStrided ? 1.5 : 1;
  return 2000 + scattering * soft_maximum({issuing, waiting, reading}) + estimate_small_reduction(kernel.splits);
}

inline int count_thin_warps(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu,
                            const KernelChoice& kernel) {
  return thin::count_warps(ceil_div(kind.count_steps(kernel.family, shape.k), kernel.splits),
                           count_blocks_each(shape, kind, gpu, kernel));
}

// It is bound by memory, by what the busiest multiprocessor must take in, or by the turns that each warp waits for.
inline double estimate_thin(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                            const KernelChoice& kernel) {
  const GemmShape& shape = workload.shape;
  const double blocks = count_blocks_each(shape, kind, gpu, kernel);
  const int lines = ceil_div(kind.count_steps(kernel.family, shape.k), kernel.splits);
  const int rows = smaller(shape.m, kThinTile.rows) + smaller(shape.n * kind.products, kThinTile.columns);
  const bool is_float8 = kind.is_float && kind.operand_bytes == 1;
  const double taking = blocks * (170 + lines * ((is_float8 ? 74 : 36) + 1.5 * rows));
  const double waiting = 1100.0 * ceil_div(lines, thin::kLinesInFlight * count_thin_warps(shape, kind, gpu, kernel));
  const double reading = count_operand_bytes(shape, kind, kernel) / (13 * gpu.multiprocessors) + 50 * blocks;
  const double rereading = shape.m > kThinTile.rows ? 1.1 : 1;  // each row of tiles takes B from L2 anew
  const double queuing = blocks > 4 ? 1.1 : 1;                  // fitted: so many blocks leave memory idle at times
  return 1480 + queuing * larger(reading, rereading * soft_maximum({taking, waiting})) +
         estimate_small_reduction(kernel.splits);
}

inline double estimate_cycles(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                              const KernelChoice& kernel) {
  if (kernel.tile == kDotTile) return estimate_dot(workload, kind, gpu, kernel);
  if (kernel.tile == kThinTile) return estimate_thin(workload, kind, gpu, kernel);
  const GemmShape& shape = workload.shape;
  const double multiprocessors = gpu.multiprocessors;
  const double repacked_bytes =
      static_cast<double>(workload.repacked_rows) * static_cast<double>(shape.k) * kind.operand_bytes;
  const bool repacks = workload.repacked_rows > 0 && kernel.family != Family::kSimt;
  const double repacking = repacks ? 2000 + repacked_bytes / (9 * multiprocessors) : 0;
  if (kernel.family == Family::kSm90 && kind.ragged == Ragged::kRows)
    return estimate_ragged_rows(workload, kind, gpu, kernel) + repacking;

  const int all_steps = kind.count_steps(kernel.family, shape.k);
  const int steps = ceil_div(all_steps, kind.ragged == Ragged::kSum ? shape.inner_batches : kernel.splits);
  const double splits = kind.ragged == Ragged::kSum ? 1 : ceil_div(all_steps, steps);
  const double waves = count_tiles(shape, kind, kernel) * splits / multiprocessors;
  const double computing = estimate_computing(workload, kind, kernel, waves, steps);
  const double reading = count_operand_bytes(shape, kind, kernel) / (13 * multiprocessors);
  const double queuing = estimate_queuing(workload, kind, kernel, waves * multiprocessors * steps);

  const double partial_bytes = static_cast<double>(shape.elements()) * kind.products * kind.accumulator_bytes * splits;
  const double bytes_per_cycle = (kind.reads_patches ? 7 : 9) * multiprocessors;  // a convolution maps its rows
  const double reducing = splits == 1 ? 0 : 4600 + 90 * splits + partial_bytes / bytes_per_cycle;

  // Blocks start early only on multiprocessors that the kernel before leaves free, and the next is often its like.
  const double starting = (waves > 0.5 ? 1000 : 0) + 1000 * (kernel.cluster.area() - 1);
  return soft_maximum({computing, reading, queuing}) + starting + reducing + repacking;
}

// The launch before a tail, which is the same whatever tile the tail takes.
struct BodyCost {
  double cycles;
  double idle;  // in which its last wave leaves multiprocessors free
};

inline BodyCost estimate_body(Workload workload, const ProductKind& kind, const Gpu& gpu, const KernelChoice& kernel) {
  workload.shape = kernel.tail.body_of(workload.shape);
  const double cycles = estimate_cycles(workload, kind, gpu, kernel);
  const double waves = 1.0 * count_tiles(workload.shape, kind, kernel) / gpu.multiprocessors;
  return {cycles, cycles * (1 - waves / std::ceil(waves))};
}

// The tail's blocks first fill the body's idle time.
inline double estimate_with_tail(Workload workload, const ProductKind& kind, const Gpu& gpu, const BodyCost& body,
                                 const Tail& tail) {
  const KernelChoice kernel = {Family::kSm90, tail.tile};
  workload.shape = tail.cut_from(workload.shape);
  workload.repacked_rows = 0;
  workload.is_tail = true;
  const double cycles = estimate_cycles(workload, kind, gpu, kernel);
  const double waves = 1.0 * count_tiles(workload.shape, kind, kernel) / gpu.multiprocessors;
  const double hidden = smaller(body.idle / (cycles * smaller(waves, 1.0)), 1.0);
  return body.cycles + cycles * (1 - 0.6 * hidden) + 5000;
}

}  // namespace detail
}  // namespace opforge
