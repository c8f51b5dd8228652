// The product on the CPU: tile by tile, widening the operands into small dense blocks that vectorise.
#pragma once

#include "../core/problem.h"
#include "threads.h"

namespace opforge OPFORGE_HIDDEN {
namespace cpu {

constexpr int kTile = 32;
constexpr int kStep = 64;

template <typename Sum>
using Block = Sum[kStep][kTile];

template <typename T, typename Sum>
void pack(Block<Sum>& block, const T* corner, const Matrix& matrix, int rows, int depth) {
  for (int row = 0; row < kTile; ++row) {
    for (int k = 0; k < depth; ++k) {
      block[k][row] =
          row < rows ? static_cast<Sum>(+widen(corner[row * matrix.row_stride + k * matrix.column_stride])) : 0;
    }
  }
}

// Each step is summed on its own before it joins the total, which keeps a long sum accurate.
template <typename Sum>
void multiply_blocks(Sum (&sums)[kTile][kTile], const Block<Sum>& a, const Block<Sum>& b, int rows, int depth) {
  for (int row = 0; row < rows; ++row) {
    Sum line[kTile] = {};
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < kTile; ++column) line[column] += a[k][row] * b[k][column];
    }
    for (int column = 0; column < kTile; ++column) sums[row][column] += line[column];
  }
}

template <typename Epilogue>
void compute_tile(const GemmOutput<Epilogue>& output, const GemmProblem& problem, BatchIndex batch, int first_row,
                  int first_column) {
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;
  using Sum = Either<kIsFloat<Accumulator>, Accumulator, uint32_t>;  // integer sums wrap
  const int rows = smaller(kTile, problem.shape.m - first_row);
  const int columns = smaller(kTile, problem.shape.n - first_column);

  Sum sums[kTile][kTile] = {};
  Block<Sum> a;
  Block<Sum> b;
  for (int64_t k = 0; k < problem.shape.k; k += kStep) {
    const auto depth = static_cast<int>(smaller<int64_t>(kStep, problem.shape.k - k));
    pack(a, problem.a.at<const typename Product::A>(batch, first_row, k), problem.a, rows, depth);
    pack(b, problem.b.at<const typename Product::B>(batch, first_column, k), problem.b, columns, depth);
    multiply_blocks(sums, a, b, rows, depth);
  }
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      output.store(static_cast<Accumulator>(sums[row][column]), batch, first_row + row, first_column + column);
    }
  }
}

}  // namespace cpu

template <typename Epilogue>
void run_on_cpu(const Epilogue& epilogue, const GemmProblem& problem, int threads) {
  const GemmShape& shape = problem.shape;
  const GemmOutput<Epilogue> output(epilogue, problem);
  const int64_t down = ceil_div(shape.m, cpu::kTile);
  const int64_t across = ceil_div(shape.n, cpu::kTile);
  const double operations = static_cast<double>(shape.elements()) * static_cast<double>(shape.k + 8);
  parallel_for(shape.batches() * down * across, operations, threads, [&](int64_t tile) {
    cpu::compute_tile(output, problem, shape.batch(static_cast<int>(tile / across / down)),
                      static_cast<int>(tile / across % down * cpu::kTile),
                      static_cast<int>(tile % across * cpu::kTile));
  });
}

}  // namespace opforge
