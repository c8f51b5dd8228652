// The layout of the window kernel, which serves images of at most four channels: a block holds the pixels under a
// tile of positions in shared memory, beside the filters.
#pragma once

#include "problem.h"
#include "strip.h"
#include "tiles.h"

namespace opforge OPFORGE_HIDDEN {
namespace window {

constexpr int kChannels = 4;  // of a pixel in the window, padded with zeros
constexpr int kThreads = 128;
constexpr int kTilePositions = kThreads / kWarpSize * kStripPositions;
constexpr int kStepBytes = 32;  // of the sum, which one tensor-core instruction takes
constexpr int kBlocksPerMultiprocessor = 4;

// Shared memory holds, in order: a pixel of zeros, where each tap lies in the window, the filters, and the window.
constexpr int kTapsOffset = 16;

struct Layout {
  int width_shift = 0;  // a tile is 2**this positions wide
  Odometer tiles;       // image, depth, down, across
  int tile_count = 0;
  Odometer pixels;  // of the window: 0, depth, height, width
  int pixel_count = 0;
  Odometer taps;
  Divisor loading_columns;  // the threads stand on this many columns and rows of the window
  int loading_rows = 0;
  int steps = 0;
  int strips = 0;  // of columns, that one block takes
  int filters_offset = 0;
  int window_offset = 0;

  OPFORGE_HOST_DEVICE constexpr int shared_bytes(int element_bytes) const {
    return window_offset + pixel_count * kChannels * element_bytes;
  }
};

}  // namespace window
}  // namespace opforge
