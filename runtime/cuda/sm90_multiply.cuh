// The Hopper kernel's ring of stages, and the loops in which a consumer multiplies what arrives in it.
#pragma once

#include "groups.cuh"
#include "sm90_ptx.cuh"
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

// One warp's view of one tile's steps.
template <typename Epilogue, typename Tile>
struct Consumer {
  using Product = typename Epilogue::Product;
  const Arguments<Epilogue>& arguments;
  const Work& work;
  Ring<Tile>& ring;
  int group;  // of four warps, which has one panel of A

  OPFORGE_DEVICE void await_step(int step) const {
    wait_for_phase(ring.full(), ring.lap);
    if constexpr (Product::kGathers) show_writes_to_copy_engine();  // wgmma reads as that engine does
    if constexpr (Product::kRagged == Ragged::kSum) {
      using T = typename Product::A;
      constexpr int kStepElements = kLineBytes / sizeof(T);
      constexpr int kThreads = Tile::kConsumerWarps * kWarpSize;
      const int k = work.k_origin + step * kStepElements;
      if (k >= work.group_first && k + kStepElements <= work.group_end) return;
      const int first = larger(work.group_first - k, 0);
      const int end = smaller(work.group_end - k, kStepElements);
      const int thread = threadIdx.x - (Tile::kThreads - kThreads);
      trim_panels<T, Tile::kRows, kThreads>(ring.panel(0), arguments.a.transposed, first, end, thread);
      trim_panels<T, Tile::kColumns, kThreads>(ring.panel(Tile::kAPanels), arguments.b[0].transposed, first, end,
                                               thread);
      show_writes_to_copy_engine();
      sync_consumers<kThreads>();
    }
  }

  // A stage is refilled by every block of the cluster, so each must hear that this warp has read it.
  OPFORGE_DEVICE void release(uint32_t empty_barrier) const {
    if (Product::kIsListed || arguments.cluster == 1) {
      if (lane_index() == 0) arrive(empty_barrier);
    } else if (lane_index() < arguments.cluster) {
      arrive_in_block(empty_barrier, lane_index());
    }
  }
};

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
template <bool kTransposeA, bool kTransposeB, typename Epilogue, typename Tile, typename Accumulator, int kSums>
OPFORGE_DEVICE void multiply_as(Accumulator (&sums)[kSums], const Consumer<Epilogue, Tile>& consumer) {
  Ring<Tile>& ring = consumer.ring;
  uint32_t previous = 0;
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < consumer.work.steps; ++step, ring.advance()) {
    consumer.await_step(step);
    issue_step<typename Epilogue::Product, kTransposeA, kTransposeB, true>(sums, ring.panel(consumer.group),
                                                                           ring.panel(Tile::kAPanels));
    wait_for_wgmmas<1>();
    if (step > 0) consumer.release(previous);
    previous = ring.empty();
  }
  wait_for_wgmmas<0>();
  pin(sums);
  if (Epilogue::Product::kRagged != Ragged::kSum || consumer.work.steps > 0) consumer.release(previous);
}

template <bool kTransposeA, typename Epilogue, typename Tile, int kSums>
OPFORGE_DEVICE void multiply_16_bit(float (&sums)[kSums], const Consumer<Epilogue, Tile>& consumer) {
  if (consumer.arguments.b[0].transposed) {
    multiply_as<kTransposeA, true>(sums, consumer);
  } else {
    multiply_as<kTransposeA, false>(sums, consumer);
  }
}

// Each step's sum starts from zero and is added in float32, at most 160 columns at a time to fit the registers.
// While one warp group adds, the other has the tensor cores.
template <typename Epilogue, typename Tile, int kSums>
OPFORGE_DEVICE void multiply_promoting(float (&sums)[kSums], const Consumer<Epilogue, Tile>& consumer) {
  constexpr int kPartial = kSums > 80 ? 64 : kSums;
  Ring<Tile>& ring = consumer.ring;
  float partial[kPartial] = {};
#pragma unroll 1
  for (int step = 0; step < consumer.work.steps; ++step, ring.advance()) {
    consumer.await_step(step);
#pragma unroll
    for (int first = 0; first < kSums; first += kPartial) {
      pin(partial);
      issue_step<typename Epilogue::Product, false, false, false>(partial, ring.panel(consumer.group),
                                                                  ring.panel(Tile::kAPanels + first / 32));
      wait_for_wgmmas<0>();
      pin(partial);
      if (first + kPartial == kSums) consumer.release(ring.empty());
#pragma unroll
      for (int i = 0; i < kPartial; ++i) sums[first + i] += partial[i];
    }
  }
}

// Transposition is part of the instruction, so each pairing has its own loop; they share the epilogue.
template <typename Epilogue, typename Tile, typename Accumulator, int kSums>
OPFORGE_DEVICE void multiply(Accumulator (&sums)[kSums], const Consumer<Epilogue, Tile>& consumer) {
  using Product = typename Epilogue::Product;
  if constexpr (Product::kPromotes) {
    multiply_promoting(sums, consumer);
  } else if constexpr (sizeof(typename Product::A) != 2 || Tile::kColumns % kPanelLines != 0) {
    multiply_as<false, false>(sums, consumer);
  } else if constexpr (Product::kReadsPatches || Product::kGathers) {
    multiply_16_bit<Product::kSumsPositions>(sums, consumer);
  } else if (consumer.arguments.a.transposed) {
    multiply_16_bit<true>(sums, consumer);
  } else {
    multiply_16_bit<false>(sums, consumer);
  }
}

// For a panel that lies past its group's end. The other warp group then has the tensor cores to itself.
template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void pass_over_steps(const Consumer<Epilogue, Tile>& consumer) {
  Ring<Tile>& ring = consumer.ring;
#pragma unroll 1
  for (int step = 0; step < consumer.work.steps; ++step, ring.advance()) {
    wait_for_phase(ring.full(), ring.lap);
    __syncwarp();
    consumer.release(ring.empty());
  }
}

}  // namespace sm90
}  // namespace opforge
