// The Hopper kernel. A block stays on its multiprocessor and works through tiles: one thread feeds a ring of
// shared-memory stages through TMA, and each further warp group multiplies 64 rows of the tile with wgmma.
#pragma once

#include "sm90_loaders.cuh"
#include "sm90_store.cuh"
#include "sm90_wgmma.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// One thread's place in the ring. A stage's `full` barrier counts its bytes in; `empty` counts its readers out.
template <typename Tile>
struct Ring {
  uint32_t base;
  int length;
  int stage = 0;
  uint32_t lap = 0;  // parity

  OPFORGE_DEVICE uint32_t panel(int index) const { return base + stage * Tile::kStageBytes + index * kPanelBytes; }
  OPFORGE_DEVICE uint32_t full() const {
    return base + Tile::kStages * Tile::kStageBytes + Tile::kStagingBytes + stage * kBarrierBytes;
  }
  OPFORGE_DEVICE uint32_t empty() const { return full() + Tile::kStages * kBarrierBytes; }

  OPFORGE_DEVICE void advance() {
    if (++stage == length) {
      stage = 0;
      lap ^= 1;
    }
  }
};

// Calls `visit` with each of this block's tiles. The blocks of a cluster take tiles one below the other.
template <typename Tile, typename Epilogue, typename Visit>
OPFORGE_DEVICE void for_each_tile(const Arguments<Epilogue>& arguments, Visit visit) {
  const int shift = arguments.cluster - 1;
  for (int index = blockIdx.x >> shift; index < arguments.task.schedule.count(); index += gridDim.x >> shift) {
    Work work = arguments.task.schedule[index];
    work.row += (blockIdx.x & shift) * Tile::kRows;
    visit(work);
  }
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void produce(const Arguments<Epilogue>& arguments, Ring<Tile> ring) {
  using Product = typename Epilogue::Product;
  using T = typename Product::A;
  using Loader =
      Either<Product::kReadsPatches, PatchLoader<Product, Tile::kAPanels>, MatrixLoader<Product, Tile::kAPanels>>;
  constexpr int kStepElements = kLineBytes / sizeof(T);
  constexpr int kHalf = Tile::kColumns / 2;
  const int own_half = blockIdx.x % 2 * kHalf;
  const int a_bytes = (arguments.a.transposed ? Tile::kAPanels : 1) * arguments.a.box_bytes;
  bool has_b = false;

  for_each_tile<Tile>(arguments, [&](const Work& work) {
    Loader a(arguments.a, work);
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, ring.advance()) {
      const int k = step * kStepElements;
      const StepOfB b = a.step_of_b(work, k);
      wait_for_phase(ring.empty(), ring.lap ^ 1);
      has_b = has_b || (arguments.keeps_b && ring.lap == 1);
      arrive_expecting(ring.full(), a_bytes + (has_b ? 0 : Tile::kColumns * kLineBytes));
      a.load_step(ring.panel(0), k, ring.full());
      if (has_b) continue;
      if (arguments.cluster == 1) {
        load_rows<T, Tile::kColumns, false>(ring.panel(Tile::kAPanels), arguments.b, b.batch, work.column, b.k,
                                            ring.full());
      } else if constexpr (kHalf >= kPanelLines) {
        // Each block of the cluster loads half of B, for both.
        load_rows<T, kHalf, true>(ring.panel(Tile::kAPanels) + own_half * kLineBytes, arguments.b, b.batch,
                                  work.column + own_half, b.k, ring.full());
      }
    }
  });
}

// A stage is refilled by every block of the cluster, so each must hear that this warp has read it.
OPFORGE_DEVICE void release(uint32_t empty_barrier, int cluster) {
  if (cluster == 1) {
    if (lane_index() == 0) arrive(empty_barrier);
  } else if (lane_index() < cluster) {
    arrive_in_block(empty_barrier, lane_index());
  }
}

template <typename Product, bool kTransposeA, bool kTransposeB, bool kAccumulate, typename Accumulator, int kSums>
OPFORGE_DEVICE void issue_step(Accumulator (&sums)[kSums], uint32_t a, uint32_t b) {
  using Instruction = Wgmma<typename Product::A, typename Product::B>;
  begin_wgmmas();
  Instruction::template run<kTransposeA, kTransposeB, kAccumulate>(sums, describe_panels<kTransposeA>(a, 0),
                                                                   describe_panels<kTransposeB>(b, 0));
#pragma unroll
  for (int slice = 1; slice < kWgmmasPerStep; ++slice) {
    Instruction::template run<kTransposeA, kTransposeB, true>(sums, describe_panels<kTransposeA>(a, slice),
                                                              describe_panels<kTransposeB>(b, slice));
  }
  commit_wgmmas();
}

// Keeps one step in flight behind the one being issued, so the tensor cores never drain.
template <typename Product, bool kTransposeA, bool kTransposeB, typename Tile, typename Accumulator, int kSums>
OPFORGE_DEVICE void multiply(Accumulator (&sums)[kSums], Ring<Tile>& ring, int group, int steps, int cluster) {
  uint32_t previous = 0;
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    wait_for_phase(ring.full(), ring.lap);
    issue_step<Product, kTransposeA, kTransposeB, true>(sums, ring.panel(group), ring.panel(Tile::kAPanels));
    wait_for_wgmmas<1>();
    if (step > 0) release(previous, cluster);
    previous = ring.empty();
  }
  wait_for_wgmmas<0>();
  pin(sums);
  release(previous, cluster);
}

template <typename Product, bool kTransposeA, typename Tile, typename Epilogue, int kSums>
OPFORGE_DEVICE void multiply_16_bit(float (&sums)[kSums], Ring<Tile>& ring, int group, int steps,
                                    const Arguments<Epilogue>& arguments) {
  if (arguments.b.transposed) {
    multiply<Product, kTransposeA, true>(sums, ring, group, steps, arguments.cluster);
  } else {
    multiply<Product, kTransposeA, false>(sums, ring, group, steps, arguments.cluster);
  }
}

// Each step's sum starts from zero and is added in float32, at most 160 columns at a time to fit the registers.
// While one warp group adds, the other has the tensor cores.
template <typename Product, typename Tile, int kSums>
OPFORGE_DEVICE void multiply_promoting(float (&sums)[kSums], Ring<Tile>& ring, int group, int steps, int cluster) {
  constexpr int kPartial = kSums > 80 ? 64 : kSums;
  float partial[kPartial] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    wait_for_phase(ring.full(), ring.lap);
#pragma unroll
    for (int first = 0; first < kSums; first += kPartial) {
      pin(partial);
      issue_step<Product, false, false, false>(partial, ring.panel(group), ring.panel(Tile::kAPanels + first / 32));
      wait_for_wgmmas<0>();
      pin(partial);
      if (first + kPartial == kSums) release(ring.empty(), cluster);
#pragma unroll
      for (int i = 0; i < kPartial; ++i) sums[first + i] += partial[i];
    }
  }
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void consume(const Arguments<Epilogue>& arguments, Ring<Tile> ring, int warp, uint8_t* staging) {
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;
  using Inputs = typename Epilogue::Inputs;
  const GemmTask<Epilogue>& task = arguments.task;
  const int group = warp / 4;
  int turn = 0;

  for_each_tile<Tile>(arguments, [&](const Work& work) {
    const Strip strip = {work.batch, work.row + warp * kPatchRows, work.column};
    if (arguments.stores_through_tma)
      prefetch_inputs<Tile::kColumns>(Inputs{}, typename Inputs::Positions{}, task, strip);

    // Transposition is part of the instruction, so each pairing has its own loop; they share the epilogue.
    Accumulator sums[Tile::kColumns / 2] = {};
    if constexpr (Product::kPromotes) {
      multiply_promoting<Product>(sums, ring, group, work.steps, arguments.cluster);
    } else if constexpr (sizeof(typename Product::A) != 2 || Tile::kColumns % kPanelLines != 0) {
      multiply<Product, false, false>(sums, ring, group, work.steps, arguments.cluster);
    } else if constexpr (Product::kReadsPatches) {
      multiply_16_bit<Product, Product::kSumsPositions>(sums, ring, group, work.steps, arguments);
    } else if (arguments.a.transposed) {
      multiply_16_bit<Product, true>(sums, ring, group, work.steps, arguments);
    } else {
      multiply_16_bit<Product, false>(sums, ring, group, work.steps, arguments);
    }

    if (!arguments.stores_through_tma) {
      finish_fragments<Tile::kColumns / kPatchColumns>(task, work, strip.row, strip.column, sums,
                                                       reinterpret_cast<Accumulator*>(staging));
    } else if (strip.row < task.shape.m) {
      store_strip(Inputs{}, typename Inputs::Positions{}, task, arguments.out, strip, sums, staging, turn);
    }
  });
  __syncwarp();
  if (is_elected()) wait_for_stores<0>();
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void run(const Gemm<Epilogue, Tile>& arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ uint8_t unaligned[];
  uint8_t* shared = unaligned + (-shared_address(unaligned) & (Tile::kAlignment - 1));
  // The shuffle keeps the address in a register; otherwise it is worked out again, slowly, at every step.
  const Ring<Tile> ring = {__shfl_sync(~0U, shared_address(shared), 0), arguments.stages};
  const int warp = warp_index();

  if (threadIdx.x == 0) {
    prefetch_map(arguments.a.map);
    prefetch_map(arguments.b.map);
    for (Ring<Tile> each = ring; each.lap == 0; each.advance()) {
      init_barrier(each.full(), 1);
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
    if constexpr (Tile::kAPanels == 2) shrink_registers<40>();
    if (warp == 0 && is_elected()) produce(arguments, ring);
    if (arguments.cluster > 1) sync_cluster();
  } else {
    if constexpr (Tile::kAPanels == 2) grow_registers<232>();
    consume(arguments, ring, warp - 4, shared + Tile::kStages * Tile::kStageBytes + (warp - 4) * kWarpStagingBytes);
    if (arguments.cluster > 1) sync_cluster();
  }
#endif
}

}  // namespace sm90
}  // namespace opforge
