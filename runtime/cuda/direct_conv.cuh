// The kernel for tiny groups, which would leave a tile nearly empty. A thread takes a few rows by a few columns,
// counted across all groups, and reads element by element.
#pragma once

#include "../kernels/small_convolutions.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace direct {

// Leaves the block's total in the first warp, adding in a fixed order.
template <typename Sum>
OPFORGE_DEVICE void add_across_warps(Sum (&sums)[kRows][kColumns]) {
  __shared__ Sum parts[kWarps][kColumns][kWarpSize];
  const int warp = warp_index();
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) parts[warp][i][lane_index()] = sums[row][i];
    __syncthreads();
#pragma unroll 1
    for (int other = 1; warp == 0 && other < kWarps; ++other) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) sums[row][i] += parts[other][i][lane_index()];
    }
    __syncthreads();
  }
}

// `places` are the group and the column within it; past the last column they repeat it.
template <typename Epilogue, typename Sum>
OPFORGE_DEVICE void finish_row(const Convolve<Epilogue>& arguments, const Sum (&sums)[kColumns], int row,
                               const Divisor::Result (&places)[kColumns], int columns) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  const GemmTask<Epilogue>& task = arguments.task;
  if (task.partials != nullptr) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const int slab = blockIdx.y * task.shape.batches() + places[i].quotient;
      if (i < columns) task.partials[task.partial_index(slab, row, places[i].remainder)] = sums[i];
    }
    return;
  }

  const auto offsets = task.output.locate(row);
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    if (i < columns)
      task.output.store({static_cast<Accumulator>(sums[i])}, {0, places[i].quotient}, offsets, places[i].remainder);
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void run(const Convolve<Epilogue>& arguments) {
  using Product = typename Epilogue::Product;
  using A = typename Product::A;
  using B = typename Product::B;
  using Sum = typename Product::Sum;
  constexpr int kParts = kThreads / kBlockItems<Product>;
  const GemmShape& shape = arguments.task.shape;
  const Patches& patches = arguments.a.patches;

  const Divisor::Result item =
      arguments.chunks.divide(blockIdx.x * kBlockItems<Product> + threadIdx.x % kBlockItems<Product>);
  const int first_row = item.quotient * kRows;
  const int first_column = item.remainder * kColumns;
  const int columns = shape.batches() * shape.n - first_column;
  Patches::Place rows[kRows];
  Divisor::Result places[kColumns];
#pragma unroll
  for (int row = 0; row < kRows; ++row) rows[row] = arguments.a.row(first_row + row);
#pragma unroll
  for (int i = 0; i < kColumns; ++i) {
    places[i] = arguments.group_columns.divide(first_column + smaller(i, columns - 1));
  }
  const int per_split = ceil_div<int>(static_cast<int>(shape.k), gridDim.y);
  const int end = smaller<int>(static_cast<int>(shape.k), (blockIdx.y + 1) * per_split);
  await_previous_kernel();

  Sum sums[kRows][kColumns] = {};
#pragma unroll 1
  for (int k = blockIdx.y * per_split + threadIdx.x / kBlockItems<Product>; k < end; k += kParts) {
    const Patches::Place column = arguments.a.column(k);
    A a[kRows][kColumns];
    B b[kColumns];
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      b[i] = *arguments.b.template at<const B>({0, places[i].quotient}, places[i].remainder, k);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const A* pixel = patches.find(rows[row], column, 0, &arguments.a.fill);
      const int64_t group_stride = pixel == &arguments.a.fill ? 0 : patches.image.group_stride;
#pragma unroll
      for (int i = 0; i < kColumns; ++i) a[row][i] = pixel == nullptr ? A{} : pixel[places[i].quotient * group_stride];
    }
#pragma unroll
    for (int i = 0; i < kColumns; ++i) {
      const auto weight = static_cast<Sum>(widen(b[i]));
#pragma unroll
      for (int row = 0; row < kRows; ++row) sums[row][i] += static_cast<Sum>(widen(a[row][i])) * weight;
    }
  }

  if constexpr (kParts > 1) add_across_warps(sums);
  if (threadIdx.x >= kBlockItems<Product>) return;
#pragma unroll 1
  for (int row = first_row; row < smaller(first_row + kRows, shape.m); ++row) {
    finish_row(arguments, sums[0], row, places, columns);
    // The loop stays rolled, so the sums move up to be reached.
#pragma unroll
    for (int i = 0; i < (kRows - 1) * kColumns; ++i)
      sums[i / kColumns][i % kColumns] = sums[i / kColumns + 1][i % kColumns];
  }
}

}  // namespace direct
}  // namespace opforge
