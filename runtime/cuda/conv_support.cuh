// The small kernels that prepare a convolution: packing a tensor, and settling who writes each scattered row.
#pragma once

#include "../kernels/preparation.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// Fills a dense array from a strided tensor, with zeros around it.
template <typename Bits, int kRun>
OPFORGE_DEVICE void run(const Pack<Bits, kRun>& arguments) {
  const int own_run = blockIdx.x * kPackThreads + threadIdx.x;
  int rest = own_run;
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
  if (own_run >= arguments.slab_runs) return;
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
      static_cast<Packed<Bits, kRun>*>(arguments.destination)[(first + slab) * arguments.slab_runs + own_run] =
          elements;
    }
  }
}

// cp.async can only copy, so the padding's value needs 16 bytes of its own to be copied from.
template <typename Bits>
OPFORGE_DEVICE void run(const WriteFill<Bits>& arguments) {
  await_previous_kernel();
  arguments.destination[threadIdx.x] = arguments.value;
}

// Launched twice: to clear the entries that the index names, then to leave in each its last writer.
template <bool kClears>
OPFORGE_DEVICE void run(const ClaimRows<kClears>& arguments) {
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
