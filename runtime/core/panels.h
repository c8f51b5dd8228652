// Where a tile's bytes lie in shared memory.
#pragma once

#include "tiles.h"

namespace opforge OPFORGE_HIDDEN {

// Tensor-core kernels hold operands as panels: 64 lines of 128 bytes, covering 64 rows of the operand for one
// step of K. A line runs along K, or, for an operand stored the other way, along the rows.
constexpr int kLineBytes = 128;
constexpr int kChunkBytes = 16;  // the most that a thread moves at once
constexpr int kLineChunks = kLineBytes / kChunkBytes;
constexpr int kPanelLines = kGroupRows;
constexpr int kPanelBytes = kPanelLines * kLineBytes;

template <typename T>
constexpr int kInLine = kLineBytes / sizeof(T);

// On Hopper, a transposed B comes in boxes of up to a panel, which must leave no gap within a pair.
OPFORGE_HOST_DEVICE constexpr bool takes_transposed_b(int products, int columns) {
  return products == 1 ? !is_fine_width(columns) : columns % (2 * kPanelLines) == 0;
}

// The hardware's swizzle for lines of 128 or 64 bytes: the same 16 bytes of eight lines fall in different banks.
template <int kWidth = kLineBytes>
OPFORGE_HOST_DEVICE constexpr int swizzled(int line, int byte) {
  static_assert(kWidth == kLineBytes || kWidth == 64);
  return line * kWidth + (byte ^ (line % 8 / (kLineBytes / kWidth) * kChunkBytes));
}

// A block may have this much shared memory without asking.
constexpr int kPlainSharedBytes = 48 * 1024;

// And this much on every chip from sm_80: sm_86, sm_89 and sm_120 allow no more.
constexpr int kPortableSharedBytes = 99 * 1024;

// The simt kernel steps through K this many words at a time; a word is one float, or four 8-bit integers.
constexpr int kSimtStepWords = 16;

OPFORGE_HOST_DEVICE constexpr int simt_step_elements(bool is_float) { return kSimtStepWords * (is_float ? 1 : 4); }

}  // namespace opforge
