// The small kernels that prepare a convolution: packing a tensor, and settling who writes each scattered row.
#pragma once

#include "../core/patches.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

constexpr int kPackThreads = 256;
constexpr int kPackSlabs = 4;  // a thread works out its place once for this many

struct PackArguments {
  const void* source;
  void* destination;
  int64_t slabs;       // along axis 0
  int slab_runs;       // a thread writes one run of neighbouring elements
  Divisor extents[4];  // of axes 2 to 5, the last in runs
  int sizes[5];        // of axes 1 to 5
  int leads[5];
  int steps[5];
  bool pairs_rows;
  int64_t strides[6];
};

// Fills a dense array from a strided tensor, with zeros around it.
template <typename Bits, int kRun>
__global__ void __launch_bounds__(kPackThreads) pack(const __grid_constant__ PackArguments arguments) {
  const int run = blockIdx.x * kPackThreads + threadIdx.x;
  int rest = run;
  int channel = 0;
  int rows_down = 0;
  int64_t offset = 0;
  bool inside = true;
#pragma unroll
  for (int axis = 5; axis >= 1; --axis) {
    const Divisor::Result divided = axis > 1 ? arguments.extents[axis - 2].divide(rest) : Divisor::Result{0, rest};
    const int index =
        divided.remainder * arguments.steps[axis - 1] - arguments.leads[axis - 1] + (axis == 2 ? rows_down : 0);
    if (axis == 5) channel = index;
    if (axis == 4) rows_down = arguments.pairs_rows ? index : 0;
    inside &= static_cast<unsigned>(index) < static_cast<unsigned>(arguments.sizes[axis - 1]);
    offset += index * arguments.strides[axis];
    rest = divided.quotient;
  }
  const int count = inside ? arguments.sizes[4] - channel : 0;

  await_previous_kernel();
  if (run >= arguments.slab_runs) return;
  for (int64_t first = int64_t{blockIdx.y} * kPackSlabs; first < arguments.slabs; first += gridDim.y * kPackSlabs) {
    Bits held[kPackSlabs][kRun] = {};
#pragma unroll
    for (int slab = 0; slab < kPackSlabs; ++slab) {
      const Bits* source = static_cast<const Bits*>(arguments.source) + (first + slab) * arguments.strides[0] + offset;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (i < count && first + slab < arguments.slabs) held[slab][i] = source[i * arguments.strides[5]];
      }
    }
#pragma unroll
    for (int slab = 0; slab < kPackSlabs && first + slab < arguments.slabs; ++slab) {
      Packed<Bits, kRun> elements = {};
#pragma unroll
      for (int i = 0; i < kRun; ++i) elements.fill(i, held[slab][i]);
      static_cast<Packed<Bits, kRun>*>(arguments.destination)[(first + slab) * arguments.slab_runs + run] = elements;
    }
  }
}

template <typename T>
struct FillArguments {
  T* destination;
  T value;
};

// cp.async can only copy, so the padding's value needs 16 bytes of its own to be copied from.
template <typename T>
__global__ void write_fill(const __grid_constant__ FillArguments<T> arguments) {
  await_previous_kernel();
  arguments.destination[threadIdx.x] = arguments.value;
}

struct ClaimArguments {
  RowIndex scatter;
  Odometer positions;
  int64_t strides[4];
  int* last_writers;
};

// Launched twice: to clear the entries that the index names, then to leave in each its last writer.
template <bool kClears>
__global__ void __launch_bounds__(kPackThreads) claim_rows(const __grid_constant__ ClaimArguments arguments) {
  const int row = blockIdx.x * kPackThreads + threadIdx.x;
  const Odometer::Digits digits = arguments.positions[row];
  await_previous_kernel();
  const int64_t target = digits.inside ? arguments.scatter.row_at(digits.offset(arguments.strides)) : -1;
  if (target < 0) return;
  if constexpr (kClears) {
    arguments.last_writers[target] = 0;
  } else {
    atomicMax(arguments.last_writers + target, row);
  }
}

}  // namespace opforge
