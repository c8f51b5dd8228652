// Lists the kernels that can run a product, each with its cost.
#pragma once

#include "gemm_cost.h"
#include "tuning.h"

#include <algorithm>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

struct Candidate {
  KernelChoice kernel;
  double cycles;
};

// A transposed B lies in whole panels, which must leave no gap within a pair, nor change the size of a list's stages.
// The warp groups trim a ragged sum together.
inline bool suits_tile(const Workload& workload, const ProductKind& kind, const Instance& instance, TileShape tile) {
  if (!instance.computes(tile)) return false;
  if (instance.family != Family::kSm90) return true;
  if (workload.transposes_a && !takes_transposed_a(instance.largest.rows, tile.columns)) return false;
  const int step = kind.is_listed || (kind.products == 2 && workload.transposes_b) ? kPanelLines : kTileWidthStep;
  return tile.columns % (step * kind.products) == 0 && (kind.ragged != Ragged::kSum || tile.rows > kGroupRows);
}

inline bool suits_cluster(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu, const KernelChoice& kernel) {
  if (kernel.cluster.area() == 1) return true;
  if (kernel.family != Family::kSm90 || gpu.multiprocessors == 1 || !kind.can_run_in(kernel.cluster)) return false;
  if (can_keep_b(shape, kind, {kernel.family, kernel.tile})) return false;  // which loads less still
  return kernel.cluster.rows == 2 ? shape.m > kernel.tile.rows : shape.n > kernel.tile.columns / kind.products;
}

// Calls `visit` with each kernel of the family that leaves K whole.
template <typename Visit>
void for_each_kernel(Family family, const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                     const Visit& visit) {
  for (const Instance& instance : kInstances) {
    if (instance.family != family || !kind.is_built_with(instance)) continue;
    for (int rows = instance.largest.rows; rows > 0; rows -= kGroupRows) {
      for (int columns = instance.largest.columns; columns > 0; columns -= kTileWidthStep) {
        if (!suits_tile(workload, kind, instance, {rows, columns})) continue;
        for (const TileShape cluster : kClusters) {
          const KernelChoice kernel = {family, {rows, columns}, cluster};
          if (suits_cluster(workload.shape, kind, gpu, kernel)) visit(kernel);
        }
      }
    }
  }
}

// An int indexes the partial sums.
inline int most_splits(const GemmShape& shape, const ProductKind& kind, Family family, const Tuning& tuning) {
  constexpr int64_t kMostPartials = 1 << 28;
  if (!kind.is_uniform() || tuning.is_batch_invariant) return 1;
  const int64_t room = kMostPartials / larger<int64_t>(shape.elements() * kind.products, 1);
  return static_cast<int>(std::clamp<int64_t>(room, 1, kind.count_steps(family, shape.k)));
}

inline std::vector<Candidate> list_candidates(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                                              const Tuning& tuning) {
  std::vector<Candidate> candidates;
  const auto add_splits_of = [&](KernelChoice kernel) {
    const int most = most_splits(workload.shape, kind, kernel.family, tuning);
    const auto add = [&](int splits) {
      kernel.splits = splits;
      candidates.push_back({kernel, estimate_cycles(workload, kind, gpu, kernel)});
    };
    if (tuning.pin.splits > 0) return add(smaller(tuning.pin.splits, most));
    // Split K as far as it takes to give every multiprocessor a block, or half as far.
    const int filling = smaller(gpu.multiprocessors / count_tiles(workload.shape, kind, kernel), most);
    add(1);
    if (filling > 1) add(filling);
    if (filling > 3) add(filling / 2);
  };
  for_each_kernel(workload.family, workload, kind, gpu, add_splits_of);
  // Repacking costs a launch, which a tiny product does not earn back.
  if (workload.repacks && !gpu.forced_family && !tuning.is_batch_invariant)
    for_each_kernel(Family::kSimt, workload, kind, gpu, add_splits_of);
  return candidates;
}

}  // namespace detail
}  // namespace opforge
