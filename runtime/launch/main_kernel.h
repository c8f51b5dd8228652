// Launches the main kernel that a plan names, and the reduction after it. Products and convolutions differ only in
// the source of their first operand, which gives each family's form of it.
#pragma once

#include "../core/context.h"
#include "arguments.h"

#include <atomic>
#include <cstdlib>
#include <iterator>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

inline Gpu gpu_for(const ProductKind& kind, const Device& device, GpuContext& context) {
  static std::atomic<bool> warned;
  Gpu gpu = device.gpu;
  gpu.forced_family = parse_family(std::getenv(kFamilyVariable));
  if (kind.on_tensor_cores && device.lacks_sm90a_build && !gpu.forced_family && !warned.exchange(true)) {
    context.warn(
        "this build has no sm_90a code, so a Hopper GPU runs the slower sm80 kernels; "
        "build with TORCH_CUDA_ARCH_LIST=9.0a");
  }
  return gpu;
}

template <typename Epilogue>
Chooser chooser_for(const Device& device, GpuContext& context) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  static thread_local ChoiceMemory memory;
  return {kKind, gpu_for(kKind, device, context), context.tuning(), &memory};
}

inline char* take_workspace(size_t bytes, GpuContext& context) {
  return bytes == 0 ? nullptr : static_cast<char*>(context.workspace(bytes));
}

template <typename Epilogue>
GemmTask<Epilogue> make_task(const GemmShape& shape, const GemmPlan& plan, const GemmOutput<Epilogue>& output,
                             char* workspace) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  const Family family = plan.kernel.family;
  [[maybe_unused]] const auto* spans = reinterpret_cast<const GroupSpan*>(workspace + plan.spans_offset);
  if constexpr (kKind.ragged == Ragged::kRows) {
    const TileShape tile = result_tile_of(plan.kernel, kKind);
    auto* claims = reinterpret_cast<int*>(workspace + plan.claims_offset);
    return {shape, {shape, tile, kKind.count_steps(family, shape.k), spans, claims}, output};
  } else if constexpr (kKind.ragged == Ragged::kSum) {
    const bool has_lines_along_k = family != Family::kSimt && !(plan.a.transposed && plan.b.transposed);
    return {shape, {plan.schedule, kKind.step_elements(family), has_lines_along_k, spans}, output};
  } else {
    char* partials = plan.has_partials() ? workspace + plan.partials_offset : nullptr;
    return {shape, plan.schedule, output, reinterpret_cast<typename Epilogue::Product::Accumulator*>(partials)};
  }
}

template <typename Type>
struct Named {
  using Kernel = Type;
};

// Calls `visit(tile, Named<kernel>)` for the one that was chosen, of all that the op is built with.
template <typename Epilogue, size_t kNumber = 0, typename Visit>
void with_kernel(const KernelChoice& kernel, const Visit& visit) {
  constexpr Instance kInstance = kInstances[kNumber];
  if constexpr (ProductKind::of<typename Epilogue::Product>().is_built_with(kInstance)) {
    using Kernel = KernelOfInstance<Epilogue, kNumber>;
    if (kernel.family == kInstance.family && kInstance.computes(instruction_tile_of(kernel)))
      return visit(typename Kernel::Layout{}, Named<Kernel>{});
  }
  if constexpr (kNumber + 1 < std::size(kInstances)) with_kernel<Epilogue, kNumber + 1>(kernel, visit);
}

template <typename Epilogue>
void warn_of_unmet_pin(const KernelChoice& kernel, GpuContext& context) {
  static std::atomic<bool> warned;
  const TileShape pinned = context.tuning().pin.tile;
  if (pinned.rows == 0 || pinned == kernel.tile || warned.exchange(true)) return;
  context.warn(explain_unmet_pin(pinned, kernel).c_str());
}

template <typename Source, typename Epilogue, typename Launcher>
void launch_tiles(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  with_kernel<Epilogue>(plan.kernel, [&](auto tile, auto named) {
    using Kernel = typename decltype(named)::Kernel;
    Grid grid = {plan.blocks};
    if constexpr (kSame<Kernel, dot::Gemm<Epilogue>>) {
      grid.threads = plan.dot.warps * kWarpSize;
      launcher.launch(grid, Kernel{describe_in_place(plan, a, task), plan.dot.reads_words, plan.dot.prefetched_lines});
    } else if constexpr (kSame<Kernel, thin::Gemm<Epilogue>>) {
      grid.threads = plan.thin_warps * kWarpSize;
      launcher.launch(grid, Kernel{describe_in_place(plan, a, task)});
    } else {
      grid.cluster = plan.kernel.cluster.area();
      grid.starts_early = starts_early(task.shape, plan.kernel, plan.blocks, launcher.device().gpu);
      launcher.launch(grid, Kernel{describe_problem(tile, launcher.device(), plan, a, task)});
    }
  });
}

template <typename Source, typename Epilogue, typename Launcher>
void launch_main(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  warn_of_unmet_pin<Epilogue>(plan.kernel, launcher.context());
  launch_tiles(launcher, plan, a, task);
  if constexpr (kKind.is_uniform()) {
    if (!plan.kernel.tail.exists()) return;
    const GemmPlan tail = plan_tail(plan, task.shape, kKind, launcher.device().gpu);
    GemmTask<Epilogue> rest = task;
    rest.schedule = tail.schedule;
    launch_tiles(launcher, tail, a, rest);
  }
}

template <typename Epilogue, typename Launcher>
void launch_reduction(const Launcher& launcher, const GemmTask<Epilogue>& task, const MergedGroups& merged = {}) {
  if (task.partials == nullptr) return;
  using Kernel = ReduceSplits<Epilogue>;
  const auto elements = static_cast<int>(task.shape.elements());
  // Long runs leave fewer threads, which pays once they would not all be resident, or their stores would be scattered.
  const bool is_large =
      elements > (Kernel::kRunsDownRows ? 6 : 12) * kReduceThreads * launcher.device().gpu.multiprocessors;
  const GemmShape& shape = task.shape;
  const bool has_runs = Kernel::kRunsDownRows
                            ? shape.m % kPatchRows == 0 && shape.n % (2 * Kernel::kLongRun) == 0 &&
                                  merged.columns.value() % Kernel::kLongRun == 0
                            : task.output.results[0].column_stride == 1 && shape.n % Kernel::kLongRun == 0;
  const int run_length = is_large && has_runs ? Kernel::kLongRun : 1;
  launcher.launch({ceil_div(elements / run_length, kReduceThreads)},
                  Kernel{task, Divisor(task.shape.n), Divisor(task.shape.m), run_length, merged});
}

}  // namespace detail
}  // namespace opforge
