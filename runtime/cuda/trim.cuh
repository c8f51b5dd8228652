// Cuts a step of K down to one group's part, for a product whose groups lie along K.
#pragma once

#include "../core/panels.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// Zeroes all of some panels but their elements `first` to `end` of K. The others are a neighbouring group's, and may
// be NaN, so this is done to both operands.
template <typename T, int kThreads>
OPFORGE_DEVICE void trim_panels(uint32_t panels, int lines, bool transposed, int first, int end, int thread) {
  constexpr int kBytes = sizeof(T);
  constexpr int kLineStep = kThreads / kLineChunks;
  const int own_line = thread / kLineChunks;
  const int byte = thread % kLineChunks * kChunkBytes;
  auto* chunks = static_cast<Chunk*>(__cvta_shared_to_generic(panels + swizzled(own_line, byte)));
  if (kBytes == 2 && transposed) {
#pragma unroll 2
    for (int line = 0; line < lines; line += kLineStep) {
      const int k = own_line + line % kPanelLines;
      if (k < first || k >= end) chunks[line * kLineChunks] = {};
    }
    return;
  }

  const int low = first * kBytes - byte;
  const int high = end * kBytes - byte;
  if (low <= 0 && high >= kChunkBytes) return;
#pragma unroll 2
  for (int line = 0; line < lines; line += kLineStep) {
    Chunk kept = chunks[line * kLineChunks];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const auto below = [&](int limit) { return __funnelshift_lc(~0U, 0, 8 * larger(limit - 4 * word, 0)); };
      kept.words[word] &= below(high) & ~below(low);
    }
    chunks[line * kLineChunks] = kept;
  }
}

}  // namespace opforge
