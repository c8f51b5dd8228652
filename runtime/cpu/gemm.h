// The main loop on the CPU: tile by tile, widening the operands into small dense blocks that vectorise.
#pragma once

#include "../core/gemm_output.h"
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

// A row of tiles, and the part of K that it sums.
struct Strip {
  BatchIndex batch;
  int first_row;
  int rows;
  int64_t first_k;
  int64_t end_k;
};

// `b` has one operand for each product.
template <typename Epilogue, typename A, typename B>
void multiply_tile(const GemmOutput<Epilogue>& output, const Strip& strip, int first_column, int columns, const A& a,
                   const B* b) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = typename Epilogue::Product::Sum;
  constexpr int kProducts = Epilogue::Product::kCount;
  Sum sums[kProducts][kTile][kTile] = {};
  Block<Sum> a_block;
  Block<Sum> b_block = {};
  for (int64_t k = strip.first_k; k < strip.end_k; k += kStep) {
    const auto depth = static_cast<int>(smaller<int64_t>(kStep, strip.end_k - k));
    a.pack(a_block, {strip.batch, strip.first_row, strip.rows, k, depth});
    for (int product = 0; product < kProducts; ++product) {
      b[product].pack(b_block, {strip.batch, first_column, columns, k, depth});
      multiply_blocks(sums[product], a_block, b_block, strip.rows, depth);
    }
  }
  for (int row = 0; row < strip.rows; ++row) {
    const auto offsets = output.locate(strip.first_row + row);
    for (int column = 0; column < columns; ++column) {
      const auto sum = [&](int product) { return static_cast<Accumulator>(sums[product][row][column]); };
      output.store({sum(0), sum(kProducts - 1)}, strip.batch, offsets, first_column + column);
    }
  }
}

// `strip_at(index)` gives each of the `strips`.
template <typename Epilogue, typename A, typename B, typename StripAt>
void multiply_strips(const GemmOutput<Epilogue>& output, const GemmShape& shape, const A& a, const B* b, int64_t strips,
                     const StripAt& strip_at, int threads) {
  const int64_t across = ceil_div(shape.n, kTile);
  const int batches = Epilogue::Product::kRagged == Ragged::kNone ? shape.batches() : 1;
  const double operations = 1.0 * batches * shape.m * shape.n * static_cast<double>(shape.k + 8);
  parallel_for(strips * across, operations, threads, [&](int64_t tile) {
    const auto first_column = static_cast<int>(tile % across * kTile);
    multiply_tile(output, strip_at(tile / across), first_column, smaller(kTile, shape.n - first_column), a, b);
  });
}

template <typename Epilogue, typename A, typename B>
void multiply(const GemmOutput<Epilogue>& output, const GemmShape& shape, const A& a, const B* b, int threads) {
  const int64_t down = ceil_div(shape.m, kTile);
  const auto strip_at = [&](int64_t index) {
    const auto first_row = static_cast<int>(index % down * kTile);
    return Strip{shape.batch(static_cast<int>(index / down)), first_row, smaller(kTile, shape.m - first_row), 0,
                 shape.k};
  };
  multiply_strips(output, shape, a, b, shape.batches() * down, strip_at, threads);
}

}  // namespace cpu
}  // namespace opforge
