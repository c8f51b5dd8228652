// Hopper's barriers and its copy engine (TMA). Shared-memory addresses are 32-bit offsets.
#pragma once

#include "../kernels/sm90.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

struct Coordinates {
  int element;
  int line;
  int inner_batch;
  int outer_batch;
};

// True in one lane of the warp, always the same. Unlike a test of the lane's index, this lets the compiler
// keep a copy's operands in uniform registers.
OPFORGE_DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// Lanes cannot share the work: they would take turns, with a fence for each.
template <int kCount>
OPFORGE_DEVICE void init_barriers(uint32_t first, int arrivals) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(first + i * kBarrierBytes), "r"(arrivals) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// It orders no memory: that would wait for every store to land.
OPFORGE_DEVICE void sync_cluster() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Whose threads may have written what is read after a wait.
enum class Scope { kBlock, kCluster };

template <Scope kWriters>
OPFORGE_DEVICE bool has_phase_ended(uint32_t barrier, uint32_t parity) {
  uint32_t ended = 0;
  if constexpr (kWriters == Scope::kBlock) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(barrier), "r"(parity)
        : "memory");
  }
  return ended != 0;
}

template <Scope kWriters = Scope::kBlock>
OPFORGE_DEVICE void wait_for_phase(uint32_t barrier, uint32_t parity) {
#ifdef OPFORGE_DEBUG
  const long long start = clock64();
#endif
  while (!has_phase_ended<kWriters>(barrier, parity)) {
#ifdef OPFORGE_DEBUG
    // Some ten seconds: a lost arrival ends the process instead of hanging the GPU.
    if (clock64() - start > (1LL << 34)) __trap();
#endif
  }
}

OPFORGE_DEVICE void arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// One arrival, once this thread's cp.async copies so far have landed.
OPFORGE_DEVICE void arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// The numbers of the block's named barriers. Each of two warp groups signals on one, and meets on another.
constexpr int kBlockBarrier = 0;
constexpr int kConsumersBarrier = 1;
constexpr int kFirstSignalBarrier = 2;
constexpr int kFirstGroupBarrier = 4;

// Unlike __syncthreads, warps may come to it in different branches.
template <int kThreads>
OPFORGE_DEVICE void sync_block() {
  __syncwarp();
  asm volatile("bar.sync %0, %1;" ::"n"(kBlockBarrier), "n"(kThreads) : "memory");
}

template <int kThreads>
OPFORGE_DEVICE void sync_consumers() {
  asm volatile("bar.sync %0, %1;" ::"n"(kConsumersBarrier), "n"(kThreads) : "memory");
}

// One warp group signals, and one other waits.
OPFORGE_DEVICE void signal_as_group(int own) {
  asm volatile("bar.arrive %0, 256;" ::"r"(kFirstSignalBarrier + own) : "memory");
}
OPFORGE_DEVICE void await_group(int other) {
  asm volatile("bar.sync %0, 256;" ::"r"(kFirstSignalBarrier + other) : "memory");
}

// Among the four warps of a group of consumers.
OPFORGE_DEVICE void sync_group() {
  asm volatile("bar.sync %0, 128;" ::"r"(kFirstGroupBarrier + threadIdx.x / 128 - 1) : "memory");
}

// The same place in the shared memory of one of the cluster's blocks.
OPFORGE_DEVICE uint32_t address_in_block(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

OPFORGE_DEVICE void arrive_in_cluster(uint32_t barrier, bool is_wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(barrier),
               "r"(+is_wanted)
               : "memory");
}

// Writes the words, and then arrives.
OPFORGE_DEVICE void pass_words(uint32_t address, int4 words, uint32_t barrier) {
  asm volatile("st.shared.v4.b32 [%0], {%2, %3, %4, %5}; mbarrier.arrive.shared::cta.b64 _, [%1];" ::"r"(address),
               "r"(barrier), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

// The barrier counts the words' bytes in, which spares a fence across the cluster.
OPFORGE_DEVICE void pass_words_to_block(uint32_t address, int4 words, uint32_t barrier, int rank) {
  address = address_in_block(address, rank);
  barrier = address_in_block(barrier, rank);
  asm volatile("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], 16;" ::"r"(barrier) : "memory");
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(address),
      "r"(barrier), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
      : "memory");
}

OPFORGE_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Lines that are read once leave L2 first, so that they push out nothing that is wanted again. The other policy is
// that of a load with no hint.
OPFORGE_DEVICE uint64_t cache_policy(bool is_read_once) {
  uint64_t once;
  uint64_t usual;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(once));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(usual));
  return is_read_once ? once : usual;
}

// Elements outside the tensor arrive as zeros. For a pair, the box fills the same address, and signals the same
// barrier, in both blocks of the cluster.
template <bool kIsForPair>
OPFORGE_DEVICE void load_box(uint32_t destination, const TensorMap& map, Coordinates at, uint32_t barrier,
                             uint64_t policy) {
  if constexpr (kIsForPair) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], %7, %8;" ::"r"(destination),
        "l"(&map), "r"(barrier), "r"(at.element), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch),
        "h"(uint16_t{3}), "l"(policy)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(destination),
        "l"(&map), "r"(barrier), "r"(at.element), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch), "l"(policy)
        : "memory");
  }
}

// A line for each of a run of filter positions, the first of which starts at `pixel`; each is read `tap` further on.
// Both count depth, height, width; a flat map has no depth.
template <bool kIsFlat>
OPFORGE_DEVICE void load_patches(uint32_t destination, const TensorMap& map, int image, const int (&pixel)[3],
                                 const uint16_t (&tap)[3], int channel, uint32_t barrier) {
  if constexpr (kIsFlat) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(destination),
        "l"(&map), "r"(barrier), "r"(channel), "r"(pixel[2]), "r"(pixel[1]), "r"(image), "h"(tap[2]), "h"(tap[1])
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(destination),
        "l"(&map), "r"(barrier), "r"(channel), "r"(pixel[2]), "r"(pixel[1]), "r"(pixel[0]), "r"(image), "h"(tap[2]),
        "h"(tap[1]), "h"(tap[0])
        : "memory");
  }
}

// Elements outside the tensor are dropped.
OPFORGE_DEVICE void store_box(const TensorMap& map, Coordinates at, uint32_t source) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
               "r"(source), "r"(at.element), "r"(at.line), "r"(at.inner_batch), "r"(at.outer_batch)
               : "memory");
}

// Four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one row, and a pair of each matrix.
OPFORGE_DEVICE void store_matrices(uint32_t row, uint32_t first, uint32_t second, uint32_t third, uint32_t fourth) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(first), "r"(second),
               "r"(third), "r"(fourth)
               : "memory");
}

OPFORGE_DEVICE void store_matrices_transposed(uint32_t row, uint32_t first, uint32_t second, uint32_t third,
                                              uint32_t fourth) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(first),
               "r"(second), "r"(third), "r"(fourth)
               : "memory");
}

OPFORGE_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns once all but this thread's last `kPending` stores have read their shared memory.
template <int kPending>
OPFORGE_DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

OPFORGE_DEVICE void show_writes_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int kRegisters>
OPFORGE_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
OPFORGE_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace sm90
}  // namespace opforge
