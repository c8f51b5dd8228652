// Small device operations that every kernel family uses.
#pragma once

#include "../core/numbers.h"
#include "../kernels/bounds.h"

namespace opforge OPFORGE_HIDDEN {

OPFORGE_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// The shuffle tells the compiler that the value is the same across the warp.
OPFORGE_DEVICE int warp_index() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0); }

OPFORGE_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The shuffle keeps the address in a register; otherwise it is worked out again, slowly, at every step of a loop.
OPFORGE_DEVICE uint32_t held_shared_address(const void* pointer) {
  return __shfl_sync(~0U, shared_address(pointer), 0);
}

OPFORGE_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

OPFORGE_DEVICE void await_previous_kernel_alone() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// From sm_90 a kernel is launched while the one before it drains. Call this before writing global memory, or trusting
// what was read from it.
OPFORGE_DEVICE void await_previous_kernel() {
  await_previous_kernel_alone();
  let_next_kernel_start();
}

OPFORGE_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Neighbouring elements that move in one instruction. They stay whole words until they are used, so that
// a load never has to be waited for where it is issued.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Packed {
  static constexpr int kBytes = sizeof(T) * kCount;
  using Bits = Unsigned<sizeof(T)>;
  using Word = Unsigned<sizeof(T) == 8 ? 8 : (kBytes < 4 ? kBytes : 4)>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(T);

  Word words[kCount / kPerWord];

  OPFORGE_DEVICE T operator[](int index) const {
    return bit_cast<T>(static_cast<Bits>(words[index / kPerWord] >> (index % kPerWord * 8 * sizeof(T))));
  }

  // The element's bits must still be zero.
  OPFORGE_DEVICE void fill(int index, T value) {
    words[index / kPerWord] |= static_cast<Word>(Word{bit_cast<Bits>(value)} << (index % kPerWord * 8 * sizeof(T)));
  }
};

using Chunk = Packed<uint32_t, 4>;  // the most that a thread moves at once

// Elements from `count` on are not read, and are zero.
template <int kCount, typename T>
OPFORGE_DEVICE Packed<T, kCount> read_strided(const T* source, int64_t stride, int count) {
  Packed<T, kCount> elements = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i, source += stride) elements.fill(i, i < count ? *source : T{});
  return elements;
}

template <typename T, int kCount>
OPFORGE_DEVICE void write_strided(T* destination, const int64_t& stride, int count, const Packed<T, kCount>& elements) {
#pragma unroll
  for (int i = 0; i < kCount; ++i, destination += stride) {
    if (i < count) *destination = elements[i];
  }
}

// Left to itself, the compiler sometimes stores word by word.
template <typename T, int kCount>
OPFORGE_DEVICE void write_whole(void* target, const Packed<T, kCount>& values) {
  if constexpr (sizeof(values) <= 4) {
    *static_cast<Packed<T, kCount>*>(target) = values;
  } else if constexpr (sizeof(values) == 8) {
    const auto pair = bit_cast<Packed<uint32_t, 2>>(values);
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(target), "r"(pair.words[0]), "r"(pair.words[1]) : "memory");
  } else {
    const auto all = bit_cast<Packed<uint32_t, sizeof(values) / 4>>(values);
#pragma unroll
    for (int i = 0; i < sizeof(values) / 4; i += 4) {
      asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(static_cast<uint32_t*>(target) + i),
                   "r"(all.words[i]), "r"(all.words[i + 1]), "r"(all.words[i + 2]), "r"(all.words[i + 3])
                   : "memory");
    }
  }
}

// Leaves the piece as it is unless it is wanted. An `if` might become a branch, which later loads would wait behind.
#define OPFORGE_READ_IF(bits, kind)                                                       \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u" bits " %0, [%1]; }" \
               : kind(word)                                                               \
               : "l"(source), "r"(+is_wanted)                                             \
               : "memory")

template <typename Piece>
OPFORGE_DEVICE void read_if(Piece& piece, const void* source, bool is_wanted) {
  if constexpr (sizeof(Piece) == sizeof(Chunk)) {
    auto chunk = bit_cast<Chunk>(piece);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(chunk.words[0]), "+r"(chunk.words[1]), "+r"(chunk.words[2]), "+r"(chunk.words[3])
                 : "l"(source), "r"(+is_wanted)
                 : "memory");
    piece = bit_cast<Piece>(chunk);
  } else {
    using Bits = Unsigned<sizeof(Piece)>;
    Either<sizeof(Piece) == 1, uint16_t, Bits> word = bit_cast<Bits>(piece);
    if constexpr (sizeof(Piece) == 1) OPFORGE_READ_IF("8", "+h");
    if constexpr (sizeof(Piece) == 2) OPFORGE_READ_IF("16", "+h");
    if constexpr (sizeof(Piece) == 4) OPFORGE_READ_IF("32", "+r");
    if constexpr (sizeof(Piece) == 8) OPFORGE_READ_IF("64", "+l");
    piece = bit_cast<Piece>(static_cast<Bits>(word));
  }
}
#undef OPFORGE_READ_IF

template <typename T, int kCount, typename From>
OPFORGE_DEVICE Packed<T, kCount> round_all_to(const From (&values)[kCount]) {
  Packed<T, kCount> packed = {};
#if __CUDA_ARCH__ >= 800
  // Converting two at a time runs at full rate; one at a time does not.
  if constexpr (kSame<From, float> && kIsNarrowFloat<T> && sizeof(T) == 2) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      if constexpr (kSame<T, float16>) {
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(packed.words[i / 2]) : "f"(values[i]), "f"(values[i + 1]));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(packed.words[i / 2]) : "f"(values[i]), "f"(values[i + 1]));
      }
    }
  } else if constexpr (kSame<From, float> && kIsFloat8<T> && __CUDA_ARCH__ >= 890) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      uint16_t pair;
      if constexpr (kSame<T, float8_e4m3fn>) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(values[i]), "f"(values[i + 1]));
      } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(values[i]), "f"(values[i + 1]));
      }
      packed.words[i / 4] |= uint32_t{pair} << i % 4 * 8;
    }
  } else if constexpr (kSame<From, float> && (kSame<T, int8_t> || kSame<T, uint8_t>)) {
    // Each step shifts the word up and puts two more results below.
#pragma unroll
    for (int i = kCount - 2; i >= 0; i -= 2) {
      uint32_t word = packed.words[i / 4];
      const int low = __float2int_rn(values[i]);
      const int high = __float2int_rn(values[i + 1]);
      if constexpr (kSame<T, int8_t>) {
        asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
      } else {
        asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
      }
      packed.words[i / 4] = word;
    }
  } else
#endif
  {
#pragma unroll
    for (int i = 0; i < kCount; ++i) packed.fill(i, round_to<T>(values[i]));
  }
  return packed;
}

}  // namespace opforge
