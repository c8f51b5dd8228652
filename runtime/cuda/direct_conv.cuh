// The kernel for depthwise convolutions and other tiny groups, which would leave a tile nearly empty.
// A warp takes one row, and its lanes run along the channels of all groups, which channels-last keeps together.
#pragma once

#include "finish.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace direct {

constexpr int kWarps = 8;
constexpr int kLaneColumns = 4;  // they share the arithmetic that finds a pixel
constexpr int kWarpColumns = kLaneColumns * kWarpSize;

template <typename Epilogue>
struct Arguments {
  PatchMatrix<typename Epilogue::Product> a;
  Matrix b;
  GemmTask<Epilogue> task;
  Divisor group_columns;
};

template <typename Epilogue>
__global__ void __launch_bounds__(kWarps* kWarpSize) convolve(const __grid_constant__ Arguments<Epilogue> arguments) {
  using A = typename Epilogue::Product::A;
  using B = typename Epilogue::Product::B;
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = Either<kIsFloat<Accumulator>, Accumulator, uint32_t>;  // integer sums wrap
  const GemmTask<Epilogue>& task = arguments.task;
  const Patches& patches = arguments.a.patches;
  const int row = blockIdx.x * kWarps + warp_index();
  const int columns = task.shape.batches() * task.shape.n;
  const auto k = static_cast<int>(task.shape.k);
  const int k_per_split = ceil_div<int>(k, gridDim.z);
  const int first_k = blockIdx.z * k_per_split;
  const Patches::Place own = arguments.a.row(row);
  await_previous_kernel();
  if (row >= task.shape.m) return;

  for (int first = blockIdx.y * kWarpColumns + lane_index(); first < columns; first += gridDim.y * kWarpColumns) {
    Divisor::Result places[kLaneColumns];
    const B* b[kLaneColumns];
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      places[i] = arguments.group_columns.divide(smaller(first + i * kWarpSize, columns - 1));
      b[i] = arguments.b.template at<const B>({0, places[i].quotient}, places[i].remainder, 0);
    }

    Sum sums[kLaneColumns] = {};
#pragma unroll 3
    for (int index = first_k; index < smaller(k, first_k + k_per_split); ++index) {
      const A* pixel = patches.find(own, arguments.a.column(index), 0, &arguments.a.fill);
      const int64_t group_stride = pixel == &arguments.a.fill ? 0 : patches.image.group_stride;
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) {
        const A element = pixel == nullptr ? A{} : pixel[places[i].quotient * group_stride];
        sums[i] += static_cast<Sum>(widen(element)) * static_cast<Sum>(widen(b[i][index * arguments.b.column_stride]));
      }
    }

#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      if (first + i * kWarpSize >= columns) break;
      const auto [group, column] = places[i];
      if (task.partials == nullptr) {
        task.output.store(static_cast<Accumulator>(sums[i]), {0, group}, task.output.locate(row), column);
      } else {
        const int slab = blockIdx.z * task.shape.batches() + group;
        task.partials[(slab * task.shape.m + row) * task.shape.n + column] = static_cast<Accumulator>(sums[i]);
      }
    }
  }
}

}  // namespace direct
}  // namespace opforge
