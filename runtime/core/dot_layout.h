// How the dot kernel's threads share K. Each reads a piece of a row at a time: a word of 4 bytes, or an element.
#pragma once

#include "problem.h"
#include "tiles.h"

namespace opforge OPFORGE_HIDDEN {
namespace dot {

constexpr int kMostWarps = 8;
constexpr int kResidentWarps = 16;  // on a multiprocessor
constexpr int kMostPrefetchedLines = 128;

// How both operands' rows lie, from best to worst. A chunk is 16 bytes.
enum class Spacing { kInChunks, kInWords, kDense, kStrided };

OPFORGE_HOST_DEVICE Spacing examine_spacing(const Matrix& matrix, int64_t k, int element_bytes) {
  if (matrix.column_stride != 1) return Spacing::kStrided;
  const int64_t lengths = k | matrix.row_stride | matrix.outer_stride | matrix.inner_stride;
  const uint64_t bytes = reinterpret_cast<uint64_t>(matrix.data) | lengths * element_bytes;
  return bytes % 16 == 0 ? Spacing::kInChunks : bytes % 4 == 0 ? Spacing::kInWords : Spacing::kDense;
}

OPFORGE_HOST_DEVICE constexpr int piece_elements(int element_bytes, bool reads_words) {
  return reads_words ? larger(4 / element_bytes, 1) : 1;
}

// Of each row: as many as the registers hold.
OPFORGE_HOST_DEVICE constexpr int pieces_in_flight(int element_bytes) {
  return element_bytes == 8 ? 1 : element_bytes == 1 ? 2 : 3;
}

struct Layout {
  bool reads_words = false;
  int runs = 0;  // of a piece for each lane, in one block's part of K
  int warps = 1;
  int prefetched_lines = 0;  // of each row, where so few blocks run that they would otherwise wait for DRAM in turns

  constexpr Layout() = default;

  // Each warp has a fixed cost, so blocks get no more than can all be resident.
  OPFORGE_HOST_DEVICE constexpr Layout(Spacing spacing, int element_bytes, int length, int blocks_each)
      : reads_words(spacing <= Spacing::kInWords),
        runs(ceil_div(length, kWarpSize * piece_elements(element_bytes, reads_words))),
        warps(larger(
            smaller(ceil_div(runs, pieces_in_flight(element_bytes)), smaller(kResidentWarps / blocks_each, kMostWarps)),
            1)),
        prefetched_lines(reads_words && blocks_each == 1 ? smaller(runs, kMostPrefetchedLines) : 0) {}
};

}  // namespace dot
}  // namespace opforge
