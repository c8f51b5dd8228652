// wgmma reads tf32 only along K, so Hopper's consumers transpose any other operand in its stage.
#pragma once

#include "../core/panels.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// Transposes each square of 32 lines by 32 words in place, two warps to a square. A lane moves 4 x 4 words across the
// diagonal, and eight neighbours take such pieces as fill each other's places and lie in different banks. The loop's
// bounds must be the same across the warp, or the compiler would keep all of a consumer's state in each lane.
OPFORGE_DEVICE void transpose_squares(uint32_t stage, int first_line, int end_line, int warp, int warps) {
  constexpr int kSquareLines = kInLine<float>;
  const int across = lane_index() % kLineChunks;
  const int down = across ^ static_cast<int>(threadIdx.x / kLineChunks % kLineChunks);
  const int source = swizzled(4 * down, across * kChunkBytes);
  const int destination = swizzled(4 * across, down * kChunkBytes);
#pragma unroll 1
  for (int line = first_line + warp / 2 * kSquareLines; line < end_line; line += warps / 2 * kSquareLines) {
    const auto row_of = [&](int piece, int row) {
      const uint32_t place = stage + (line + row) * kLineBytes + (piece ^ row * kChunkBytes);
      return static_cast<Chunk*>(__cvta_shared_to_generic(place));
    };
    Chunk rows[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[i] = *row_of(source, i);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      *row_of(destination, i) = {{rows[0].words[i], rows[1].words[i], rows[2].words[i], rows[3].words[i]}};
  }
}

}  // namespace sm90
}  // namespace opforge
