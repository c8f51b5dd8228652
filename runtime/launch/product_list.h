// Runs a list of independent products on the GPU, as many to a launch as its parameter holds.
#pragma once

#include "product.h"

#include <algorithm>
#include <memory>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

struct ListItem {
  size_t number;
  GemmPlan plan;
  size_t workspace_offset;
};

// Long sums come first, so that the short ones fill the last wave.
inline std::vector<ListItem> plan_list(const std::vector<GemmProblem>& problems, const Chooser& chooser, Family family,
                                       size_t& workspace_bytes) {
  const ProductKind& kind = chooser.kind;
  const Gpu& gpu = chooser.gpu;
  std::vector<size_t> numbers;
  std::vector<GemmShape> shapes;
  for (size_t i = 0; i < problems.size(); ++i) {
    if (family_for(problems[i], kind, gpu) != family) continue;
    numbers.push_back(i);
    shapes.push_back(problems[i].shape);
  }
  if (numbers.empty()) return {};
  std::stable_sort(numbers.begin(), numbers.end(),
                   [&](size_t a, size_t b) { return problems[a].shape.k > problems[b].shape.k; });
  const KernelChoice kernel = choose_for_list(family, shapes, kind, gpu, chooser.tuning);
  std::vector<ListItem> items;
  for (const size_t number : numbers) {
    const GemmPlan plan = plan_gemm(problems[number], kind, gpu, kernel);
    items.push_back({number, plan, reserve(workspace_bytes, static_cast<int64_t>(plan.workspace_bytes))});
  }
  return items;
}

}  // namespace detail

template <typename Launcher, typename Epilogue>
void launch(const Launcher& launcher, const std::vector<Epilogue>& epilogues,
            const std::vector<GemmProblem>& problems) {
  static_assert(CUDA_VERSION >= 12010 || sizeof(Epilogue) == 0, "an op that takes lists needs CUDA 12.1 or later");
  using Product = typename Epilogue::Product;
  const Chooser chooser = detail::chooser_for<Epilogue>(launcher.device(), launcher.context());
  size_t workspace_bytes = 0;
  std::vector<std::vector<detail::ListItem>> families;
  for (const Family family : {Family::kSm90, Family::kSm80, Family::kSimt})
    families.push_back(detail::plan_list(problems, chooser, family, workspace_bytes));
  char* workspace = detail::take_workspace(workspace_bytes, launcher.context());

  for (std::vector<detail::ListItem>& items : families) {
    if (items.empty()) continue;
    const KernelChoice choice = items[0].plan.kernel;
    const GemmShape& longest = problems[items[0].number].shape;
    detail::warn_of_unmet_pin<Epilogue>(choice, launcher.context());
    detail::with_kernel<Epilogue>(choice, [&](auto tile, auto named) {
      using Kernel = typename decltype(named)::Kernel;
      const auto kernel = std::make_unique<Kernel>();
      int tiles = 0;
      for (detail::ListItem& item : items) {
        const GemmProblem& problem = problems[item.number];
        detail::launch_repack<Product>(launcher, item.plan, problem, workspace + item.workspace_offset);
        const GemmTask<Epilogue> task =
            detail::make_task<Epilogue>(problem.shape, item.plan, {epilogues[item.number], problem}, nullptr);
        kernel->items[kernel->count] = detail::describe_problem(tile, launcher.device(), item.plan,
                                                                detail::source_of<Product>(item.plan, problem), task);
        kernel->ends[kernel->count++] = tiles += task.schedule.count();
        if (kernel->count < Kernel::kRoom && tiles < (1 << 29) && &item != &items.back()) continue;
        Grid grid = {count_blocks(tiles, chooser.gpu, choice)};
        grid.starts_early = starts_early(longest, choice, grid.blocks, chooser.gpu);
        launcher.launch(grid, *kernel);
        kernel->count = tiles = 0;
      }
    });
  }
}

}  // namespace opforge
