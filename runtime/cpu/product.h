// A matrix product on the CPU: plain, gathered, grouped, or a list of them.
#pragma once

#include "gemm.h"

namespace opforge OPFORGE_HIDDEN {
namespace cpu {

template <typename Sum, typename T>
void pack_row(Block<Sum>& block, int row, const T* first, int64_t stride, const Piece& piece) {
  for (int k = 0; k < piece.depth; ++k)
    block[k][row] = first == nullptr ? 0 : to_sum<Sum>(first[(piece.first_k + k) * stride]);
}

template <typename T>
struct MatrixOperand {
  Matrix matrix;

  template <typename Sum>
  void pack(Block<Sum>& block, const Piece& piece) const {
    for (int row = 0; row < piece.rows; ++row)
      pack_row(block, row, matrix.at<const T>(piece.batch, piece.first_row + row, 0), matrix.column_stride, piece);
  }
};

template <typename T>
struct GatheredOperand {
  GatheredMatrix matrix;

  template <typename Sum>
  void pack(Block<Sum>& block, const Piece& piece) const {
    for (int row = 0; row < piece.rows; ++row)
      pack_row(block, row, matrix.row<T>(piece.batch, piece.first_row + row), matrix.table.column_stride, piece);
  }
};

template <typename Product>
auto first_operand_of(const GemmProblem& problem) {
  if constexpr (Product::kGathers) {
    return GatheredOperand<typename Product::A>{problem.gathered};
  } else {
    return MatrixOperand<typename Product::A>{problem.a};
  }
}

inline std::vector<Strip> cut_groups(const GemmProblem& problem, Ragged axis) {
  const GemmShape& shape = problem.shape;
  const bool cuts_rows = axis == Ragged::kRows;
  std::vector<Strip> strips;
  for (int group = 0, first = 0; group < shape.inner_batches; ++group) {
    const int end = larger(first, problem.offsets.end_within(group, cuts_rows ? shape.m : static_cast<int>(shape.k)));
    const int end_row = cuts_rows ? end : shape.m;
    for (int row = cuts_rows ? first : 0; row < end_row; row += kTile)
      strips.push_back(
          {{0, group}, row, smaller(kTile, end_row - row), cuts_rows ? 0 : first, cuts_rows ? shape.k : end});
    first = end;
  }
  return strips;
}

template <typename Epilogue>
void clear_rows_from(int first_row, const GemmOutput<Epilogue>& output, const GemmShape& shape) {
  for_each_result<Epilogue>([&](auto nth) {
    using Result = ResultAt<Epilogue, decltype(nth)::kIndex>;
    const Matrix& result = output.results[decltype(nth)::kIndex];
    for (int row = first_row; row < shape.m; ++row) {
      for (int column = 0; column < shape.n; ++column) *result.at<Result>({}, row, column) = {};
    }
  });
}

}  // namespace cpu

template <typename Epilogue>
void run_on_cpu(const Epilogue& epilogue, const GemmProblem& problem, int threads) {
  using Product = typename Epilogue::Product;
  const GemmOutput<Epilogue> output(epilogue, problem);
  const auto a = cpu::first_operand_of<Product>(problem);
  const cpu::MatrixOperand<typename Product::B> b[] = {{problem.b}, {problem.second_b}};
  if constexpr (Product::kRagged == Ragged::kNone) {
    cpu::multiply(output, problem.shape, a, b, threads);
  } else {
    const std::vector<cpu::Strip> strips = cpu::cut_groups(problem, Product::kRagged);
    const auto strip_at = [&](int64_t index) { return strips[index]; };
    cpu::multiply_strips(output, problem.shape, a, b, static_cast<int64_t>(strips.size()), strip_at, threads);
    if (Product::kRagged == Ragged::kRows)
      cpu::clear_rows_from(strips.empty() ? 0 : strips.back().first_row + strips.back().rows, output, problem.shape);
  }
}

template <typename Epilogue>
void run_on_cpu(const std::vector<Epilogue>& epilogues, const std::vector<GemmProblem>& problems, int threads) {
  for (size_t i = 0; i < problems.size(); ++i) run_on_cpu(epilogues[i], problems[i], threads);
}

}  // namespace opforge
