// The kernel without tensor cores: for true float32, float64, older chips and tiny unaligned products.
// It reads operands of any stride, converting them to words on the way into shared memory.
#pragma once

#include "../kernels/families.h"
#include "finish.cuh"
#include "simt_loaders.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace simt {

template <typename W>
struct alignas(16) Quad {
  W words[4];
};

template <typename A, typename B, typename Accumulator>
OPFORGE_DEVICE void multiply_add(Accumulator& sum, Word<A> a, Word<B> b) {
  if constexpr (kIsFloat<A>) {
    sum = fma(a, b, sum);
  } else if constexpr (kSame<A, int8_t> && kSame<B, int8_t>) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else if constexpr (kSame<A, int8_t>) {
    asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else if constexpr (kSame<B, int8_t>) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else {
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  }
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void run(const Gemm<Epilogue, Tile>& arguments) {
  using A = typename Epilogue::Product::A;
  using B = typename Epilogue::Product::B;
  using Accumulator = typename Epilogue::Product::Accumulator;
  using ALoader =
      Either<Epilogue::Product::kReadsPatches, PatchLoader<typename Epilogue::Product, Tile::kRows, Tile::kThreads>,
             TileLoader<A, Tile::kRows, Tile::kThreads>>;
  using BLoader = TileLoader<B, Tile::kColumns, Tile::kThreads>;
  struct Stage {
    Word<A> a[kSimtStepWords * ALoader::kPitch];
    Word<B> b[kSimtStepWords * BLoader::kPitch];
  };
  __shared__ __align__(16) Stage stages[2];
  static_assert(sizeof(stages) >= Tile::kThreads / kWarpSize * kPatchElements * sizeof(Accumulator));

  const GemmTask<Epilogue>& task = arguments.task;
  const Work work = task.schedule[blockIdx.x];
  const int warp = warp_index();
  const int warp_row = warp / 4 * Tile::kWarpRows;
  const int warp_column = warp % 4 * kPatchColumns;
  const int lane_row = lane_index() / 4 * 4;
  const int lane_column = lane_index() % 4 * 4;
  ALoader a(arguments.a, work, work.row, task.shape.m);
  BLoader b(arguments.b, work, work.column, task.shape.n);
  await_previous_kernel();

  // The loop starts a step early, to fill the first stage.
  Accumulator sums[Tile::kLaneRows][Tile::kLaneColumns] = {};
#pragma unroll 1
  for (int step = -1; step < work.steps; ++step) {
    const bool more = step + 1 < work.steps;
    if (more) {
      const int64_t done = int64_t{work.first_step + step + 1} * BLoader::kStepElements;
      const auto depth = static_cast<int>(smaller<int64_t>(task.shape.k - done, BLoader::kStepElements));
      a.fetch(depth);
      b.fetch(depth);
    }
    if (step >= 0) {
      const Word<A>* a_words = stages[step & 1].a + warp_row + lane_row;
      const Word<B>* b_words = stages[step & 1].b + warp_column + lane_column;
#pragma unroll
      for (int k = 0; k < kSimtStepWords; ++k, a_words += ALoader::kPitch, b_words += BLoader::kPitch) {
        Quad<Word<A>> rows[Tile::kLaneRows / 4];
        Quad<Word<B>> columns[Tile::kLaneColumns / 4];
#pragma unroll
        for (int i = 0; i < Tile::kLaneRows / 4; ++i)
          rows[i] = *reinterpret_cast<const Quad<Word<A>>*>(a_words + 32 * i);
#pragma unroll
        for (int j = 0; j < Tile::kLaneColumns / 4; ++j) {
          columns[j] = *reinterpret_cast<const Quad<Word<B>>*>(b_words + 16 * j);
        }
#pragma unroll
        for (int i = 0; i < Tile::kLaneRows; ++i) {
#pragma unroll
          for (int j = 0; j < Tile::kLaneColumns; ++j) {
            multiply_add<A, B>(sums[i][j], rows[i / 4].words[i % 4], columns[j / 4].words[j % 4]);
          }
        }
      }
    }
    if (more) {
      a.deposit(stages[~step & 1].a);
      b.deposit(stages[~step & 1].b);
    }
    __syncthreads();
  }

  // Half of the lanes hold each patch. Registers cannot be indexed, so a lane moves its next rows up as it goes.
  Accumulator* patch = reinterpret_cast<Accumulator*>(stages) + warp * kPatchElements;
#pragma unroll 1
  for (int row = 0; row < Tile::kWarpRows; row += kPatchRows) {
    if (lane_row / kPatchRows == row / kPatchRows % 2) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int j = 0; j < Tile::kLaneColumns; ++j) {
          patch[(lane_row % kPatchRows + i) * kPatchPitch + j / 4 * 16 + lane_column + j % 4] = sums[i][j];
          sums[i][j] = sums[(i + 4) % Tile::kLaneRows][j];
        }
      }
    }
    finish_patch(task, work, work.row + warp_row + row, work.column + warp_column, patch);
  }
}

}  // namespace simt
}  // namespace opforge
