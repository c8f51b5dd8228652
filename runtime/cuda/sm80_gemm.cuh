// The kernel for Ampere and later: a block per tile, cp.async into a ring of stages, ldmatrix, mma.sync.
#pragma once

#include "assignment.cuh"
#include "finish.cuh"
#include "sm80_loaders.cuh"
#include "trim.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm80 {

// What ldmatrix would give, from a transposed operand of 32-bit elements.
template <bool kRowsFirst>
OPFORGE_DEVICE void load_words(uint32_t (&fragment)[4], uint32_t panels, int first_row, int slice) {
  constexpr int kLineRows = kLineBytes / 4;
#pragma unroll
  for (int matrix = 0; matrix < 4; ++matrix) {
    const int row = first_row % kLineRows + 8 * (kRowsFirst ? matrix % 2 : matrix / 2) + lane_index() / 4;
    const int line = lane_index() % 4 * 2 + (kRowsFirst ? matrix / 2 : matrix % 2);
    const uint32_t lines = panels + (first_row / kLineRows * kLineRows + 8 * slice) * kLineBytes;
    fragment[matrix] = *static_cast<const uint32_t*>(__cvta_shared_to_generic(lines + swizzled(line, 4 * row)));
  }
}

// Loads `kCount` times 16 rows, `kApart` apart, by 32 bytes of K. A's registers go down the rows first, B's along K.
template <typename T, bool kTransposed, bool kRowsFirst, int kApart, int kCount>
OPFORGE_DEVICE void load_fragments(uint32_t (&fragments)[kCount][4], uint32_t panels, int first_row, int slice) {
  const int matrix = lane_index() / 8;
  const int line = lane_index() % 8;
  const int row = first_row + 8 * (kRowsFirst ? matrix % 2 : matrix / 2);
  const int k_half = 2 * slice + (kRowsFirst ? matrix / 2 : matrix % 2);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int own_row = row + kApart * i;
    if constexpr (!kTransposed) {
      load_matrices<false>(fragments[i], panels + own_row * kLineBytes + swizzled(line, 16 * k_half));
    } else if constexpr (sizeof(T) == 2) {
      load_matrices<true>(fragments[i], panels + own_row / kPanelLines * kPanelBytes + 8 * k_half * kLineBytes +
                                            swizzled(line, own_row % kPanelLines * 2));
    } else {
      load_words<kRowsFirst>(fragments[i], panels, first_row + kApart * i, slice);
    }
    if constexpr (kSame<T, float>) {
#pragma unroll
      for (uint32_t& word : fragments[i]) word = round_to_tf32(word);
    }
  }
}

// Where a warp's part of a tile starts.
struct Corner {
  int row;
  int column;
};

template <typename Tile, typename Product, bool kTransposeA, bool kTransposeB, typename Accumulator, int kSums>
OPFORGE_DEVICE void multiply_as(Accumulator (&sums)[kSums], uint32_t stage, const Corner& corner) {
  using A = typename Product::A;
  using B = typename Product::B;
  constexpr int kBApart = Product::kCount == 2 ? Tile::kBPanels / 2 * kPanelLines : 16;
#pragma unroll
  for (int slice = 0; slice < kLineBytes / 32; ++slice) {
    uint32_t a[Tile::kWarpRows / 16][4];
    uint32_t b[Tile::kWarpColumns / 16][4];
    load_fragments<A, kTransposeA, true, 16>(a, stage, corner.row, slice);
    load_fragments<B, kTransposeB, false, kBApart>(b, stage + Tile::kAPanels * kPanelBytes, corner.column, slice);
#pragma unroll
    for (int i = 0; i < kSums / 4; ++i) Mma<A, B>::run(sums + 4 * i, a[i / 4], b[i % 4 / 2] + i % 2 * 2);
  }
}

// Each layout has a step of its own, in which no branch keeps a load from starting early.
template <typename Tile, typename Epilogue, typename Accumulator, int kSums>
OPFORGE_DEVICE void multiply_step(Accumulator (&sums)[kSums], const Arguments<Epilogue>& arguments, uint32_t stage,
                                  const Corner& corner) {
  using Product = typename Epilogue::Product;
  constexpr bool kMayTransposeB = kReadsTransposed<Product>;
  constexpr bool kAlwaysTransposesA = Product::kSumsPositions;
  const bool chose_transposed_a = kMayTransposeA<Product> && arguments.a.transposed;
  if (kMayTransposeB && arguments.b[0].transposed) {
    if (chose_transposed_a)
      return multiply_as<Tile, Product, kMayTransposeA<Product>, kMayTransposeB>(sums, stage, corner);
    return multiply_as<Tile, Product, kAlwaysTransposesA, kMayTransposeB>(sums, stage, corner);
  }
  if (chose_transposed_a) return multiply_as<Tile, Product, kMayTransposeA<Product>, false>(sums, stage, corner);
  multiply_as<Tile, Product, kAlwaysTransposesA, false>(sums, stage, corner);
}

// The loaders stop at the group's end, but its start may lie within 16 bytes.
template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void trim_first_step(const Arguments<Epilogue>& arguments, const Work& work, uint32_t stage) {
  using T = typename Epilogue::Product::A;
  constexpr int kStepElements = kInLine<T>;
  const int first = work.group_first - work.k_origin;
  if (first == 0) return;
  trim_panels<T, Tile::kThreads>(stage, Tile::kAPanels * kPanelLines, arguments.a.transposed, first, kStepElements,
                                 threadIdx.x);
  trim_panels<T, Tile::kThreads>(stage + Tile::kAPanels * kPanelBytes, Tile::kBPanels * kPanelLines,
                                 arguments.b[0].transposed, first, kStepElements, threadIdx.x);
  __syncthreads();
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void compute_tile(const Arguments<Epilogue>& arguments, const Work& work) {
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;
  constexpr int kProducts = Product::kCount;
  constexpr int kBPanels = Tile::kBPanels / kProducts;
  constexpr int kSums = Tile::kWarpRows * Tile::kWarpColumns / kWarpSize;
  extern __shared__ __align__(128) uint8_t stages[];

  const GemmTask<Epilogue>& task = arguments.task;
  const int warp = warp_index();
  const Corner corner = {warp / 4 * Tile::kWarpRows, warp % 4 * Tile::kWarpColumns / kProducts};
  const auto k = static_cast<int>(task.end_k(work));
  using ALoader = FirstOperand<Product, PanelLoader<Product, Tile::kAPanels, Tile::kThreads>,
                               GatherLoader<typename Product::A, Tile::kAPanels, Tile::kThreads>,
                               PatchLoader<Product, Tile::kAPanels, Tile::kThreads>>;
  using BLoader = PanelLoader<Product, kBPanels, Tile::kThreads>;
  ALoader a(arguments.a, work, work.row, task.end_row(work), k);
  BLoader b(arguments.b[0], work, work.column, task.shape.n, k);
  BLoader second_b(arguments.b[kProducts - 1], work, work.column, task.shape.n, k);

  // The loop starts early, to fill the ring. Each turn refills the stage that the turn before it read.
  Accumulator sums[kSums] = {};
  int filling = 0;
#pragma unroll 1
  for (int step = 1 - Tile::kStages; step < work.steps; ++step) {
    wait_for_copies<Tile::kStages - 2>();
    __syncthreads();
    if (step + Tile::kStages - 1 < work.steps) {
      const uint32_t stage = shared_address(stages) + filling * Tile::kStageBytes;
      a.load_step(stage);
      b.load_step(stage + Tile::kAPanels * kPanelBytes);
      if constexpr (kProducts == 2) second_b.load_step(stage + (Tile::kAPanels + kBPanels) * kPanelBytes);
    }
    commit_copies();
    filling = filling + 1 == Tile::kStages ? 0 : filling + 1;
    if (step < 0) continue;

    const uint32_t oldest = shared_address(stages) + filling * Tile::kStageBytes;
    if (Product::kRagged == Ragged::kSum && step == 0) trim_first_step<Tile>(arguments, work, oldest);
    if constexpr (Product::kPromotes) {
      float partial[kSums] = {};
      multiply_step<Tile>(partial, arguments, oldest, corner);
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums[i] += partial[i];
    } else {
      multiply_step<Tile>(sums, arguments, oldest, corner);
    }
  }

  // The ring's memory now stages the results.
  __syncthreads();
  finish_fragments<1>(task, work, work.row + corner.row, work.column + corner.column, task.shape.n, sums,
                      reinterpret_cast<Accumulator*>(stages) + warp * kPatchElements);
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void run(const Gemm<Epilogue, Tile>& kernel) {
#if __CUDA_ARCH__ >= 800
  const Problems<Epilogue, Arguments<Epilogue>>& problems = kernel;
  await_previous_kernel();
  const auto own = assign(problems, blockIdx.x);
  if (own.work.steps >= 0) compute_tile<Tile>(own.arguments, own.work);
#endif
}

}  // namespace sm80
}  // namespace opforge
