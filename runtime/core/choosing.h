// Chooses a product's kernel: by a pin, else by a tuning file, else by its cost.
#pragma once

#include "candidates.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// A pin that nothing here can meet, as on another GPU, is passed over.
inline void keep_pinned(std::vector<Candidate>& candidates, TileShape KernelChoice::*field, TileShape pinned) {
  const auto differs = [&](const Candidate& each) { return !(each.kernel.*field == pinned); };
  if (std::all_of(candidates.begin(), candidates.end(), differs)) return;
  candidates.erase(std::remove_if(candidates.begin(), candidates.end(), differs), candidates.end());
}

// As a tuning file tells problems apart.
inline std::array<int64_t, 6> identify(const GemmShape& shape, InnerAxes inner_axes) {
  return {shape.m, shape.n, shape.k, shape.batches(), inner_axes.of_a, inner_axes.of_b};
}

// Only one that could have been chosen, as it may have been timed on other strides, or by another release.
inline std::optional<KernelChoice> find_tuned(const std::vector<Candidate>& candidates, const Workload& workload,
                                              const ProductKind& kind, const Gpu& gpu, const Tuning& tuning) {
  const GemmShape& shape = workload.shape;
  const auto problem = identify(workload.unpadded, workload.inner_axes);
  for (const TunedKernel& tuned : tuning.kernels) {
    if (tuned.multiprocessors != gpu.multiprocessors || identify(tuned.shape, tuned.inner_axes) != problem) continue;
    for (const Candidate& candidate : candidates) {
      KernelChoice kernel = candidate.kernel;
      if (kernel.family != tuned.kernel.family || !(kernel.tile == tuned.kernel.tile) ||
          !(kernel.cluster == tuned.kernel.cluster)) {
        continue;
      }
      if (tuning.pin.splits == 0)
        kernel.splits = smaller(tuned.kernel.splits, most_splits(shape, kind, kernel, tuning));
      if (kernel.splits > 1) kernel.tail = {};
      return kernel;
    }
  }
  return std::nullopt;
}

inline KernelChoice take_cheapest(std::vector<Candidate>& candidates) {
  const auto cheapest = std::min_element(candidates.begin(), candidates.end(),
                                         [](const Candidate& a, const Candidate& b) { return a.cycles < b.cycles; });
  cheapest->cycles = HUGE_VAL;
  return cheapest->kernel;
}

inline KernelChoice ask_referee(std::vector<Candidate> candidates, const Workload& workload) {
  std::vector<KernelChoice> ranked;
  std::vector<int> rows;
  while (ranked.size() < candidates.size()) {
    const KernelChoice& each = ranked.emplace_back(take_cheapest(candidates));
    rows.insert(rows.end(), {static_cast<int>(each.family), each.tile.rows, each.tile.columns, each.cluster.rows,
                             each.cluster.columns, each.splits});
  }
  const auto problem = identify(workload.unpadded, workload.inner_axes);
  return ranked.at(referee(problem.data(), rows.data(), static_cast<int>(ranked.size())));
}

inline KernelChoice choose_anew(const Workload& workload, const ProductKind& kind, const Gpu& gpu,
                                const Tuning& tuning) {
  std::vector<Candidate> candidates = list_candidates(workload, kind, gpu, tuning);
  keep_pinned(candidates, &KernelChoice::tile, tuning.pin.tile);
  keep_pinned(candidates, &KernelChoice::cluster, tuning.pin.cluster);
  if (referee != nullptr) return ask_referee(std::move(candidates), workload);
  const std::optional<KernelChoice> tuned = find_tuned(candidates, workload, kind, gpu, tuning);
  return tuned ? *tuned : take_cheapest(candidates);
}

// One tile for all the problems of a launch.
inline KernelChoice choose_for_list(Family family, const std::vector<GemmShape>& shapes, const ProductKind& kind,
                                    const Gpu& gpu, const Tuning& tuning) {
  std::vector<Candidate> candidates;
  for_each_kernel(family, {{}, family}, kind, gpu, [&](const KernelChoice& kernel) {
    double blocks = 0;
    double steps = 0;
    for (const GemmShape& shape : shapes) {
      const double own = count_tiles(shape, kind, kernel);
      blocks += own;
      steps += own * kind.count_steps(family, shape.k);
    }
    candidates.push_back(
        {kernel, estimate_computing({shapes[0]}, kind, kernel, blocks / gpu.multiprocessors, steps / blocks)});
  });
  keep_pinned(candidates, &KernelChoice::tile, tuning.pin.tile);
  return take_cheapest(candidates);
}

}  // namespace detail

// Weighing the candidates takes microseconds, so a thread remembers its latest choices for each op.
class ChoiceMemory {
 public:
  using Key =
      std::tuple<Workload::Key, int, bool, const Tuning*>;  // and the multiprocessors, and whether a family is forced

  template <typename Choose>
  KernelChoice recall(const Key& key, const Choose& choose) {
    for (const Entry& entry : entries_) {
      if (entry.key == key) return entry.kernel;
    }
    next_ = (next_ + 1) % entries_.size();
    entries_[next_] = {key, choose()};
    return entries_[next_].kernel;
  }

 private:
  struct Entry {
    Key key = {};
    KernelChoice kernel;
  };

  std::array<Entry, 16> entries_;
  size_t next_ = 0;
};

struct Chooser {
  ProductKind kind;
  Gpu gpu;
  const Tuning& tuning;
  ChoiceMemory* memory = nullptr;

  KernelChoice choose(const Workload& workload) const {
    const auto anew = [&] { return detail::choose_anew(workload, kind, gpu, tuning); };
    if (memory == nullptr || referee != nullptr) return anew();
    return memory->recall({workload.key(), gpu.multiprocessors, gpu.forced_family.has_value(), &tuning}, anew);
  }
};

}  // namespace opforge
