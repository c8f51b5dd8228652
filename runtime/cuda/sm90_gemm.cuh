// The Hopper kernel. A block stays on its multiprocessor and works through tiles: its first warp group feeds a ring
// of shared-memory stages through TMA, and each further one multiplies 64 rows of a tile with wgmma.
#pragma once

#include "finish.cuh"
#include "sm90_epilogue.cuh"
#include "sm90_multiply.cuh"
#include "sm90_produce.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// For tiles that are flipped, or whose result or inputs lie awkwardly.
template <typename Tile, typename Epilogue, typename Accumulator, int kSums>
OPFORGE_DEVICE void finish_otherwise(const Arguments<Epilogue>& arguments, const Work& work, Strip strip,
                                     const Accumulator (&sums)[kSums], Staging& staging) {
  if constexpr (kFlips<Epilogue, Tile>) {
    if (arguments.is_flipped) {
      strip.rows = arguments.end_row(work) - strip.row;  // with none, the warp still stores the sums of others
      return StripFinisher<Tile, Epilogue, true>(arguments, strip).finish(sums, staging);
    }
  }
  // The problem before this one may have left stores that still read the staging buffers.
  if constexpr (Epilogue::Product::kIsListed) {
    wait_for_stores<0>();
    __syncwarp();
  }
  finish_fragments<Tile::kColumns / kPatchColumns>(arguments.task, work, strip.row, strip.column,
                                                   strip.column + strip.columns, sums,
                                                   reinterpret_cast<Accumulator*>(staging.memory));
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void compute_tile(const Consumer<Epilogue, Tile>& consumer, Staging& staging, TileWalk<Epilogue>& walk) {
  using Product = typename Epilogue::Product;
  const Arguments<Epilogue>& arguments = consumer.arguments;
  const Work& work = consumer.work;
  const int row = work.row + consumer.first_row + consumer.warp % 4 * kPatchRows;
  const int columns = smaller(arguments.tile.columns / Product::kCount, arguments.end_column(work) - work.column);
  const int rows = arguments.finishes_by_rows ? arguments.task.end_row(work) - row : 0;
  const Strip strip = {work.batch, row, work.column, rows, columns};
  typename Product::Accumulator sums[Tile::kColumns / 2];
  await_operands(arguments);
  const int last = start_multiplying(sums, consumer);
  // The first inputs are asked for, and the next tile is found, while the last step is multiplied.
  StripFinisher<Tile, Epilogue, false> finisher(arguments, strip);
  walk.advance_early();
  end_multiplying(sums, consumer, last);

  if (!arguments.finishes_by_rows) {
    finish_otherwise<Tile>(arguments, work, strip, sums, staging);
  } else if (strip.rows > 0) {
    finisher.finish(sums, staging);
  }
}

template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void consume(TileWalk<Epilogue> walk, Ring ring, int warp, Staging staging) {
  for (int turn = 0;; turn ^= 1) {
    walk.advance();
    if (!walk.has_tile()) break;
    const Work work = walk.work();
    const Consumer<Epilogue, Tile> consumer = {walk.arguments(), work, ring, warp};
    const bool is_own = !consumer.takes_turns || turn == consumer.group;
    if (is_own && consumer.is_needed()) {
      compute_tile(consumer, staging, walk);
    } else if (is_own) {
      pass_over_steps(consumer);
    } else {
      ring.skip(work.steps);
      await_group(turn);
    }
  }
  wait_for_stores<0>();
}

// Each of four consumers' warps takes a part, while the producers find their first tile.
template <typename Epilogue>
OPFORGE_DEVICE void set_up(const Arguments<Epilogue>& arguments, const Ring& ring, int warp) {
  const int readers = arguments.tile.rows / kPatchRows * arguments.cluster.area();
  if (warp == 1 && is_elected()) init_barriers<kMostStages>(ring.full(), count_producers(arguments));
  if (kQueuesTiles<typename Epilogue::Product> && warp == 2 && is_elected()) TileQueue(ring.barriers).init();
  if (warp == 3 && is_elected()) init_barriers<kMostStages>(ring.empty(), readers);
  if (warp == 0 && is_elected() && (!Epilogue::Product::kReadsPatches || arguments.task.shape.k > 0)) {
    if constexpr (!Epilogue::Product::kGathers) prefetch_map(arguments.a.map);
    for (const Operand& b : arguments.b) {
      if (!kSizesLoads<Epilogue> || b.bytes > 0) prefetch_map(b.map);
    }
    if (arguments.has_result_maps) prefetch_map(arguments.results[0]);
  }
}

// DRAM then works while the block starts. L2 stays coherent, so this need not wait for the kernel before.
template <typename Tile, typename Epilogue>
OPFORGE_DEVICE void prefetch_openings(const Arguments<Epilogue>& arguments) {
  if constexpr (kHasOpenings<typename Epilogue::Product>) {
    constexpr int kThreads = Tile::kConsumerThreads;
    int line = blockIdx.x * kThreads + threadIdx.x - Tile::kProducerThreads;
#pragma unroll
    for (const Opening& opening : arguments.openings) {
      if (line >= 0 && line < opening.count()) prefetch_to_l2(opening.address_of(line));
      line -= opening.count();
    }
  }
}

template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void run(const Gemm<Epilogue, Tile>& kernel) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Registers = RegisterShares<Tile, Epilogue::Product::kGathers>;
  const Problems<Epilogue, Arguments<Epilogue>>& problems = kernel;
  const Arguments<Epilogue>& arguments = first_problem(problems);
  const Memory& memory = arguments.memory;
  const bool is_in_cluster = arguments.cluster.area() > 1;
  extern __shared__ uint8_t unaligned[];
  uint8_t* shared = unaligned + (-shared_address(unaligned) & (kAlignment - 1));
  const uint32_t base = held_shared_address(shared);
  const Ring ring = {base, base + kAlignment, memory.stage_bytes, memory.stages};
  const int warp = warp_index();

  // A block of a full wave starts only when one of the kernel before ends, so every instruction before its first load
  // is lost time. The roles part at once, and meet when the barriers are ready.
  const auto meet = [&] {
    sync_block<Tile::kThreads>();
    if (is_in_cluster) sync_cluster();
  };
  // A grouped product's tiles are listed by the kernel before. Otherwise a warp waits just before its first load.
  constexpr bool kReadsSpans = Epilogue::Product::kRagged != Ragged::kNone;

  if (warp < 4) {
    if constexpr (Registers::kAreMoved) shrink_registers<Registers::kOfProducer>();
    if constexpr (kReadsSpans) await_previous_kernel();
    TileWalk<Epilogue> walk(problems, TileQueue(base));
    walk.advance();
    meet();
    produce<Tile>(walk, ring, warp);
    if (is_in_cluster) sync_cluster();  // a block may not exit while its partner can still signal its barriers
  } else {
    set_up(arguments, ring, warp - 4);
    prefetch_openings<Tile>(arguments);
    meet();
    if constexpr (Registers::kAreMoved) grow_registers<Registers::kOfConsumer>();
    if constexpr (kReadsSpans) await_previous_kernel();
    consume<Tile>(TileWalk<Epilogue>(problems, TileQueue(base)), ring, warp - 4,
                  {shared + kAlignment + Tile::kRingBytes + (warp - 4) * Tile::kWarpStagingBytes});
    if (is_in_cluster) sync_cluster();
    // Whatever waits for this kernel then has both. The other blocks make room for those still to start.
    if (arguments.follows_sibling && blockIdx.x == gridDim.x - 1) await_previous_kernel();
  }
#endif
}

}  // namespace sm90
}  // namespace opforge
