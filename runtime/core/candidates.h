// Lists the kernels that can run a product, each with its cost.
#pragma once

#include "gemm_cost.h"
#include "policies.h"
#include "tuning.h"

#include <algorithm>
#include <array>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

struct Candidate {
  KernelChoice kernel;
  double cycles;
};

inline bool suits_tile(const Workload& workload, const ProductKind& kind, const Instance& instance, TileShape tile) {
  if (!kind.has_tile(instance, tile)) return false;
  if (instance.family != Family::kSm90) return true;
  if (workload.transposes_a && !takes_transposed_a(instance.largest.rows, tile.columns)) return false;
  return !workload.transposes_b || takes_transposed_b(kind.products, tile.columns);
}

inline bool suits_cluster(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                          const KernelChoice& kernel) {
  const GemmShape& shape = workload.shape;
  if (kernel.cluster.area() == 1) return true;
  if (kernel.family != Family::kSm90 || gpu.multiprocessors == 1 || !kind.can_run_in(kernel.cluster)) return false;
  KernelChoice alone = kernel;
  alone.cluster = {1, 1};
  if (can_keep_b(shape, kind, alone, workload.transposes_b)) return false;  // which loads less still
  if (kernel.is_flipped && !kind.can_flip_in(kernel.cluster)) return false;
  return kernel.cluster.rows == 2 ? shape.m > kernel.tile.rows : shape.n > kernel.tile.columns / kind.products;
}

// Calls `visit` with each of the family's tiled kernels, with K whole.
template <typename Visit>
void for_each_kernel(Family family, const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                     const Visit& visit) {
  for (const Instance& instance : kInstances) {
    if (instance.family != family || spreads_along_k(instance.largest)) continue;
    for (int rows = instance.largest.rows; rows > 0; rows -= kGroupRows) {
      for (int columns = instance.largest.columns; columns > 0; columns -= kFineWidthStep) {
        if (!suits_tile(workload, kind, instance, {rows, columns})) continue;
        for (const TileShape cluster : kClusters) {
          const KernelChoice kernel = {family, {rows, columns}, cluster};
          if (suits_cluster(workload, kind, gpu, kernel)) visit(kernel);
        }
      }
    }
  }
}

template <typename Visit>
void for_each_flipped_kernel(const Workload& workload, const ProductKind& kind, const Gpu& gpu, const Visit& visit) {
  if (!workload.may_flip || workload.family != Family::kSm90 || workload.transposes_a || workload.transposes_b) return;
  const int most_rows = smaller(round_up(workload.shape.m, kFineWidthStep), kMainInstance.largest.columns);
  for (int rows = most_rows; rows > 0; rows -= kFineWidthStep) {
    for (int columns = kMainInstance.largest.rows; columns > 0; columns -= kGroupRows) {
      if (!is_flipped_tile({rows, columns})) continue;
      for (const TileShape cluster : kClusters) {
        KernelChoice kernel = {Family::kSm90, {rows, columns}, cluster};
        kernel.is_flipped = true;
        if (suits_cluster(workload, kind, gpu, kernel)) visit(kernel);
      }
    }
  }
}

// After the last line of tiles that whole waves cover, across the result or down it.
inline std::array<Tail, 2> find_cuts(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu,
                                     const KernelChoice& kernel) {
  const TileShape covered = result_tile_of(kernel, kind);
  const int tiles = count_tiles(shape, kind, kernel);
  const auto cut = [&](int length, int step) {
    const int lines = ceil_div(length, step);
    const int kept = (tiles - tiles % gpu.multiprocessors) / (tiles / lines);
    return kept < lines ? kept * step : 0;
  };
  return {Tail{{}, cut(shape.m, covered.rows), 0}, Tail{{}, 0, cut(shape.n, covered.columns)}};
}

// The search is slow, so it is made only behind Hopper's largest tiles, and half of the main one.
inline bool may_have_tail(TileShape tile) {
  const auto has_as_largest = [&](const Instance& each) {
    return each.family == Family::kSm90 && each.largest == tile;
  };
  return std::any_of(std::begin(kInstances), std::end(kInstances), has_as_largest) ||
         TileShape{tile.rows, 2 * tile.columns} == kMainInstance.largest;
}

inline Candidate add_tail_if_cheaper(Candidate best, const Workload& workload, const ProductKind& kind,
                                     const Gpu& gpu) {
  KernelChoice kernel = best.kernel;
  if (kernel.family != Family::kSm90 || kernel.splits > 1 || kernel.is_flipped || !kind.is_uniform() ||
      !may_have_tail(kernel.tile)) {
    return best;
  }
  for (const Tail& cut : find_cuts(workload.shape, kind, gpu, kernel)) {
    if (cut.first_row + cut.first_column == 0) continue;
    kernel.tail = cut;
    const BodyCost body = estimate_body(workload, kind, gpu, kernel);
    for (const int rows : {kGroupRows, kMainInstance.largest.rows}) {
      for (int columns = kTileWidthStep; columns < kMainInstance.largest.columns; columns += kTileWidthStep) {
        if (!suits_tile(workload, kind, kMainInstance, {rows, columns})) continue;
        kernel.tail.tile = {rows, columns};
        const double cycles = estimate_with_tail(workload, kind, gpu, body, kernel.tail);
        if (cycles < best.cycles) best = {kernel, cycles};
      }
    }
  }
  return best;
}

// An int indexes the partial sums.
inline int most_splits(const GemmShape& shape, const ProductKind& kind, const KernelChoice& kernel,
                       const Tuning& tuning) {
  constexpr int64_t kMostPartials = 1 << 28;
  if (!kind.is_uniform() || kernel.is_flipped || tuning.is_batch_invariant) return 1;
  const int64_t room = kMostPartials / larger<int64_t>(shape.elements() * kind.products, 1);
  return static_cast<int>(std::clamp<int64_t>(room, 1, kind.count_steps(kernel.family, shape.k)));
}

// Beyond these sizes it has no chance, and its counts might not fit an int.
inline bool suits_dot_kernel(const GemmShape& shape, const ProductKind& kind) {
  return kind.is_built_with({Family::kSimt, kDotTile}) && shape.k <= kMostCoordinate && shape.elements() <= 1 << 20;
}

// An int counts a row's bytes. The limit on results admits eight rows by 262,144 columns, a large vocabulary.
inline bool suits_thin_kernel(const Workload& workload, const ProductKind& kind) {
  return workload.family != Family::kSimt && workload.spacing == dot::Spacing::kInChunks &&
         kind.is_built_with({Family::kSm80, kThinTile}) && workload.shape.elements() <= 1 << 21 &&
         workload.shape.k <= kMostCoordinate / kind.operand_bytes;
}

constexpr int kLeastSplitSteps = 8;

inline std::vector<Candidate> list_candidates(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                                              const Tuning& tuning) {
  // Tiny groups are bound by memory, so flipping their tiles gains nothing.
  const bool has_tiny_groups =
      kind.ragged == Ragged::kRows && workload.shape.m / workload.shape.inner_batches < kTileWidthStep;
  std::vector<Candidate> candidates;
  const auto add_splits_of = [&](KernelChoice kernel) {
    // Weighing a kernel costs the host time, and fine steps pay only where the tiles fill much of the chip.
    const int tiles = count_tiles(workload.shape, kind, kernel);
    const bool is_fine = kernel.is_flipped || is_fine_width(kernel.tile.columns);
    const bool is_hopeless = (is_fine && 2 * tiles <= gpu.multiprocessors) || (kernel.is_flipped && has_tiny_groups);
    if (is_hopeless && !(kernel.tile == tuning.pin.tile)) return;
    const int most = most_splits(workload.shape, kind, kernel, tuning);
    const auto add = [&](int splits) {
      kernel.splits = splits;
      candidates.push_back(
          add_tail_if_cheaper({kernel, estimate_cycles(workload, kind, gpu, kernel)}, workload, kind, gpu));
    };
    if (tuning.pin.splits > 0) return add(smaller(tuning.pin.splits, most));
    // Split K as far as it takes to give every multiprocessor a block, or half as far.
    const int filling = smaller(gpu.multiprocessors / tiles, most);
    add(1);
    if (filling > 1) add(filling);
    if (filling > 3) add(filling / 2);
    if (kernel.family == Family::kSm90 || spreads_along_k(kernel.tile)) return;
    // Slower tiles can afford further splits, which even out the multiprocessors' shares.
    int last = larger(filling, 1);
    for (const int blocks_each : {2, 3, 4, 6, 8}) {
      const int splits = smaller(blocks_each * gpu.multiprocessors / tiles, most / kLeastSplitSteps);
      if (splits > last) add(last = splits);
    }
  };
  for_each_kernel(workload.family, workload, kind, gpu, add_splits_of);
  if (!tuning.is_batch_invariant && tuning.pin.splits <= 1) for_each_flipped_kernel(workload, kind, gpu, add_splits_of);
  if (gpu.forced_family || tuning.is_batch_invariant) return candidates;

  if (suits_dot_kernel(workload.shape, kind)) add_splits_of({Family::kSimt, kDotTile});
  if (suits_thin_kernel(workload, kind)) add_splits_of({Family::kSm80, kThinTile});
  // A product that is tiny, or has few rows, does not earn back its repacking.
  if (workload.repacked_rows > 0) for_each_kernel(Family::kSimt, workload, kind, gpu, add_splits_of);
  return candidates;
}

}  // namespace detail
}  // namespace opforge
