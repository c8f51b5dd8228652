// A warp's part of a tile in the Hopper kernel, and how a run of its columns lies in shared memory.
#pragma once

#include "../kernels/sm90.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// What one warp holds of the result. It is finished a run of columns at a time.
struct Strip {
  BatchIndex batch;
  int row;
  int column;
  int rows;  // from there to the result's end, or its group's
  int columns;
};

// Of every 8 columns, a lane has one pair in each of two rows, 8 apart.
constexpr int kPairColumns = 8;

// For a writer that lends its inputs none.
struct NoBuffer {};

// The part of a warp's staging buffer that a run takes up.
template <int kWidth>
struct RunBuffer {
  uint8_t* box;
  int first_byte;

  OPFORGE_DEVICE uint8_t* at(int line, int byte) const { return box + swizzled<kWidth>(line, first_byte + byte); }

  // A lane's row of the four 8 x 8 matrices of 16-bit elements that start at this pair.
  OPFORGE_DEVICE uint32_t matrix_row(int pair) const {
    const uint32_t own = swizzled<kWidth>(lane_index() % kPatchRows, lane_index() / 16 * 16);
    return shared_address(box) + (own ^ (first_byte + 16 * pair));
  }

  // As above, the lane's bits of the place are apart from the pair's, so its part is worked out once.
  template <typename Pair>
  OPFORGE_DEVICE Pair& own(int pair, int half) const {
    constexpr int kBytes = sizeof(Pair);
    const int first = swizzled<kWidth>(lane_index() / 4, lane_index() % 4 * kBytes) ^ first_byte;
    return *reinterpret_cast<Pair*>(box + (first ^ 4 * pair * kBytes) + half * 8 * kWidth);
  }
};

}  // namespace sm90
}  // namespace opforge
