// The multiplication that the window and narrow kernels share. Their filters are dealt to a strip's four quarters so
// that a lane's sums of one row are eight neighbours.
#pragma once

#include "../core/strip.h"
#include "sm80_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {

// One step of 16 positions, of which a lane has two. `b` has two words for each quarter.
template <typename Product, typename Accumulator>
OPFORGE_DEVICE void multiply_quarters(Accumulator (*rows)[kStripLaneColumns], const uint32_t (&a)[4],
                                      const uint32_t (&b)[8]) {
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const auto sum = [&](int i) -> Accumulator& { return rows[i / 2][2 * quarter + i % 2]; };
    Accumulator fragment[4] = {};
#pragma unroll
    for (int i = 0; !Product::kPromotes && i < 4; ++i) fragment[i] = sum(i);
    sm80::Mma<typename Product::A, typename Product::B>::run(fragment, a, b + 2 * quarter);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum(i) = Product::kPromotes ? sum(i) + fragment[i] : fragment[i];
  }
}

}  // namespace opforge
