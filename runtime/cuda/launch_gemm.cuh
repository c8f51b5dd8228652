// Runs a product's plan on the GPU. An op's .cu file includes this and instantiates run_on_gpu for its epilogues.
#pragma once

#include "device.cuh"
#include "repack.cuh"
#include "simt_gemm.cuh"
#include "sm80_gemm.cuh"
#include "sm90_gemm.cuh"
#include "tensor_map.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// Also points the plan at the copy.
inline RepackJob make_repack_job(OperandPlan& operand, const Matrix& source, int rows, const GemmShape& shape,
                                 int element_bytes, char* workspace) {
  if (!operand.repacked) return {};
  operand.matrix.data = workspace + operand.workspace_offset;
  const int inner = operand.matrix.inner_stride == 0 ? 1 : shape.inner_batches;
  const int outer = operand.matrix.outer_stride == 0 ? 1 : shape.outer_batches;
  const int row_tiles = ceil_div(rows, kPanelLines);
  const int k_tiles = ceil_div(static_cast<int>(shape.k), kLineBytes / element_bytes);
  const bool along_k = source.column_stride <= source.row_stride || rows == 1;
  return {source,
          operand.matrix,
          rows,
          along_k,
          Divisor(along_k ? k_tiles : row_tiles),
          Divisor(along_k ? row_tiles : k_tiles),
          Divisor(inner),
          outer * inner * row_tiles * k_tiles};
}

template <typename T>
void launch_repack(const Launcher& launcher, GemmPlan& plan, const GemmProblem& problem, char* workspace) {
  const GemmShape& shape = problem.shape;
  const RepackJob a = make_repack_job(plan.a, problem.a, shape.m, shape, sizeof(T), workspace);
  const RepackJob b = make_repack_job(plan.b, problem.b, shape.n, shape, sizeof(T), workspace);
  if (a.blocks + b.blocks == 0) return;
  launcher.launch<repack<typename Packed<T, 1>::Bits>>({a.blocks + b.blocks, kRepackThreads},
                                                       RepackArguments{{a, b}, static_cast<int>(shape.k)});
}

template <typename Epilogue>
void launch_reduction(const Launcher& launcher, const GemmTask<Epilogue>& task) {
  const int blocks = ceil_div(static_cast<int>(task.shape.elements()), kReduceThreads);
  launcher.launch<reduce_splits<Epilogue>>(
      {blocks, kReduceThreads}, ReduceArguments<Epilogue>{task, Divisor(task.shape.n), Divisor(task.shape.m)});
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
  return task.partials == nullptr && shape.n % (16 / kBytes) == 0 &&
         has_aligned_rows(task.output.out, shape.m, shape.n, kBytes) &&
         (reads_in_pairs<In>(task.output.inputs[kPosition]) && ...);
}

template <typename Epilogue, int kTile = 0>
void launch_sm90(const Launcher& launcher, const GemmPlan& plan, const GemmTask<Epilogue>& task) {
  if constexpr (kTile + 1 < std::size(kSm90Tiles)) {
    if (plan.kernel.tile != kTile) return launch_sm90<Epilogue, kTile + 1>(launcher, plan, task);
  }
  using Tile = sm90::Layout<kSm90Tiles[kTile].rows, kSm90Tiles[kTile].columns>;
  using Inputs = typename Epilogue::Inputs;
  constexpr int kOperandBytes = sizeof(typename Epilogue::Product::A);
  const GemmShape& shape = task.shape;
  // Rows of a tile past a small M are not even loaded as zeros: their sums are never stored.
  const int a_rows = smaller(Tile::kRows, round_up(shape.m, 8));
  const int b_rows = Tile::kColumns / plan.kernel.cluster;
  sm90::Arguments<Epilogue> arguments = {sm90::describe_operand(plan.a, shape.m, a_rows, shape, kOperandBytes),
                                         sm90::describe_operand(plan.b, shape.n, b_rows, shape, kOperandBytes),
                                         {},
                                         task,
                                         plan.kernel.cluster,
                                         can_store_through_tma(Inputs{}, typename Inputs::Positions{}, task)};
  if (arguments.stores_through_tma) {
    constexpr int kResultBytes = sizeof(typename Epilogue::Result);
    const sm90::MapRequest request = {task.output.out, shape.m, shape.n, kResultBytes, kPatchRows, false};
    arguments.out = sm90::encode_map(request, shape);
  }
  launcher.launch<sm90::gemm<Epilogue, Tile>>({plan.blocks, Tile::kThreads, Tile::kSharedBytes, plan.kernel.cluster},
                                              arguments);
}

template <typename Epilogue, int kTile = 0>
void launch_sm80(const Launcher& launcher, const GemmPlan& plan, const GemmTask<Epilogue>& task) {
  if constexpr (kTile + 1 < std::size(kSm80Tiles)) {
    if (plan.kernel.tile != kTile) return launch_sm80<Epilogue, kTile + 1>(launcher, plan, task);
  }
  using Tile = sm80::Layout<kSm80Tiles[kTile].rows, kSm80Tiles[kTile].columns>;
  launcher.launch<sm80::gemm<Epilogue, Tile>>(
      {plan.blocks, Tile::kThreads, Tile::kSharedBytes},
      sm80::Arguments<Epilogue>{{plan.a.matrix, plan.a.transposed}, {plan.b.matrix, plan.b.transposed}, task});
}

template <typename Epilogue, int kTile = ProductKind::of<typename Epilogue::Product>().first_simt_tile>
void launch_simt(const Launcher& launcher, const GemmPlan& plan, const GemmTask<Epilogue>& task) {
  if constexpr (kTile + 1 < std::size(kSimtTiles)) {
    if (plan.kernel.tile != kTile) return launch_simt<Epilogue, kTile + 1>(launcher, plan, task);
  }
  using Tile = simt::Layout<kSimtTiles[kTile].rows, kSimtTiles[kTile].columns>;
  launcher.launch<simt::gemm<Epilogue, Tile>>({plan.blocks, Tile::kThreads},
                                              simt::Arguments<Epilogue>{plan.a.matrix, plan.b.matrix, task});
}

inline void warn_once_of_plain_sm90(GpuContext& context) {
  static std::atomic<bool> warned;
  if (warned.exchange(true)) return;
  context.warn(
      "this build has no sm_90a code, so a Hopper GPU runs the slower sm80 kernels; "
      "build with TORCH_CUDA_ARCH_LIST=9.0a");
}

}  // namespace detail

template <typename Epilogue>
void run_plan(const Epilogue& epilogue, const GemmProblem& problem, GemmPlan plan, const Launcher& launcher,
              char* workspace) {
  using Product = typename Epilogue::Product;
  GemmTask<Epilogue> task = {problem.shape, plan.schedule, {epilogue, problem}, nullptr};
  if (plan.schedule.splits() > 1) {
    task.partials = reinterpret_cast<typename Product::Accumulator*>(workspace + plan.partials_offset);
  }

  if constexpr (Product::kOnTensorCores) {
    detail::launch_repack<typename Product::A>(launcher, plan, problem, workspace);
    if (plan.kernel.family == Family::kSm90) detail::launch_sm90(launcher, plan, task);
    if (plan.kernel.family == Family::kSm80) detail::launch_sm80(launcher, plan, task);
  }
  if (plan.kernel.family == Family::kSimt) detail::launch_simt(launcher, plan, task);
  if (task.partials != nullptr) detail::launch_reduction(launcher, task);
}

template <typename Epilogue>
void run_on_gpu(const Epilogue& epilogue, const GemmProblem& problem, GpuContext& context) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  const Launcher launcher(context);
  Gpu gpu = launcher.device().gpu;
  gpu.forced_family = parse_family(std::getenv("OPFORGE_KERNELS"));
  if (kKind.on_tensor_cores && launcher.device().lacks_sm90a_build && !gpu.forced_family) {
    detail::warn_once_of_plain_sm90(context);
  }
  const GemmPlan plan = plan_gemm(problem, kKind, gpu, choose_kernel(problem, kKind, gpu));
  void* workspace = plan.workspace_bytes == 0 ? nullptr : context.workspace(plan.workspace_bytes);
  run_plan(epilogue, problem, plan, launcher, static_cast<char*>(workspace));
}

}  // namespace opforge
