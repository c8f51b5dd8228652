// Decides how a product runs on a GPU: which kernel, which operands are repacked, and what workspace it needs.
#pragma once

#include "choosing.h"
#include "group_schedule.h"

#include <cstddef>

namespace opforge OPFORGE_HIDDEN {

struct OperandPlan {
  Matrix matrix;  // as the main kernel reads it; when repacked, its data is at `workspace_offset`
  bool transposed = false;
  bool repacked = false;
  size_t workspace_offset = 0;
};

// The launches, in order: a repack if any operand needs one, the groups' spans, the main kernel, and then its tail
// or the reduction of a split K.
struct GemmPlan {
  KernelChoice kernel;
  TileSchedule schedule;
  int blocks = 0;
  bool follows_sibling = false;  // the kernel before computes another part of this result, and changes no operand
  int merged_groups = 1;         // of a filter's gradient, in each that is multiplied; the reduction parts them again
  dot::Layout dot;
  int thin_warps = 0;
  OperandPlan a;
  OperandPlan b;
  OperandPlan second_b;
  size_t spans_offset = 0;
  size_t claims_offset = 0;
  size_t partials_offset = 0;
  size_t workspace_bytes = 0;

  bool has_partials() const { return merged_groups > 1 || schedule.splits() > 1; }
};

// As it lies in memory.
inline int64_t rows_of_a(const GemmProblem& problem, const ProductKind& kind) {
  return kind.gathers ? problem.gathered.table_rows : problem.shape.m;
}

// TMA takes strides that are multiples of 16 bytes, and less than 2**40 bytes.
constexpr bool is_aligned_stride(int64_t stride, int element_bytes) {
  constexpr int64_t kStrideLimit = int64_t{1} << 36;
  return stride * element_bytes % 16 == 0 && stride < kStrideLimit;
}

// Whether TMA and cp.async can address the matrix: dense lines that start on 16-byte boundaries.
inline bool has_aligned_rows(const Matrix& matrix, int64_t rows, int64_t columns, int element_bytes) {
  const auto aligned = [&](int64_t stride) { return is_aligned_stride(stride, element_bytes); };
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && (columns == 1 || matrix.column_stride == 1) &&
         (rows == 1 || (matrix.row_stride >= columns && aligned(matrix.row_stride))) && aligned(matrix.outer_stride) &&
         aligned(matrix.inner_stride);
}

inline Matrix transpose(const Matrix& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride, matrix.outer_stride, matrix.inner_stride};
}

namespace detail {

inline OperandPlan examine_operand(const Matrix& matrix, int rows, int64_t k, int element_bytes, bool may_transpose) {
  if (has_aligned_rows(matrix, rows, k, element_bytes)) return {matrix};
  const bool transposed = may_transpose && has_aligned_rows(transpose(matrix), k, rows, element_bytes);
  return {matrix, transposed, !transposed};
}

inline size_t reserve(size_t& workspace_bytes, int64_t bytes) {
  const size_t offset = workspace_bytes;
  workspace_bytes += round_up<int64_t>(bytes, 256);
  return offset;
}

// Padding short rows to whole lines would add too much to them.
inline int64_t repacked_pitch(int64_t k, int element_bytes) {
  const int64_t row_bytes = k * element_bytes;
  return round_up<int64_t>(row_bytes, row_bytes > 4 * int64_t{kLineBytes} ? kLineBytes : 16) / element_bytes;
}

inline void reserve_repacked(OperandPlan& operand, int rows, const GemmShape& shape, int element_bytes,
                             size_t& workspace_bytes) {
  if (!operand.repacked) return;
  const int64_t pitch = repacked_pitch(shape.k, element_bytes);
  const int64_t inner_copies = shape.inner_batches_of(operand.matrix);
  const int64_t outer_copies = shape.outer_batches_of(operand.matrix);
  const int64_t slab = pitch * rows;
  operand.matrix = {nullptr, pitch, 1, outer_copies == 1 ? 0 : slab * inner_copies, inner_copies == 1 ? 0 : slab};
  operand.workspace_offset = reserve(workspace_bytes, slab * inner_copies * outer_copies * element_bytes);
}

// Transposing an operand anew for each tile is less work than a copy, unless it meets many of the other's rows.
inline bool pays_to_transpose_in_stage(const Matrix& matrix, int64_t other_rows, const GemmShape& shape) {
  constexpr int kMostRowsMet = 1024;
  const int sharers = shape.batches() / (shape.inner_batches_of(matrix) * shape.outer_batches_of(matrix));
  return other_rows * sharers <= kMostRowsMet;
}

inline void examine_operands(GemmPlan& plan, const GemmProblem& problem, const ProductKind& kind, Family family) {
  const GemmShape& shape = problem.shape;
  const auto examine = [&](const Matrix& matrix, int64_t rows, int64_t other_rows) {
    const bool may_transpose = kind.transposes_in_stage(family) ? pays_to_transpose_in_stage(matrix, other_rows, shape)
                                                                : kind.reads_transposed();
    return examine_operand(matrix, static_cast<int>(rows), shape.k, kind.operand_bytes, may_transpose);
  };
  const auto copy_if_transposed = [](OperandPlan& operand) {
    if (operand.transposed) operand = {operand.matrix, false, true};
  };
  plan.a = examine(problem.a, rows_of_a(problem, kind), int64_t{shape.n} * kind.products);
  plan.b = examine(problem.b, shape.n, shape.m);
  if (!kind.may_transpose_a()) copy_if_transposed(plan.a);
  if (kind.gathers && problem.a.row_stride * kind.operand_bytes > UINT32_MAX) plan.a.repacked = true;
  if (kind.products == 1) return;

  // One instruction reads both, so they must lie the same way.
  plan.second_b = examine(problem.second_b, shape.n, shape.m);
  if (plan.b.transposed == plan.second_b.transposed) return;
  copy_if_transposed(plan.b);
  copy_if_transposed(plan.second_b);
}

inline int64_t count_repacked_rows(const GemmPlan& plan, const GemmProblem& problem, const ProductKind& kind) {
  const GemmShape& shape = problem.shape;
  const auto of = [&](const OperandPlan& operand, int64_t rows) {
    return operand.repacked ? rows * shape.inner_batches_of(operand.matrix) * shape.outer_batches_of(operand.matrix)
                            : 0;
  };
  return of(plan.a, rows_of_a(problem, kind)) + of(plan.b, shape.n) + of(plan.second_b, shape.n);
}

inline int line_alignment(const OperandPlan& operand, int64_t k, int element_bytes) {
  const int64_t own_pitch = operand.transposed ? operand.matrix.column_stride : operand.matrix.row_stride;
  const int64_t capped = (operand.repacked ? repacked_pitch(k, element_bytes) : own_pitch) * element_bytes | kLineBytes;
  return static_cast<int>(capped & -capped);
}

inline dot::Spacing examine_spacing(const GemmProblem& problem, const ProductKind& kind) {
  const auto of = [&](const Matrix& matrix) {
    return dot::examine_spacing(matrix, problem.shape.k, kind.operand_bytes);
  };
  return std::max({of(problem.a), of(problem.b), of(kind.products == 2 ? problem.second_b : problem.b)});
}

// The stride of an axis of one element means nothing. A pair is read along K if either lies so.
inline InnerAxes find_inner_axes(const GemmProblem& problem, const ProductKind& kind) {
  const GemmShape& shape = problem.shape;
  const auto runs_along_k = [&](const Matrix& matrix, int64_t rows) {
    return rows == 1 || shape.k == 1 || matrix.column_stride <= larger<int64_t>(matrix.row_stride, 1);
  };
  const bool b_does =
      runs_along_k(problem.b, shape.n) || (kind.products == 2 && runs_along_k(problem.second_b, shape.n));
  return {runs_along_k(problem.a, rows_of_a(problem, kind)) ? 'k' : 'm', b_does ? 'k' : 'n'};
}

}  // namespace detail

// TMA takes no empty axis, and 32-bit coordinates.
inline Family family_for(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu) {
  const Family family = kind.best_within(usable_family(gpu));
  const auto fits = [](int64_t size) { return size > 0 && size <= kMostCoordinate; };
  return fits(problem.shape.k) && fits(rows_of_a(problem, kind)) ? family : Family::kSimt;
}

inline Workload workload_of(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu) {
  Workload workload = {problem.shape, family_for(problem, kind, gpu)};
  workload.spacing = detail::examine_spacing(problem, kind);
  workload.inner_axes = detail::find_inner_axes(problem, kind);
  if (workload.family == Family::kSimt) return workload;
  GemmPlan trial;
  detail::examine_operands(trial, problem, kind, workload.family);
  workload.repacked_rows = detail::count_repacked_rows(trial, problem, kind);
  workload.transposes_a = trial.a.transposed;
  workload.transposes_b = trial.b.transposed;
  workload.a_alignment = detail::line_alignment(trial.a, problem.shape.k, kind.operand_bytes);
  workload.b_alignment = detail::line_alignment(trial.b, problem.shape.k, kind.operand_bytes);
  return workload;
}

// With one row of tiles, memory sets the pace, and it is fastest when all multiprocessors read as much. So Hopper's
// tiles may be narrower than their instructions, whose last columns are then sums of nothing that is stored.
// Transposed operands allow only some widths.
inline KernelChoice spread_columns(KernelChoice kernel, const Workload& workload, const ProductKind& kind,
                                   const Gpu& gpu, int column_step) {
  const GemmShape& shape = workload.shape;
  if (kernel.family != Family::kSm90 || kernel.is_flipped || !kind.is_plain() || kind.products > 1 ||
      workload.transposes_a || workload.transposes_b || shape.m > smaller(kernel.tile.rows, 2 * kGroupRows) ||
      kernel.cluster.area() > 1 || kernel.tail.exists()) {
    return kernel;
  }
  const int across = gpu.multiprocessors / smaller(shape.batches() * kernel.splits, gpu.multiprocessors);
  const int columns = round_up(ceil_div(shape.n, across), column_step);
  const bool fills_half = 2 * ceil_div(shape.n, kernel.tile.columns) > across;
  if (fills_half && columns < kernel.tile.columns) kernel.tile.columns = columns;
  return kernel;
}

inline int count_blocks(int tiles, const Gpu& gpu, const KernelChoice& kernel) {
  const bool persistent = kernel.family == Family::kSm90;
  return persistent ? smaller(tiles, gpu.multiprocessors / kernel.cluster.area()) * kernel.cluster.area() : tiles;
}

inline GemmPlan schedule_kernel(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu,
                                const KernelChoice& kernel) {
  const TileShape tile = result_tile_of(kernel, kind);
  const int steps = kind.count_steps(kernel.family, shape.k);
  GemmPlan plan;
  plan.kernel = kernel;
  if (kind.ragged != Ragged::kRows)
    plan.schedule = TileSchedule(kernel.tail.body_of(shape), tile, order_for(shape, kernel), steps, kernel.splits);
  const int tiles =
      kind.ragged == Ragged::kRows ? RaggedRowSchedule(shape, tile, steps, nullptr).count() : plan.schedule.count();
  plan.blocks = count_blocks(tiles, gpu, kernel);
  return plan;
}

// The same operands, for the launch that follows.
inline GemmPlan plan_tail(GemmPlan plan, const GemmShape& shape, const ProductKind& kind, const Gpu& gpu) {
  const Tail tail = plan.kernel.tail;
  plan.kernel = {plan.kernel.family, tail.tile};
  plan.schedule = TileSchedule(tail.cut_from(shape), result_tile_of(plan.kernel, kind),
                               order_for(tail.cut_from(shape), plan.kernel),
                               kind.count_steps(plan.kernel.family, shape.k), 1, tail.first_row, tail.first_column);
  plan.blocks = count_blocks(plan.schedule.count(), gpu, plan.kernel);
  plan.follows_sibling = true;
  return plan;
}

inline void reserve_partials(GemmPlan& plan, const GemmShape& shape, const ProductKind& kind) {
  plan.partials_offset = plan.workspace_bytes;
  if (plan.has_partials())
    plan.workspace_bytes += shape.elements() * kind.products * plan.schedule.splits() * kind.accumulator_bytes;
}

inline GemmPlan plan_gemm(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu,
                          const KernelChoice& kernel) {
  const GemmShape& shape = problem.shape;
  GemmPlan plan = schedule_kernel(shape, kind, gpu, kernel);
  plan.a = {problem.a};
  plan.b = {problem.b};
  plan.second_b = {problem.second_b};
  if (kernel.tile == kDotTile) {
    plan.dot = detail::lay_out_dot(shape, detail::examine_spacing(problem, kind), kind, gpu, kernel);
  } else if (kernel.tile == kThinTile) {
    plan.thin_warps = detail::count_thin_warps(shape, kind, gpu, kernel);
  } else if (kernel.family != Family::kSimt) {
    detail::examine_operands(plan, problem, kind, kernel.family);
    const auto a_rows = static_cast<int>(rows_of_a(problem, kind));
    detail::reserve_repacked(plan.a, a_rows, shape, kind.operand_bytes, plan.workspace_bytes);
    detail::reserve_repacked(plan.b, shape.n, shape, kind.operand_bytes, plan.workspace_bytes);
    detail::reserve_repacked(plan.second_b, shape.n, shape, kind.operand_bytes, plan.workspace_bytes);
  }
  if (kind.ragged != Ragged::kNone) {
    const int64_t spans = count_spans(kind.ragged, shape, result_tile_of(kernel, kind).rows);
    plan.spans_offset = detail::reserve(plan.workspace_bytes, spans * int64_t{sizeof(GroupSpan)});
  }
  if (kind.ragged == Ragged::kRows) plan.claims_offset = detail::reserve(plan.workspace_bytes, sizeof(int));
  reserve_partials(plan, shape, kind);
  return plan;
}

// What only the epilogue's types tell.
struct ResultTraits {
  bool may_flip = false;
  bool are_wide = false;
  int column_step = 8;  // at which a tile may start
};

inline GemmPlan plan_product(const GemmProblem& problem, const Chooser& chooser, const ResultTraits& results) {
  Workload workload = workload_of(problem, chooser.kind, chooser.gpu);
  workload.may_flip = results.may_flip;
  workload.has_wide_results = results.are_wide;
  KernelChoice kernel = chooser.choose(workload);
  if (chooser.tuning.pin.tile.rows == 0)
    kernel = spread_columns(kernel, workload, chooser.kind, chooser.gpu, results.column_step);
  return plan_gemm(problem, chooser.kind, chooser.gpu, kernel);
}

}  // namespace opforge
