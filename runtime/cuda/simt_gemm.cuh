// The kernel without tensor cores: for true float32, float64, older chips and tiny unaligned products.
// It reads operands of any stride, converting them to words on the way into shared memory.
#pragma once

#include "../kernels/families.h"
#include "assignment.cuh"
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

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void compute_tile(const Arguments<Epilogue>& arguments, const Work& work) {
  using Product = typename Epilogue::Product;
  using A = typename Product::A;
  using B = typename Product::B;
  using Accumulator = typename Product::Accumulator;
  constexpr int kProducts = Product::kCount;
  constexpr int kAPitch = pitch_of(Tile::kRows);
  constexpr int kBPitch = pitch_of(Tile::kColumns);
  using ALoader =
      FirstOperand<Product, TileLoader<A, Tile::kRows, Tile::kThreads>, GatherLoader<A, Tile::kRows, Tile::kThreads>,
                   PatchLoader<Product, Tile::kRows, Tile::kThreads>>;
  using BLoader = TileLoader<B, Tile::kColumns / kProducts, Tile::kThreads, kBPitch>;
  struct Stage {
    Word<A> a[kSimtStepWords * kAPitch];
    Word<B> b[kSimtStepWords * kBPitch];
  };
  __shared__ __align__(16) Stage stages[2];
  static_assert(sizeof(stages) >= Tile::kThreads / kWarpSize * kPatchElements * sizeof(Accumulator));

  const GemmTask<Epilogue>& task = arguments.task;
  const int warp = warp_index();
  const int warp_row = warp / 4 * Tile::kWarpRows;
  const int warp_column = warp % 4 * kPatchColumns / kProducts;
  const int lane_row = lane_index() / 4 * 4;
  const int lane_column = lane_index() % 4 * 4;
  const int64_t first_k = work.k_origin + int64_t{work.first_step} * BLoader::kStepElements;
  ALoader a(arguments.a, work.batch, work.row, task.end_row(work), first_k);
  BLoader b(arguments.b[0], work.batch, work.column, task.shape.n, first_k);
  BLoader second_b(arguments.b[kProducts - 1], work.batch, work.column, task.shape.n, first_k);
  int64_t k_left = task.end_k(work) - first_k;

  // The loop starts a step early, to fill the first stage.
  Accumulator sums[Tile::kLaneRows][Tile::kLaneColumns] = {};
#pragma unroll 1
  for (int step = -1; step < work.steps; ++step) {
    const bool more = step + 1 < work.steps;
    if (more) {
      const auto depth = static_cast<int>(smaller<int64_t>(k_left, BLoader::kStepElements));
      k_left -= BLoader::kStepElements;
      a.fetch(depth);
      b.fetch(depth);
      if constexpr (kProducts == 2) second_b.fetch(depth);
    }
    if (step >= 0) {
      const Word<A>* a_words = stages[step & 1].a + warp_row + lane_row;
      const Word<B>* b_words = stages[step & 1].b + warp_column + lane_column;
#pragma unroll
      for (int k = 0; k < kSimtStepWords; ++k, a_words += kAPitch, b_words += kBPitch) {
        Quad<Word<A>> rows[Tile::kLaneRows / 4];
        Quad<Word<B>> columns[Tile::kLaneColumns / 4];
#pragma unroll
        for (int i = 0; i < Tile::kLaneRows / 4; ++i)
          rows[i] = *reinterpret_cast<const Quad<Word<A>>*>(a_words + 32 * i);
#pragma unroll
        for (int j = 0; j < Tile::kLaneColumns / 4; ++j) {
          columns[j] =
              *reinterpret_cast<const Quad<Word<B>>*>(b_words + (kProducts == 2 ? Tile::kColumns / 2 : 16) * j);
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
      if constexpr (kProducts == 2) second_b.deposit(stages[~step & 1].b + Tile::kColumns / 2);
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

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void run(const Gemm<Epilogue, Tile>& kernel) {
  const Problems<Epilogue, Arguments<Epilogue>>& problems = kernel;
  await_previous_kernel();
  const auto own = assign(problems, blockIdx.x);
  if (Epilogue::Product::kRagged != Ragged::kRows || own.work.steps >= 0) compute_tile<Tile>(own.arguments, own.work);
}

}  // namespace simt
}  // namespace opforge
