// The kernel without tensor cores: for true float32, float64, older chips and tiny unaligned products.
// It reads operands of any stride, converting them to words on the way into shared memory.
#pragma once

#include "../kernels/families.h"
#include "assignment.cuh"
#include "finish.cuh"
#include "simt_loaders.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace simt {

// Shared memory serves a 16-byte load in half the time if lanes 1 apart, or else 2 apart, ask for the same bytes.
OPFORGE_DEVICE int lane_row() { return (lane_index() / 8 * 2 + lane_index() / 2 % 2) * 4; }
OPFORGE_DEVICE int lane_column() { return (lane_index() / 4 % 2 * 2 + lane_index() % 2) * 4; }

// The compiler does not know that a block has only four warps.
template <typename Tile>
OPFORGE_DEVICE int warp_row(int warp) {
  return Tile::kWarpsAcross == 4 ? 0 : warp / Tile::kWarpsAcross * Tile::kWarpRows;
}

template <typename Tile>
OPFORGE_DEVICE int warp_column(int warp) {
  return (Tile::kWarpsAcross == 4 ? warp : warp % Tile::kWarpsAcross) * kPatchColumns;
}

template <typename Tile, typename Product>
struct Stage {
  Word<typename Product::A> a[kSimtStepWords * pitch_of(Tile::kRows)];
  Word<typename Product::B> b[kSimtStepWords * pitch_of(Tile::kColumns)];
};

template <typename Tile, typename Product>
using Sums = typename Product::Accumulator[Tile::kLaneRows][Tile::kLaneColumns];

template <typename Tile, typename Product>
OPFORGE_DEVICE void multiply_step(Sums<Tile, Product>& sums, const Stage<Tile, Product>& stage, int warp) {
  using A = typename Product::A;
  using B = typename Product::B;
  const Word<A>* a_words = stage.a + warp_row<Tile>(warp) + lane_row();
  const Word<B>* b_words = stage.b + warp_column<Tile>(warp) / Product::kCount + lane_column();
#pragma unroll
  for (int k = 0; k < kSimtStepWords; ++k, a_words += pitch_of(Tile::kRows), b_words += pitch_of(Tile::kColumns)) {
    Quad<Word<A>> rows[Tile::kLaneRows / 4];
    Quad<Word<B>> columns[Tile::kLaneColumns / 4];
#pragma unroll
    for (int i = 0; i < Tile::kLaneRows / 4; ++i) rows[i] = *reinterpret_cast<const Quad<Word<A>>*>(a_words + 32 * i);
#pragma unroll
    for (int j = 0; j < Tile::kLaneColumns / 4; ++j)
      columns[j] =
          *reinterpret_cast<const Quad<Word<B>>*>(b_words + (Product::kCount == 2 ? Tile::kColumns / 2 : 16) * j);

#pragma unroll
    for (int i = 0; i < Tile::kLaneRows; ++i) {
#pragma unroll
      for (int j = 0; j < Tile::kLaneColumns; ++j)
        multiply_add<A, B>(sums[i][j], rows[i / 4].words[i % 4], columns[j / 4].words[j % 4]);
    }
  }
}

// Takes as many of the first steps as the operands allow, and returns how many.
template <typename Tile, typename Epilogue, typename Product>
OPFORGE_DEVICE int multiply_by_vector(Sums<Tile, Product>& sums, const Arguments<Epilogue>& arguments, const Work& work,
                                      Stage<Tile, Product>* stages, int64_t first_k) {
  using ALoader = VectorLoader<Tile::kRows, Tile::kThreads>;
  using BLoader = VectorLoader<Tile::kColumns, Tile::kThreads>;
  const GemmTask<Epilogue>& task = arguments.task;
  const auto steps = static_cast<int>(smaller<int64_t>(work.steps, (task.end_k(work) - first_k) / kSimtStepWords));
  if (steps <= 0 || !ALoader::suits(arguments.a, work.batch, work.row, task.end_row(work), first_k) ||
      !BLoader::suits(arguments.b[0], work.batch, work.column, task.shape.n, first_k)) {
    return 0;
  }
  const int warp = warp_index();
  ALoader a(arguments.a, work.batch, work.row, task.end_row(work), first_k);
  BLoader b(arguments.b[0], work.batch, work.column, task.shape.n, first_k);
  const auto fetch = [&](int step) {
    a.fetch(step > 0 && step < steps);
    b.fetch(step > 0 && step < steps);
  };
  // Loads start before a barrier, which the compiler cannot move them past; it would put them just before their use.
  const auto prepare = [&](int step) {
    a.deposit(stages[step & 1].a);
    b.deposit(stages[step & 1].b);
    fetch(step + 1);
    __syncthreads();
  };
  fetch(0);
  prepare(0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    multiply_step(sums, stages[step & 1], warp);
    prepare(step + 1);
  }
  return steps;
}

template <typename Tile, typename Epilogue, typename Product>
OPFORGE_DEVICE void multiply(Sums<Tile, Product>& sums, const Arguments<Epilogue>& arguments, const Work& work,
                             Stage<Tile, Product>* stages, int64_t first_k, int steps) {
  using A = typename Product::A;
  constexpr int kProducts = Product::kCount;
  using ALoader =
      FirstOperand<Product, TileLoader<A, Tile::kRows, Tile::kThreads>, GatherLoader<A, Tile::kRows, Tile::kThreads>,
                   PatchLoader<Product, Tile::kRows, Tile::kThreads>>;
  using BLoader = TileLoader<typename Product::B, Tile::kColumns / kProducts, Tile::kThreads, pitch_of(Tile::kColumns)>;
  const GemmTask<Epilogue>& task = arguments.task;
  const int warp = warp_index();
  ALoader a(arguments.a, work.batch, work.row, task.end_row(work), first_k);
  BLoader b(arguments.b[0], work.batch, work.column, task.shape.n, first_k);
  BLoader second_b(arguments.b[kProducts - 1], work.batch, work.column, task.shape.n, first_k);
  int64_t k_left = task.end_k(work) - first_k;

  // The loop starts a step early, to fill the first stage.
#pragma unroll 1
  for (int step = -1; step < steps; ++step) {
    const bool more = step + 1 < steps;
    if (more) {
      const auto depth = static_cast<int>(smaller<int64_t>(k_left, kStepElements<A>));
      k_left -= kStepElements<A>;
      a.fetch(depth);
      b.fetch(depth);
      if constexpr (kProducts == 2) second_b.fetch(depth);
    }
    if (step >= 0) multiply_step(sums, stages[step & 1], warp);
    if (more) {
      a.deposit(stages[~step & 1].a);
      b.deposit(stages[~step & 1].b);
      if constexpr (kProducts == 2) second_b.deposit(stages[~step & 1].b + Tile::kColumns / 2);
    }
    __syncthreads();
  }
}

// Half of the lanes hold each patch. Registers cannot be indexed, so a lane moves its next rows up as it goes.
template <typename Tile, typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void finish(Sums<Tile, typename Epilogue::Product>& sums, const GemmTask<Epilogue>& task,
                           const Work& work, Accumulator* patches) {
  const int warp = warp_index();
  const int first_column = work.column + warp_column<Tile>(warp) / Epilogue::Product::kCount;
  Accumulator* patch = patches + warp * kPatchElements;
  // Wide stores would tie the sums to registers in the same banks as the words that they are multiplied from.
  volatile Accumulator* own = patch + lane_row() % kPatchRows * kPatchPitch + lane_column();
#pragma unroll 1
  for (int row = 0; row < Tile::kWarpRows; row += kPatchRows) {
    if (lane_row() / kPatchRows == row / kPatchRows % 2) {
#pragma unroll
      for (int i = 0; i < Tile::kLaneRows; ++i) {
#pragma unroll
        for (int j = 0; j < Tile::kLaneColumns; ++j) {
          if (i < 4) own[i * kPatchPitch + j / 4 * 16 + j % 4] = sums[i][j];
          if (i + 4 < Tile::kLaneRows) sums[i][j] = sums[i + 4][j];
        }
      }
    }
    finish_patch(task, work, work.row + warp_row<Tile>(warp) + row, first_column, task.shape.n, patch);
  }
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void compute_tile(const Arguments<Epilogue>& arguments, const Work& work) {
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;
  constexpr int kElements = kStepElements<typename Product::A>;
  __shared__ __align__(16) Stage<Tile, Product> memory[2];
  static_assert(sizeof(memory) >= Tile::kThreads / kWarpSize * kPatchElements * sizeof(Accumulator));
  auto* stages = static_cast<Stage<Tile, Product>*>(__cvta_shared_to_generic(held_shared_address(memory)));

  const int64_t first_k = work.k_origin + int64_t{work.first_step} * kElements;
  Sums<Tile, Product> sums = {};
  int done = 0;
  if constexpr (kLoadsVectors<Product>) done = multiply_by_vector<Tile>(sums, arguments, work, stages, first_k);
  if (done < work.steps)
    multiply<Tile>(sums, arguments, work, stages, first_k + int64_t{done} * kElements, work.steps - done);
  finish<Tile>(sums, arguments.task, work, reinterpret_cast<Accumulator*>(stages));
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
