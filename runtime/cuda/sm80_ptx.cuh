// Ampere's asynchronous copies and warp-wide matrix instructions.
#pragma once

#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm80 {

// Copies `bytes` (0 to 16) and fills the rest of the 16 with zeros.
OPFORGE_DEVICE void copy_async(uint32_t destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(bytes) : "memory");
}

OPFORGE_DEVICE void copy_async_or_zero(uint32_t destination, const void* source, bool copies) {
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(destination),
      "l"(source), "r"(+copies)
      : "memory");
}

OPFORGE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
OPFORGE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Leaves L1 to what is read again, and has DRAM give two lines at once.
OPFORGE_DEVICE Chunk read_once_or_zero(const void* source, bool is_wanted) {
  Chunk chunk = {};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(chunk.words[0]), "+r"(chunk.words[1]), "+r"(chunk.words[2]), "+r"(chunk.words[3])
      : "l"(source), "r"(+is_wanted)
      : "memory");
  return chunk;
}

// Four matrices of 8 lines by 16 bytes; lane i gives the address of line i % 8 of matrix i / 8.
template <bool kTranspose>
OPFORGE_DEVICE void load_matrices(uint32_t* words, uint32_t address) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

// Ties go to even where that is one instruction, and otherwise away from zero, which takes several.
OPFORGE_DEVICE uint32_t round_to_tf32(uint32_t word) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(bit_cast<float>(word)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(bit_cast<float>(word)));
#endif
  return word;
}

// The instruction itself would truncate a float.
template <typename T, int kCount>
OPFORGE_DEVICE Packed<T, kCount> to_operands(const T (&elements)[kCount]) {
  Packed<T, kCount> packed = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    packed.fill(i, elements[i]);
    if constexpr (kSame<T, float>) packed.words[i] = round_to_tf32(packed.words[i]);
  }
  return packed;
}

// Two of a word's four fp8 values as float16, exactly, for chips without fp8 instructions.
template <typename T>
OPFORGE_DEVICE uint32_t to_float16_pair(uint32_t word, int pair) {
  const uint32_t raised = __byte_perm(word, 0, pair == 0 ? 0x1404 : 0x3424);
  if constexpr (kSame<T, float8_e5m2>) {
    return raised;
  } else {
#if __CUDA_ARCH__ >= 890
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(word >> 16 * pair)));
#else
    // Only NaN, being all ones, carries into the exponent's top bit. Multiplying by 256 mends the bias.
    const uint32_t magnitude = (raised & 0x7f007f00) >> 1;
    uint32_t halves = (raised & 0x80008000) | magnitude | ((magnitude + 0x00800080) & 0x40004000);
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5c005c00));
#endif
    return halves;
  }
}

// sums[16 x 8] += a[16 rows x 32 bytes] * b[8 rows x 32 bytes]
template <typename A, typename B>
struct Mma {
  static OPFORGE_DEVICE void run(float* sums, const uint32_t* a, const uint32_t* b);
};

#define OPFORGE_MMA(A, B, Accumulator, types, kind)                                                         \
  template <>                                                                                               \
  struct Mma<A, B> {                                                                                        \
    static OPFORGE_DEVICE void run(Accumulator* sums, const uint32_t* a, const uint32_t* b) {               \
      asm("mma.sync.aligned.m16n8" types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
          : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                      \
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                              \
    }                                                                                                       \
  };

OPFORGE_MMA(float16, float16, float, "k16.row.col.f32.f16.f16.f32", "+f")
OPFORGE_MMA(bfloat16, bfloat16, float, "k16.row.col.f32.bf16.bf16.f32", "+f")
OPFORGE_MMA(float, float, float, "k8.row.col.f32.tf32.tf32.f32", "+f")
OPFORGE_MMA(int8_t, int8_t, int32_t, "k32.row.col.s32.s8.s8.s32", "+r")
OPFORGE_MMA(int8_t, uint8_t, int32_t, "k32.row.col.s32.s8.u8.s32", "+r")
OPFORGE_MMA(uint8_t, int8_t, int32_t, "k32.row.col.s32.u8.s8.s32", "+r")
OPFORGE_MMA(uint8_t, uint8_t, int32_t, "k32.row.col.s32.u8.u8.s32", "+r")
// Hopper accepts these too, but emulates them with more registers than the code below takes.
#if __CUDA_ARCH__ >= 890 && __CUDA_ARCH__ != 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
OPFORGE_MMA(float8_e4m3fn, float8_e4m3fn, float, "k32.row.col.f32.e4m3.e4m3.f32", "+f")
OPFORGE_MMA(float8_e4m3fn, float8_e5m2, float, "k32.row.col.f32.e4m3.e5m2.f32", "+f")
OPFORGE_MMA(float8_e5m2, float8_e4m3fn, float, "k32.row.col.f32.e5m2.e4m3.f32", "+f")
OPFORGE_MMA(float8_e5m2, float8_e5m2, float, "k32.row.col.f32.e5m2.e5m2.f32", "+f")
#endif
#undef OPFORGE_MMA

// fp8 without its instruction: two float16 products. Both operands order K alike, which is all a sum needs.
template <typename A, typename B>
OPFORGE_DEVICE void Mma<A, B>::run(float* sums, const uint32_t* a, const uint32_t* b) {
#pragma unroll
  for (int pair = 0; pair < 2; ++pair) {
    const uint32_t a_halves[4] = {to_float16_pair<A>(a[0], pair), to_float16_pair<A>(a[1], pair),
                                  to_float16_pair<A>(a[2], pair), to_float16_pair<A>(a[3], pair)};
    const uint32_t b_halves[2] = {to_float16_pair<B>(b[0], pair), to_float16_pair<B>(b[1], pair)};
    Mma<float16, float16>::run(sums, a_halves, b_halves);
  }
}

}  // namespace sm80
}  // namespace opforge
