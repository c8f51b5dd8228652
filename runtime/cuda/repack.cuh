// Copies operands of any layout into aligned, K-contiguous rows, which is what tensor-core loads need.
#pragma once

#include "../kernels/preparation.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

template <typename Bits>
OPFORGE_DEVICE Chunk gather_chunk(const RepackJob& job, int k, BatchIndex batch, int row, int column) {
  constexpr int kElements = sizeof(Chunk) / sizeof(Bits);
  if (row >= job.rows || column >= k) return {};
  const int64_t stride = job.source.column_stride;
  const Bits* source = job.source.at<const Bits>(batch, row, column);

  // In a dense row five aligned words cover the chunk wherever it starts, provided that they lie inside the matrix.
  const auto skew = static_cast<uint32_t>(reinterpret_cast<uint64_t>(source) % 4);
  const auto* words = reinterpret_cast<const uint32_t*>(reinterpret_cast<const uint8_t*>(source) - skew);
  if (stride == 1 && static_cast<const void*>(words) >= job.source.at<const Bits>(batch, 0, 0) &&
      static_cast<const void*>(words + 5) <= job.source.at<const Bits>(batch, job.rows - 1, k)) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 4; ++i) chunk.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
    return chunk;
  }

  // Past the row's end the last element repeats, so that no load needs a branch.
  Bits held[kElements];
#pragma unroll
  for (int i = 0; i < kElements; ++i) {
    held[i] = *source;
    if (column + i + 1 < k) source += stride;
  }
  Packed<Bits, kElements> elements = {};
#pragma unroll
  for (int i = 0; i < kElements; ++i) elements.fill(i, held[i]);
  return bit_cast<Chunk>(elements);
}

template <typename Bits>
OPFORGE_DEVICE void run(const Repack<Bits>& arguments) {
  constexpr int kChunkElements = sizeof(Chunk) / sizeof(Bits);
  __shared__ Chunk tile[kPanelLines][kLineChunks + 1];

  int block = blockIdx.x;
  int number = 0;
#pragma unroll
  for (int earlier = 0; earlier < 2; ++earlier) {
    if (number == earlier && block >= arguments.jobs[earlier].blocks) block -= arguments.jobs[number++].blocks;
  }
  const RepackJob& job = arguments.jobs[number];
  const Divisor::Result fast = job.fast_tiles.divide(block);
  const Divisor::Result slow = job.slow_tiles.divide(fast.quotient);
  const Divisor::Result matrix = job.inner_batches.divide(slow.quotient);
  const BatchIndex batch = {matrix.quotient, matrix.remainder};
  const int first_row = (job.along_k ? slow.remainder : fast.remainder) * (kRepackThreads >> job.width_shift);
  const int first_column = (job.along_k ? fast.remainder : slow.remainder) * (kChunkElements << job.width_shift);

  // Stores always run along K. Loads that run down the rows are turned round in shared memory.
  const int row = threadIdx.x >> job.width_shift;
  const int chunk = threadIdx.x - (row << job.width_shift);
  const int loaded_row = job.along_k ? row : threadIdx.x % kPanelLines;
  const int loaded_chunk = job.along_k ? chunk : threadIdx.x / kPanelLines;
  await_previous_kernel();
  Chunk bytes =
      gather_chunk<Bits>(job, arguments.k, batch, first_row + loaded_row, first_column + loaded_chunk * kChunkElements);
  if (!job.along_k) {
    tile[loaded_row][loaded_chunk] = bytes;
    __syncthreads();
    bytes = tile[row][chunk];
  }

  const int column = first_column + chunk * kChunkElements;
  if (first_row + row < job.rows && column < arguments.k) {
    *reinterpret_cast<Chunk*>(job.destination.at<Bits>(batch, first_row + row, column)) = bytes;
  }
}

}  // namespace opforge
