// Launches the main kernel that a plan names, and the reduction after it. Products and convolutions differ only in
// the source of their first operand, which gives each family's form of it.
#pragma once

#include "../core/context.h"
#include "tensor_map.h"

#include <atomic>
#include <cstdlib>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

inline Gpu gpu_for(const ProductKind& kind, const Device& device, GpuContext& context) {
  static std::atomic<bool> warned;
  Gpu gpu = device.gpu;
  gpu.forced_family = parse_family(std::getenv("OPFORGE_KERNELS"));
  if (kind.on_tensor_cores && device.lacks_sm90a_build && !gpu.forced_family && !warned.exchange(true)) {
    context.warn(
        "this build has no sm_90a code, so a Hopper GPU runs the slower sm80 kernels; "
        "build with TORCH_CUDA_ARCH_LIST=9.0a");
  }
  return gpu;
}

inline char* take_workspace(const GemmPlan& plan, GpuContext& context) {
  return plan.workspace_bytes == 0 ? nullptr : static_cast<char*>(context.workspace(plan.workspace_bytes));
}

template <typename Epilogue>
GemmTask<Epilogue> make_task(const GemmShape& shape, const GemmPlan& plan, const GemmOutput<Epilogue>& output,
                             char* workspace) {
  char* partials = plan.schedule.splits() > 1 ? workspace + plan.partials_offset : nullptr;
  return {shape, plan.schedule, output, reinterpret_cast<typename Epilogue::Product::Accumulator*>(partials)};
}

template <typename In>
bool reads_in_pairs(const Matrix& input) {
  return !In::kByColumn || input.data == nullptr ||
         (input.column_stride == 1 && (input.row_stride | input.inner_stride | input.outer_stride) % 2 == 0 &&
          reinterpret_cast<uintptr_t>(input.data) % (2 * sizeof(typename In::Element)) == 0);
}

template <typename Epilogue, typename... In, int... kPosition>
bool can_store_through_tma(InputList<In...>, Indices<kPosition...>, const GemmTask<Epilogue>& task) {
  constexpr int kBytes = sizeof(typename Epilogue::Result);
  const GemmShape& shape = task.shape;
  bool has_row_strides = true;
  if constexpr (Epilogue::Product::kReadsPatches) has_row_strides = task.output.map.is_linear;
  return has_row_strides && task.partials == nullptr && shape.n % (16 / kBytes) == 0 &&
         has_aligned_rows(task.output.out, shape.m, shape.n, kBytes) &&
         (reads_in_pairs<In>(task.output.inputs[kPosition]) && ...);
}

template <typename Tile, typename Source, typename Epilogue, typename Launcher>
void launch_sm90(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  using Inputs = typename Epilogue::Inputs;
  constexpr int kOperandBytes = sizeof(typename Epilogue::Product::A);
  const GemmShape& shape = task.shape;
  static_assert(Tile::kStages >= kMostKeptSteps);
  const int b_rows = Tile::kColumns / plan.kernel.cluster;
  const int steps = plan.schedule[0].steps;
  const bool keeps_b = plan.kernel.cluster == 1 && can_keep_b(shape, plan.kernel, steps);
  sm90::Arguments<Epilogue> arguments = {
      a.for_sm90(launcher.device(), Tile::kRows),
      sm90::describe_operand(launcher.device(), plan.b, shape.n, b_rows, a.shape_of_b(), kOperandBytes),
      {},
      task,
      plan.kernel.cluster,
      keeps_b ? Tile::kStages / steps * steps : Tile::kStages,
      keeps_b,
      can_store_through_tma(Inputs{}, typename Inputs::Positions{}, task)};
  if (arguments.stores_through_tma) {
    constexpr int kBytes = sizeof(typename Epilogue::Result);
    const sm90::MapRequest request = {task.output.out,
                                      shape.m,
                                      shape.n,
                                      kBytes,
                                      kPatchRows,
                                      false,
                                      store_box_columns(Tile::kColumns, kBytes) * kBytes};
    arguments.out = sm90::encode_map(launcher.device(), request, shape);
  }
  launcher.launch({plan.blocks, 1, plan.kernel.cluster}, sm90::Gemm<Epilogue, Tile>{arguments});
}

template <Family kFamily, int kTile, typename Source, typename Epilogue, typename Launcher>
void launch_if_chosen(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  constexpr TileShape kShape = tile_of({kFamily, kTile});
  if constexpr (ProductKind::of<typename Epilogue::Product>().is_built_with(kFamily, kTile)) {
    if (plan.kernel.family != kFamily || plan.kernel.tile != kTile) return;
    if constexpr (kFamily == Family::kSm90) {
      launch_sm90<sm90::Layout<kShape.rows, kShape.columns>>(launcher, plan, a, task);
    } else if constexpr (kFamily == Family::kSm80) {
      using Tile = sm80::Layout<kShape.rows, kShape.columns>;
      const sm80::Arguments<Epilogue> arguments = {a.for_sm80(), {plan.b.matrix, plan.b.transposed}, task};
      launcher.launch({plan.blocks}, sm80::Gemm<Epilogue, Tile>{arguments});
    } else {
      using Tile = simt::Layout<kShape.rows, kShape.columns>;
      const simt::Arguments<Epilogue> arguments = {a.for_simt(), plan.b.matrix, task};
      launcher.launch({plan.blocks}, simt::Gemm<Epilogue, Tile>{arguments});
    }
  }
}

template <Family kFamily, int kTile = 0, typename Source, typename Epilogue, typename Launcher>
void launch_family(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  launch_if_chosen<kFamily, kTile>(launcher, plan, a, task);
  if constexpr (kTile + 1 < count_tile_shapes(kFamily)) launch_family<kFamily, kTile + 1>(launcher, plan, a, task);
}

template <typename Source, typename Epilogue, typename Launcher>
void launch_main(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  launch_family<Family::kSm90>(launcher, plan, a, task);
  launch_family<Family::kSm80>(launcher, plan, a, task);
  launch_family<Family::kSimt>(launcher, plan, a, task);
}

template <typename Epilogue, typename Launcher>
void launch_reduction(const Launcher& launcher, const GemmTask<Epilogue>& task) {
  if (task.partials == nullptr) return;
  const int blocks = ceil_div(static_cast<int>(task.shape.elements()), kReduceThreads);
  launcher.launch({blocks}, ReduceSplits<Epilogue>{task, Divisor(task.shape.n), Divisor(task.shape.m)});
}

}  // namespace detail
}  // namespace opforge
