// Runs a product's plan on the GPU.
#pragma once

#include "../kernels/preparation.h"
#include "main_kernel.h"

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

template <typename T, typename Launcher>
void launch_repack(const Launcher& launcher, GemmPlan& plan, const GemmProblem& problem, char* workspace) {
  const GemmShape& shape = problem.shape;
  const RepackJob a = make_repack_job(plan.a, problem.a, shape.m, shape, sizeof(T), workspace);
  const RepackJob b = make_repack_job(plan.b, problem.b, shape.n, shape, sizeof(T), workspace);
  if (a.blocks + b.blocks == 0) return;
  launcher.launch({a.blocks + b.blocks}, Repack<Unsigned<sizeof(T)>>{{a, b}, static_cast<int>(shape.k)});
}

// The first operand, as each family's kernel takes it.
struct MatrixSource {
  const OperandPlan& plan;
  const GemmShape& shape;
  int element_bytes;

  // Rows of a tile past a small M are not even loaded as zeros: their sums are never stored.
  sm90::Operand for_sm90(const Device& device, int tile_rows) const {
    return sm90::describe_operand(device, plan, shape.m, smaller(tile_rows, round_up(shape.m, 8)), shape,
                                  element_bytes);
  }
  GemmShape shape_of_b() const { return shape; }
  sm80::Operand for_sm80() const { return {plan.matrix, plan.transposed}; }
  Matrix for_simt() const { return plan.matrix; }
};

}  // namespace detail

template <typename Launcher, typename Epilogue>
void launch(const Launcher& launcher, const Epilogue& epilogue, const GemmProblem& problem) {
  using Product = typename Epilogue::Product;
  constexpr ProductKind kKind = ProductKind::of<Product>();
  const Gpu gpu = detail::gpu_for(kKind, launcher.device(), launcher.context());
  GemmPlan plan = plan_gemm(problem, kKind, gpu, choose_kernel(problem, kKind, gpu));
  char* workspace = detail::take_workspace(plan, launcher.context());

  if constexpr (Product::kOnTensorCores) detail::launch_repack<typename Product::A>(launcher, plan, problem, workspace);
  const GemmTask<Epilogue> task = detail::make_task<Epilogue>(problem.shape, plan, {epilogue, problem}, workspace);
  detail::launch_main(launcher, plan, detail::MatrixSource{plan.a, problem.shape, kKind.operand_bytes}, task);
  detail::launch_reduction(launcher, task);
}

}  // namespace opforge
