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

// The part of an operand that goes into one block.
struct Piece {
  BatchIndex batch;
  int first_row;
  int rows;
  int64_t first_k;
  int depth;
};

template <typename Sum, typename T>
Sum to_sum(T element) {
  return static_cast<Sum>(+widen(element));
}

template <typename T>
struct MatrixOperand {
  Matrix matrix;

  template <typename Sum>
  void pack(Block<Sum>& block, const Piece& piece) const {
    for (int row = 0; row < piece.rows; ++row) {
      const T* first = matrix.at<const T>(piece.batch, piece.first_row + row, piece.first_k);
      for (int k = 0; k < piece.depth; ++k) block[k][row] = to_sum<Sum>(first[k * matrix.column_stride]);
    }
  }
};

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

template <typename Epilogue, typename A, typename B>
void multiply(const GemmOutput<Epilogue>& output, const GemmShape& shape, const A& a, const B& b, int threads) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = typename Epilogue::Product::Sum;
  const int64_t down = ceil_div(shape.m, kTile);
  const int64_t across = ceil_div(shape.n, kTile);
  const double operations = static_cast<double>(shape.elements()) * static_cast<double>(shape.k + 8);

  parallel_for(shape.batches() * down * across, operations, threads, [&](int64_t tile) {
    const BatchIndex batch = shape.batch(static_cast<int>(tile / across / down));
    const auto first_row = static_cast<int>(tile / across % down * kTile);
    const auto first_column = static_cast<int>(tile % across * kTile);
    const int rows = smaller(kTile, shape.m - first_row);
    const int columns = smaller(kTile, shape.n - first_column);

    Sum sums[kTile][kTile] = {};
    Block<Sum> a_block;
    Block<Sum> b_block = {};
    for (int64_t k = 0; k < shape.k; k += kStep) {
      const auto depth = static_cast<int>(smaller<int64_t>(kStep, shape.k - k));
      a.pack(a_block, {batch, first_row, rows, k, depth});
      b.pack(b_block, {batch, first_column, columns, k, depth});
      multiply_blocks(sums, a_block, b_block, rows, depth);
    }
    for (int row = 0; row < rows; ++row) {
      const auto offsets = output.locate(first_row + row);
      for (int column = 0; column < columns; ++column) {
        output.store(static_cast<Accumulator>(sums[row][column]), batch, offsets, first_column + column);
      }
    }
  });
}

}  // namespace cpu

template <typename Epilogue>
void run_on_cpu(const Epilogue& epilogue, const GemmProblem& problem, int threads) {
  using Product = typename Epilogue::Product;
  cpu::multiply(GemmOutput<Epilogue>(epilogue, problem), problem.shape,
                cpu::MatrixOperand<typename Product::A>{problem.a}, cpu::MatrixOperand<typename Product::B>{problem.b},
                threads);
}

}  // namespace opforge
