// Copies an operand of any layout into aligned, K-contiguous rows, which is what tensor-core loads need.
#pragma once

#include "../core/tiling.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

constexpr int kRepackThreads = 256;
constexpr int kRepackRows = 64;  // a block copies this many rows by one line

struct RepackArguments {
  Matrix source;
  Matrix destination;  // its rows are padded to at least 16 bytes, and the padding may be written
  int rows;
  int k;
  int inner_batches;
  int row_tiles;
  int k_tiles;
  int64_t tiles;
};

using Chunk = Packed<uint32_t, 4>;

// The 16 bytes of a row from `column` on; past the row's end, zeros.
template <typename Bits>
OPFORGE_DEVICE Chunk gather_chunk(const RepackArguments& arguments, BatchIndex batch, int row, int column) {
  constexpr int kElements = sizeof(Chunk) / sizeof(Bits);
  const int64_t stride = arguments.source.column_stride;
  const Bits* source = arguments.source.at<const Bits>(batch, row, column);
  const int left = row < arguments.rows ? arguments.k - column : 0;

  // Away from a dense row's ends, five aligned words cover the chunk wherever it starts.
  if (sizeof(Bits) < 4 && stride == 1 && column > 0 && left >= kElements + 4) {
    const auto skew = static_cast<uint32_t>(reinterpret_cast<uint64_t>(source) % 4);
    const auto* words = reinterpret_cast<const uint32_t*>(reinterpret_cast<const uint8_t*>(source) - skew);
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 4; ++i) chunk.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
    return chunk;
  }

  Packed<Bits, kElements> elements = {};
#pragma unroll
  for (int i = 0; i < kElements; ++i, source += stride) elements.fill(i, i < left ? *source : Bits{});
  return bit_cast<Chunk>(elements);
}

template <typename Bits>
__global__ void __launch_bounds__(kRepackThreads) repack(const __grid_constant__ RepackArguments arguments) {
  constexpr int kChunkElements = sizeof(Chunk) / sizeof(Bits);
  constexpr int kLineChunks = kLineBytes / sizeof(Chunk);
  constexpr int kRounds = kRepackRows * kLineChunks / kRepackThreads;
  __shared__ Chunk tile[kRepackRows][kLineChunks + 1];

  // Threads, and blocks, follow whichever axis of the source is denser.
  const bool along_k = arguments.source.column_stride <= arguments.source.row_stride || arguments.rows == 1;
  const int fast_tiles = along_k ? arguments.k_tiles : arguments.row_tiles;
  const int slow_tiles = along_k ? arguments.row_tiles : arguments.k_tiles;
  await_previous_kernel();

  for (int64_t index = blockIdx.x; index < arguments.tiles; index += gridDim.x) {
    const auto fast = static_cast<int>(index % fast_tiles);
    const auto slow = static_cast<int>(index / fast_tiles % slow_tiles);
    const auto matrix = static_cast<int>(index / fast_tiles / slow_tiles);
    const BatchIndex batch = {matrix / arguments.inner_batches, matrix % arguments.inner_batches};
    const int first_row = (along_k ? slow : fast) * kRepackRows;
    const int first_column = (along_k ? fast : slow) * kLineChunks * kChunkElements;

#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int slot = round * kRepackThreads + threadIdx.x;
      const int row = along_k ? slot / kLineChunks : slot % kRepackRows;
      const int chunk = along_k ? slot % kLineChunks : slot / kRepackRows;
      tile[row][chunk] = gather_chunk<Bits>(arguments, batch, first_row + row, first_column + chunk * kChunkElements);
    }
    __syncthreads();
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int slot = round * kRepackThreads + threadIdx.x;
      const int row = first_row + slot / kLineChunks;
      const int column = first_column + slot % kLineChunks * kChunkElements;
      if (row < arguments.rows && column < arguments.k) {
        *reinterpret_cast<Chunk*>(arguments.destination.at<Bits>(batch, row, column)) =
            tile[slot / kLineChunks][slot % kLineChunks];
      }
    }
    __syncthreads();
  }
}

}  // namespace opforge
