// wgmma reads tf32 only along K, so Hopper's consumers transpose any other operand in its stage.
#pragma once

#include "../core/tiling.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// Transposes each square of 32 lines by 32 words in place. A thread moves 4 x 4 words across the diagonal, and eight
// neighbours take such pieces as fill each other's places and lie in different banks.
OPFORGE_DEVICE void transpose_squares(uint32_t stage, int first_line, int end_line, int thread, int threads) {
  constexpr int kSquareLines = kInLine<float>;
  constexpr int kThreadsInSquare = kLineChunks * kLineChunks;
  const int across = thread % kLineChunks;
  const int down = across ^ (thread / kLineChunks % kLineChunks);
#pragma unroll 1
  for (int line = first_line + thread / kThreadsInSquare * kSquareLines; line < end_line;
       line += threads / kThreadsInSquare * kSquareLines) {
    const auto chunk_at = [&](int piece_line, int chunk, int i) {
      const uint32_t place = stage + line * kLineBytes + swizzled(4 * piece_line + i, chunk * int{sizeof(Chunk)});
      return static_cast<Chunk*>(__cvta_shared_to_generic(place));
    };
    Chunk piece[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) piece[i] = *chunk_at(down, across, i);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      *chunk_at(across, down, i) = {{piece[0].words[i], piece[1].words[i], piece[2].words[i], piece[3].words[i]}};
  }
}

}  // namespace sm90
}  // namespace opforge
