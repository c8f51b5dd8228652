// Launches the copy of the operands that a product's main kernel cannot read where they lie.
#pragma once

#include "../kernels/preparation.h"
#include "device.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// Chunks around a row's ends then lie within its neighbours.
inline bool has_long_dense_rows(const Matrix& source, int element_bytes) {
  return source.column_stride == 1 && source.row_stride * element_bytes >= 32;
}

inline bool has_aligned_quads(const Matrix& source, int rows, int element_bytes) {
  const int64_t lengths = rows | source.column_stride | source.inner_stride | source.outer_stride;
  return source.row_stride == 1 && lengths % kQuadRows == 0 &&
         reinterpret_cast<uintptr_t>(source.data) % (kQuadRows * size_t{1} * element_bytes) == 0;
}

inline RepackJob make_repack_job(const Matrix& source, const Matrix& destination, int rows, const GemmShape& shape,
                                 int element_bytes, const Gpu& gpu) {
  const bool along_k = source.column_stride <= source.row_stride || rows == 1;
  const int chunks = ceil_div(static_cast<int>(shape.k), 16 / element_bytes);
  // DRAM is fastest when a warp reads one row, but short rows would then leave too many threads idle.
  const int width = along_k ? std::clamp(chunks / 4, smaller(chunks, kLineChunks), kWarpSize) : kLineChunks;
  int width_shift = 0;
  while (1 << width_shift < width) ++width_shift;
  const int k_tiles = ceil_div(chunks, 1 << width_shift);
  const int inner = shape.inner_batches_of(destination);
  const int64_t blocks_across = int64_t{k_tiles} * inner * shape.outer_batches_of(destination);

  // Several rows to a thread keep memory busier, once there are blocks enough for the chip.
  const int band = kRepackThreads >> width_shift;
  const bool is_dense =
      along_k ? has_long_dense_rows(source, element_bytes) : has_aligned_quads(source, rows, element_bytes);
  const int most_rows = along_k ? kDenseRows : kQuadRows;
  const bool is_large = rows / (band * most_rows) * blocks_across >= gpu.multiprocessors;
  const int thread_rows = is_dense && is_large ? most_rows : 1;
  const int row_tiles = ceil_div(rows, band * thread_rows);
  return {source,
          destination,
          rows,
          along_k,
          width_shift,
          thread_rows,
          Divisor(along_k ? k_tiles : row_tiles),
          Divisor(along_k ? row_tiles : k_tiles),
          Divisor(inner),
          static_cast<int>(row_tiles * blocks_across)};
}

// Also points the plan at the copies.
template <typename Product, typename Launcher>
void launch_repack(const Launcher& launcher, GemmPlan& plan, const GemmProblem& problem, char* workspace) {
  if constexpr (Product::kOnTensorCores) {
    if (!plan.a.repacked && !plan.b.repacked && !plan.second_b.repacked) return;
    constexpr int kBytes = sizeof(typename Product::A);
    const GemmShape& shape = problem.shape;
    const auto job = [&](OperandPlan& operand, const Matrix& source, int rows) {
      if (!operand.repacked) return RepackJob{};
      operand.matrix.data = workspace + operand.workspace_offset;
      return make_repack_job(source, operand.matrix, rows, shape, kBytes, launcher.device().gpu);
    };
    const RepackJob a = job(plan.a, problem.a, static_cast<int>(rows_of_a(problem, ProductKind::of<Product>())));
    const RepackJob b = job(plan.b, problem.b, shape.n);
    const RepackJob second_b = job(plan.second_b, problem.second_b, shape.n);
    launcher.launch({a.blocks + b.blocks + second_b.blocks},
                    Repack<Unsigned<kBytes>>{{a, b, second_b}, static_cast<int>(shape.k)});
  }
}

}  // namespace detail
}  // namespace opforge
