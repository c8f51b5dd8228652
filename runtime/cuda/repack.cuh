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

// The 16 bytes that start `skew` bytes into two neighbouring chunks.
OPFORGE_DEVICE Chunk realign(const Chunk (&both)[2], uint32_t skew) {
  uint32_t words[6];
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? both[(i + 2) / 4].words[(i + 2) % 4] : both[i / 4].words[i % 4];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; ++i) chunk.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  return chunk;
}

// A block's part of one matrix. Stores always run along K; loads that run down the rows are turned round in shared
// memory.
template <typename Bits>
struct RepackedPart {
  static constexpr int kChunkElements = sizeof(Chunk) / sizeof(Bits);
  using Panel = Chunk[kPanelLines][kLineChunks + 1];

  const RepackJob& job;
  int k;
  BatchIndex batch;
  int first_row;
  int first_column;

  OPFORGE_DEVICE void copy_along(int row) const { store(row, gather_chunk<Bits>(job, k, batch, row, stored_column())); }

  // Aligned loads reach into the rows before and after, so they leave out a matrix's first and last.
  OPFORGE_DEVICE void copy_dense_rows() const {
    const int row = first_row + stored_line() * kDenseRows;
    if (row == 0 || row + kDenseRows >= job.rows || stored_column() >= k) {
#pragma unroll 1
      for (int i = 0; i < kDenseRows; ++i) copy_along(row + i);
      return;
    }
    Chunk both[kDenseRows][2];
    uint32_t skews[kDenseRows];
#pragma unroll
    for (int i = 0; i < kDenseRows; ++i) {
      const auto* source = reinterpret_cast<const uint8_t*>(job.source.at<const Bits>(batch, row, 0) +
                                                            i * job.source.row_stride + stored_column());
      skews[i] = reinterpret_cast<uint64_t>(source) % sizeof(Chunk);
#pragma unroll
      for (int half = 0; half < 2; ++half) both[i][half] = reinterpret_cast<const Chunk*>(source - skews[i])[half];
    }
#pragma unroll
    for (int i = 0; i < kDenseRows; ++i) store(row + i, realign(both[i], skews[i]));
  }

  OPFORGE_DEVICE void copy_across(Panel& panel) const {
    panel[loaded_line()][loaded_chunk()] =
        gather_chunk<Bits>(job, k, batch, first_row + loaded_line(), loaded_column());
    __syncthreads();
    store(first_row + stored_line(), panel[stored_line()][stored_chunk()]);
  }

  OPFORGE_DEVICE void copy_quads(Panel (&panels)[kQuadRows]) const {
    using Quad = Packed<Bits, kQuadRows>;
    const int row = first_row + loaded_line() * kQuadRows;
    const Bits* source = job.source.at<const Bits>(batch, row, loaded_column());
    const int count = row < job.rows ? k - loaded_column() : 0;
    Quad quads[kChunkElements] = {};
#pragma unroll
    for (int i = 0; i < kChunkElements; ++i, source += job.source.column_stride) read_if(quads[i], source, i < count);
#pragma unroll
    for (int i = 0; i < kQuadRows; ++i) {
      Packed<Bits, kChunkElements> elements = {};
#pragma unroll
      for (int column = 0; column < kChunkElements; ++column) elements.fill(column, quads[column][i]);
      panels[i][loaded_line()][loaded_chunk()] = bit_cast<Chunk>(elements);
    }
    __syncthreads();
    // Unrolled, its addresses would be worked out early, and spill on some chips.
#pragma unroll 1
    for (int i = 0; i < kQuadRows; ++i)
      store(first_row + stored_line() * kQuadRows + i, panels[i][stored_line()][stored_chunk()]);
  }

  OPFORGE_DEVICE int stored_line() const { return threadIdx.x >> job.width_shift; }
  OPFORGE_DEVICE int stored_chunk() const { return threadIdx.x - (stored_line() << job.width_shift); }
  OPFORGE_DEVICE int stored_column() const { return first_column + stored_chunk() * kChunkElements; }
  static OPFORGE_DEVICE int loaded_line() { return threadIdx.x % kPanelLines; }
  static OPFORGE_DEVICE int loaded_chunk() { return threadIdx.x / kPanelLines; }
  OPFORGE_DEVICE int loaded_column() const { return first_column + loaded_chunk() * kChunkElements; }

  OPFORGE_DEVICE void store(int row, const Chunk& bytes) const {
    if (row < job.rows && stored_column() < k)
      *reinterpret_cast<Chunk*>(job.destination.at<Bits>(batch, row, 0) + stored_column()) = bytes;
  }
};

template <typename Bits>
OPFORGE_DEVICE void run(const Repack<Bits>& arguments) {
  using Part = RepackedPart<Bits>;
  __shared__ typename Part::Panel panels[kQuadRows];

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
  const int rows = (kRepackThreads >> job.width_shift) * job.thread_rows;
  const Part part = {job,
                     arguments.k,
                     {matrix.quotient, matrix.remainder},
                     (job.along_k ? slow.remainder : fast.remainder) * rows,
                     (job.along_k ? fast.remainder : slow.remainder) * (Part::kChunkElements << job.width_shift)};

  await_previous_kernel();
  if (job.thread_rows > 1) return job.along_k ? part.copy_dense_rows() : part.copy_quads(panels);
  return job.along_k ? part.copy_along(part.first_row + part.stored_line()) : part.copy_across(panels[0]);
}

}  // namespace opforge
