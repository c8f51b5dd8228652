// The Hopper kernel. A block stays on its multiprocessor and works through tiles: one thread feeds a ring of
// shared-memory stages through TMA, and each further warp group multiplies 64 rows of the tile with wgmma.
#pragma once

#include "assignment.cuh"
#include "sm90_loaders.cuh"
#include "sm90_multiply.cuh"
#include "sm90_store.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// Calls `visit` with each of this block's tiles. The blocks of a cluster take tiles one below the other.
template <typename Epilogue, typename Tile, typename Visit>
OPFORGE_DEVICE void for_each_tile(const Gemm<Epilogue, Tile>& kernel, Visit visit) {
  const Problems<Epilogue, Arguments<Epilogue>>& problems = kernel;
  const int shift = first_problem(problems).cluster - 1;
  for (int index = blockIdx.x >> shift; index < count_assignments(problems); index += gridDim.x >> shift) {
    auto own = assign(problems, index);
    if (Epilogue::Product::kRagged == Ragged::kRows && own.work.steps < 0) break;
    own.work.row += (blockIdx.x & shift) * Tile::kRows;
    visit(own.arguments, own.work);
  }
}

// Each block of a cluster loads half of B, for both. Of two products, each has one half.
template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void load_b(uint32_t destination, const Arguments<Epilogue>& arguments, int column, const StepOfB& step,
                           uint32_t barrier) {
  using T = typename Epilogue::Product::B;
  constexpr int kProducts = Epilogue::Product::kCount;
  constexpr int kHalf = Tile::kColumns / 2;
  if (arguments.cluster == 1) {
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      load_rows<T, Tile::kColumns / kProducts, false>(destination + i * kHalf * kLineBytes, arguments.b[i], step.batch,
                                                      column, step.k, barrier);
    }
  } else if constexpr (kHalf >= kPanelLines && !Epilogue::Product::kIsListed) {
    const int half = blockIdx.x % 2;
    load_rows<T, kHalf, true>(destination + half * kHalf * kLineBytes, arguments.b[kProducts == 2 ? half : 0],
                              step.batch, column + (kProducts == 2 ? 0 : half * kHalf), step.k, barrier);
  }
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void produce(const Gemm<Epilogue, Tile>& kernel, Ring<Tile> ring) {
  using Product = typename Epilogue::Product;
  using Loader =
      FirstOperand<Product, MatrixLoader<Product, Tile::kAPanels>, AbsentLoader, PatchLoader<Product, Tile::kAPanels>>;
  constexpr int kStepElements = kLineBytes / sizeof(typename Product::A);
  bool has_b = false;

  for_each_tile(kernel, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    const int a_bytes = (arguments.a.transposed ? Tile::kAPanels : 1) * arguments.a.box_bytes;
    Loader a(arguments.a, work);
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
      const int k = work.k_origin + step * kStepElements;
      const StepOfB b = a.step_of_b(work, k);
      wait_for_phase(ring.empty(), ring.lap ^ 1);
      has_b = has_b || (arguments.keeps_b && ring.lap == 1);
      arrive_expecting(ring.full(), a_bytes + (has_b ? 0 : Tile::kColumns * kLineBytes));
      a.load_step(ring.panel(0), k, ring.full());
      if (!has_b) load_b<Tile>(ring.panel(Tile::kAPanels), arguments, work.column, b, ring.full());
    }
  });
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void gather(const Gemm<Epilogue, Tile>& kernel, Ring<Tile> ring, int panel) {
  for_each_tile(kernel, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    const GemmTask<Epilogue>& task = arguments.task;
    const RowCopier<typename Epilogue::Product::A> rows(arguments.a.matrix, work.batch, work.row + panel * kPanelLines,
                                                        task.end_row(work));
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
      wait_for_phase(ring.empty(), ring.lap ^ 1);
      rows.copy_step(ring.panel(panel), step, static_cast<int>(task.shape.k));
      arrive_after_copies(ring.full());
    }
  });
  sm80::commit_copies();
  sm80::wait_for_copies<0>();
}

template <int kResult = 0, typename Epilogue, typename Sums>
OPFORGE_DEVICE void store_results(const Arguments<Epilogue>& arguments, const Strip& strip, int rows, const Sums& sums,
                                  uint8_t* staging, int& turn) {
  using Inputs = typename Epilogue::Inputs;
  store_strip<kResult>(Inputs{}, typename Inputs::Positions{}, arguments, strip, rows, sums, staging, turn);
  if constexpr (kResult + 1 < kResultCount<Epilogue>)
    store_results<kResult + 1>(arguments, strip, rows, sums, staging, turn);
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void consume(const Gemm<Epilogue, Tile>& kernel, Ring<Tile> ring, int warp, uint8_t* staging) {
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;
  using Inputs = typename Epilogue::Inputs;
  int turn = 0;

  for_each_tile(kernel, [&](const Arguments<Epilogue>& arguments, const Work& work) {
    const GemmTask<Epilogue>& task = arguments.task;
    const Consumer<Epilogue, Tile> consumer = {arguments, work, ring, warp / 4};
    if (Product::kRagged == Ragged::kRows && work.row + consumer.group * kPanelLines >= work.group_end)
      return pass_over_steps(consumer);

    const Strip strip = {work.batch, work.row + warp * kPatchRows, work.column};
    if (arguments.stores_through_tma)
      prefetch_inputs<Tile::kColumns / Product::kCount>(Inputs{}, typename Inputs::Positions{}, task, strip);
    Accumulator sums[Tile::kColumns / 2] = {};
    multiply(sums, consumer);

    if (!arguments.stores_through_tma) {
      // The problem before this one may have left stores that still read the staging buffers.
      if constexpr (Product::kIsListed) {
        if (is_elected()) wait_for_stores<0>();
        __syncwarp();
      }
      finish_fragments<Tile::kColumns / kPatchColumns>(task, work, strip.row, strip.column, sums,
                                                       reinterpret_cast<Accumulator*>(staging));
    } else if (strip.row < task.end_row(work)) {
      store_results(arguments, strip, task.end_row(work) - strip.row, sums, staging, turn);
    }
  });
  __syncwarp();
  if (is_elected()) wait_for_stores<0>();
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void run(const Gemm<Epilogue, Tile>& kernel) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int kGatheringWarps = Epilogue::Product::kGathers ? Tile::kAPanels : 0;
  const Problems<Epilogue, Arguments<Epilogue>>& problems = kernel;
  const Arguments<Epilogue>& arguments = first_problem(problems);
  extern __shared__ uint8_t unaligned[];
  uint8_t* shared = unaligned + (-shared_address(unaligned) & (Tile::kAlignment - 1));
  // The shuffle keeps the address in a register; otherwise it is worked out again, slowly, at every step.
  const Ring<Tile> ring = {__shfl_sync(~0U, shared_address(shared), 0), arguments.stages};
  const int warp = warp_index();

  if (threadIdx.x == 0) {
    if constexpr (kGatheringWarps == 0) prefetch_map(arguments.a.map);
    for (const Operand& b : arguments.b) prefetch_map(b.map);
    for (Ring<Tile> each = ring; each.lap == 0; each.advance()) {
      init_barrier(each.full(), 1 + kGatheringWarps * kWarpSize);
      init_barrier(each.empty(), Tile::kConsumerWarps * arguments.cluster);
    }
    publish_barriers();
  }
  __syncthreads();
  if (arguments.cluster > 1) sync_cluster();
  await_previous_kernel();

  // Two consumer warp groups hold large tiles, and need registers that the producer can spare.
  // A block may not exit while its partner can still signal its barriers.
  if (warp < 4) {
    if constexpr (Tile::kAPanels == 2) shrink_registers<(kGatheringWarps > 0 ? 56 : 40)>();
    if (warp == 0 && is_elected()) produce(kernel, ring);
    if constexpr (kGatheringWarps > 0) {
      if (warp >= 1 && warp <= kGatheringWarps) gather(kernel, ring, warp - 1);
    }
    if (arguments.cluster > 1) sync_cluster();
  } else {
    if constexpr (Tile::kAPanels == 2) grow_registers<(kGatheringWarps > 0 ? 224 : 232)>();
    consume(kernel, ring, warp - 4, shared + Tile::kStages * Tile::kStageBytes + (warp - 4) * kWarpStagingBytes);
    if (arguments.cluster > 1) sync_cluster();
  }
#endif
}

}  // namespace sm90
}  // namespace opforge
