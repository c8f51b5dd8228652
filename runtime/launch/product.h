// Runs a product's plan on the GPU.
#pragma once

#include "main_kernel.h"
#include "repack.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

template <typename Epilogue, typename Launcher>
void launch_spans(const Launcher& launcher, const GemmProblem& problem, const GemmOutput<Epilogue>& output,
                  TileHeights heights, int moved_spans, char* spans, char* claims) {
  constexpr Ragged kRagged = Epilogue::Product::kRagged;
  constexpr bool kRaggedRows = kRagged == Ragged::kRows;
  const GemmShape& shape = problem.shape;
  SpanArguments arguments = {problem.offsets,
                             shape.inner_batches,
                             kRaggedRows ? shape.m : static_cast<int>(shape.k),
                             reinterpret_cast<GroupSpan*>(spans),
                             spans == nullptr ? 0 : count_spans(kRagged, shape, heights.most),
                             heights,
                             moved_spans,
                             kRaggedRows ? reinterpret_cast<int*>(claims) : nullptr};
  arguments.columns = shape.n;
  for_each_result<Epilogue>([&](auto nth) {
    arguments.result_bytes[arguments.result_count] = sizeof(ResultAt<Epilogue, decltype(nth)::kIndex>);
    arguments.results[arguments.result_count++] = output.results[decltype(nth)::kIndex];
  });
  // Each block keeps one of the main kernel's from starting, so there are only enough to clear the rows in good time.
  constexpr int kClearedByBlock = 1 << 17;
  const int rows_each = std::clamp(kClearedByBlock / larger(shape.n, 1), kSpanWarps, 128);
  const int blocks = smaller(ceil_div(shape.m, rows_each), launcher.device().gpu.multiprocessors);
  launcher.launch({kRaggedRows ? blocks : 1}, FindSpans<kRaggedRows>{arguments});
}

// A tile starts on 16 bytes of each result, and its B is whole groups of eight lines.
template <typename Epilogue>
int aligned_columns() {
  int columns = 8;
  for_each_result<Epilogue>(
      [&](auto nth) { columns = larger<int>(columns, 16 / sizeof(ResultAt<Epilogue, decltype(nth)::kIndex>)); });
  return columns;
}

// A flipped tile stores dense rows, and reads no full-sized input.
template <typename Epilogue, typename... In>
bool may_flip(InputList<In...> /*inputs*/, const GemmOutput<Epilogue>& output) {
  [[maybe_unused]] const Matrix* input = output.inputs;
  return sm90::kCanFlip<Epilogue> && output.results[0].column_stride == 1 &&
         !(... || (input++->data != nullptr && kIsPerElement<In>));
}

// The first operand, as each family's kernel takes it.
struct MatrixSource {
  const OperandPlan& plan;
  const GemmShape& shape;
  int element_bytes;

  // Rows of a tile past a small M are not even loaded as zeros: their sums are never stored.
  sm90::Operand for_sm90(const Device& device, const KernelChoice& kernel) const {
    const int sharers = kernel.cluster.columns;
    const int loaded = smaller(kernel.tile.rows, round_up(shape.m, 8 * sharers));
    return sm90::describe_operand(device, plan, shape.m, {loaded, sharers}, shape, element_bytes);
  }
  GemmShape shape_of_b() const { return shape; }
  sm80::Operand for_sm80() const { return {plan.matrix, plan.transposed}; }
  Matrix for_simt() const { return plan.matrix; }
};

struct GatheredSource {
  GatheredMatrix matrix;
  const GemmShape& shape;

  GatheredOperand for_sm90(const Device& /*device*/, const KernelChoice& /*kernel*/) const { return {matrix}; }
  GemmShape shape_of_b() const { return shape; }
  GatheredOperand for_sm80() const { return {matrix}; }
  GatheredMatrix for_simt() const { return matrix; }
};

template <typename Product>
auto source_of(const GemmPlan& plan, const GemmProblem& problem) {
  if constexpr (Product::kGathers) {
    GatheredSource source = {problem.gathered, problem.shape};
    source.matrix.table = plan.a.matrix;
    return source;
  } else {
    return MatrixSource{plan.a, problem.shape, sizeof(typename Product::A)};
  }
}

}  // namespace detail

template <typename Launcher, typename Epilogue>
void launch(const Launcher& launcher, const Epilogue& epilogue, const GemmProblem& problem) {
  using Product = typename Epilogue::Product;
  constexpr ProductKind kKind = ProductKind::of<Product>();
  const GemmOutput<Epilogue> output(epilogue, problem);
  if (problem.shape.batches() == 0) {  // no groups
    if constexpr (kKind.ragged == Ragged::kRows)
      detail::launch_spans(launcher, problem, output, {1, 1}, 0, nullptr, nullptr);
    return;
  }
  const ResultTraits results = {detail::may_flip(typename Epilogue::Inputs{}, output),
                                sizeof(ResultAt<Epilogue, 0>) >= 4, detail::aligned_columns<Epilogue>()};
  GemmPlan plan = plan_product(problem, detail::chooser_for<Epilogue>(launcher.device(), launcher.context()), results);
  char* workspace = detail::take_workspace(plan.workspace_bytes, launcher.context());

  detail::launch_repack<Product>(launcher, plan, problem, workspace);
  if constexpr (kKind.ragged != Ragged::kNone) {
    const int rows = result_tile_of(plan.kernel, kKind).rows;
    detail::launch_spans(launcher, problem, output, {rows, plan.kernel.is_flipped ? kFineWidthStep : rows},
                         count_moved_spans(problem.shape, kKind, plan.kernel, plan.blocks),
                         workspace + plan.spans_offset, workspace + plan.claims_offset);
  }
  const GemmTask<Epilogue> task = detail::make_task(problem.shape, plan, output, workspace);
  detail::launch_main(launcher, plan, detail::source_of<Product>(plan, problem), task);
  if constexpr (kKind.is_uniform()) detail::launch_reduction(launcher, task);
}

}  // namespace opforge
