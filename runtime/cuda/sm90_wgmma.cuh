// wgmma: four warps multiply 64 rows of A by up to 256 rows of B, from shared memory.
#pragma once

#include "../core/panels.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// A descriptor counts in units of 16 bytes. Its low word is a place, to which such units can be added.
constexpr int kDescriptorUnit = 16;

OPFORGE_DEVICE uint32_t place_of(uint32_t address) {
  constexpr uint32_t kToNextPanel = uint32_t{kPanelBytes / kDescriptorUnit} << 16;  // read for transposed operands
  return kToNextPanel | (address & 0x3ffff) / kDescriptorUnit;
}

// Its high word: a swizzle of 128 bytes, and the distance to the next eight lines.
constexpr uint32_t kPanelLayout = 1U << 30 | 8 * kLineBytes / kDescriptorUnit;

// An instruction takes a slice of 32 bytes of K, so a step is four.
template <bool kTransposed>
constexpr int kToNextSlice = (kTransposed ? 16 * kLineBytes : 32) / kDescriptorUnit;

template <int kPending>
OPFORGE_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stops the compiler from moving uses of the sums across this point: it cannot see that wgmma is asynchronous.
template <int kSums, typename Accumulator>
OPFORGE_DEVICE void pin(Accumulator* sums) {
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    if constexpr (kSame<Accumulator, float>) {
      asm volatile("" : "+f"(sums[i])::"memory");
    } else {
      asm volatile("" : "+r"(sums[i])::"memory");
    }
  }
}

// For sums that the first wgmma will overwrite.
template <int kSums, typename Accumulator>
OPFORGE_DEVICE void leave_undefined(Accumulator* sums) {
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    if constexpr (kSame<Accumulator, float>) {
      asm volatile("" : "=f"(sums[i]));
    } else {
      asm volatile("" : "=r"(sums[i]));
    }
  }
}

// Starts sums = a * b + (accumulates ? sums : 0), for one step at the places `a` and `b`.
template <typename A, typename B>
struct Wgmma;

// PTX wants every accumulator register named, and the types spelled in the opcode. A whole step is one statement,
// because each with so many operands is slow to compile.
// clang-format off
#define OPFORGE_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define OPFORGE_NAMES_24 OPFORGE_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define OPFORGE_NAMES_32 OPFORGE_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define OPFORGE_NAMES_40 OPFORGE_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define OPFORGE_NAMES_48 OPFORGE_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define OPFORGE_NAMES_56 OPFORGE_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define OPFORGE_NAMES_64 OPFORGE_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define OPFORGE_NAMES_72 OPFORGE_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define OPFORGE_NAMES_80 OPFORGE_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define OPFORGE_NAMES_88 OPFORGE_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define OPFORGE_NAMES_96 OPFORGE_NAMES_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define OPFORGE_NAMES_104 OPFORGE_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define OPFORGE_NAMES_112 OPFORGE_NAMES_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define OPFORGE_NAMES_120 OPFORGE_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define OPFORGE_NAMES_128 OPFORGE_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define OPFORGE_FOUR(kind, at) kind(sums[at]), kind(sums[(at) + 1]), kind(sums[(at) + 2]), kind(sums[(at) + 3])
#define OPFORGE_EIGHT(kind, at) OPFORGE_FOUR(kind, at), OPFORGE_FOUR(kind, (at) + 4)
#define OPFORGE_SUMS_16(kind) OPFORGE_EIGHT(kind, 0), OPFORGE_EIGHT(kind, 8)
#define OPFORGE_SUMS_24(kind) OPFORGE_SUMS_16(kind), OPFORGE_EIGHT(kind, 16)
#define OPFORGE_SUMS_32(kind) OPFORGE_SUMS_24(kind), OPFORGE_EIGHT(kind, 24)
#define OPFORGE_SUMS_40(kind) OPFORGE_SUMS_32(kind), OPFORGE_EIGHT(kind, 32)
#define OPFORGE_SUMS_48(kind) OPFORGE_SUMS_40(kind), OPFORGE_EIGHT(kind, 40)
#define OPFORGE_SUMS_56(kind) OPFORGE_SUMS_48(kind), OPFORGE_EIGHT(kind, 48)
#define OPFORGE_SUMS_64(kind) OPFORGE_SUMS_56(kind), OPFORGE_EIGHT(kind, 56)
#define OPFORGE_SUMS_72(kind) OPFORGE_SUMS_64(kind), OPFORGE_EIGHT(kind, 64)
#define OPFORGE_SUMS_80(kind) OPFORGE_SUMS_72(kind), OPFORGE_EIGHT(kind, 72)
#define OPFORGE_SUMS_88(kind) OPFORGE_SUMS_80(kind), OPFORGE_EIGHT(kind, 80)
#define OPFORGE_SUMS_96(kind) OPFORGE_SUMS_88(kind), OPFORGE_EIGHT(kind, 88)
#define OPFORGE_SUMS_104(kind) OPFORGE_SUMS_96(kind), OPFORGE_EIGHT(kind, 96)
#define OPFORGE_SUMS_112(kind) OPFORGE_SUMS_104(kind), OPFORGE_EIGHT(kind, 104)
#define OPFORGE_SUMS_120(kind) OPFORGE_SUMS_112(kind), OPFORGE_EIGHT(kind, 112)
#define OPFORGE_SUMS_128(kind) OPFORGE_SUMS_120(kind), OPFORGE_EIGHT(kind, 120)

#define OPFORGE_SIGNS_AND_TURNS(turn_a_at, turn_b_at) ", 1, 1, %" #turn_a_at ", %" #turn_b_at
#define OPFORGE_SIGNS(turn_a_at, turn_b_at) ", 1, 1"
#define OPFORGE_NO_TAIL(turn_a_at, turn_b_at) ""

#define OPFORGE_SLICE(columns, count, types, keep, tail)                                                         \
  "mov.b64 a, {a_place, layout}; mov.b64 b, {b_place, layout}; "                                                 \
  "wgmma.mma_async.sync.aligned.m64n" #columns types " {" OPFORGE_NAMES_##count "}, a, b, " keep tail "; "
#define OPFORGE_NEXT(a_at, b_at) "add.u32 a_place, a_place, %" #a_at "; add.u32 b_place, b_place, %" #b_at "; "

#define OPFORGE_WIDTH(columns, count, i1, i2, i3, i4, i5, i6, i7, types, kind, tail)                             \
  if constexpr (kColumns == (columns)) {                                                                         \
    asm volatile("{ .reg .pred p; .reg .b32 a_place, b_place, layout; .reg .b64 a, b; "                          \
                 "mov.b32 a_place, %" #count "; mov.b32 b_place, %" #i1 "; mov.b32 layout, %" #i7 "; "           \
                 "setp.ne.b32 p, %" #i2 ", 0; wgmma.fence.sync.aligned; "                                        \
                 OPFORGE_SLICE(columns, count, types, "p", tail(i3, i4)) OPFORGE_NEXT(i5, i6)                    \
                 OPFORGE_SLICE(columns, count, types, "1", tail(i3, i4)) OPFORGE_NEXT(i5, i6)                    \
                 OPFORGE_SLICE(columns, count, types, "1", tail(i3, i4)) OPFORGE_NEXT(i5, i6)                    \
                 OPFORGE_SLICE(columns, count, types, "1", tail(i3, i4)) "wgmma.commit_group.sync.aligned; }"    \
                 : OPFORGE_SUMS_##count(kind)                                                                    \
                 : "r"(a), "r"(b), "r"(+accumulates), "n"(+kTransposeA), "n"(+kTransposeB),                      \
                   "n"(kToNextSlice<kTransposeA>), "n"(kToNextSlice<kTransposeB>), "n"(kPanelLayout)             \
                 : "memory");                                                                                    \
  }

#define OPFORGE_WGMMA(A, B, types, kind, tail)                                                                   \
  template <>                                                                                                    \
  struct Wgmma<A, B> {                                                                                           \
    template <int kColumns, bool kTransposeA, bool kTransposeB, typename Accumulator>                            \
    static OPFORGE_DEVICE void start_step(Accumulator* sums, uint32_t a, uint32_t b, bool accumulates) {         \
      OPFORGE_WIDTH(32, 16, 17, 18, 19, 20, 21, 22, 23, types, kind, tail)                                       \
      OPFORGE_WIDTH(64, 32, 33, 34, 35, 36, 37, 38, 39, types, kind, tail)                                       \
      OPFORGE_WIDTH(80, 40, 41, 42, 43, 44, 45, 46, 47, types, kind, tail)                                       \
      OPFORGE_WIDTH(96, 48, 49, 50, 51, 52, 53, 54, 55, types, kind, tail)                                       \
      OPFORGE_WIDTH(112, 56, 57, 58, 59, 60, 61, 62, 63, types, kind, tail)                                      \
      OPFORGE_WIDTH(128, 64, 65, 66, 67, 68, 69, 70, 71, types, kind, tail)                                      \
      OPFORGE_WIDTH(144, 72, 73, 74, 75, 76, 77, 78, 79, types, kind, tail)                                      \
      OPFORGE_WIDTH(160, 80, 81, 82, 83, 84, 85, 86, 87, types, kind, tail)                                      \
      OPFORGE_WIDTH(176, 88, 89, 90, 91, 92, 93, 94, 95, types, kind, tail)                                      \
      OPFORGE_WIDTH(192, 96, 97, 98, 99, 100, 101, 102, 103, types, kind, tail)                                  \
      OPFORGE_WIDTH(208, 104, 105, 106, 107, 108, 109, 110, 111, types, kind, tail)                              \
      OPFORGE_WIDTH(224, 112, 113, 114, 115, 116, 117, 118, 119, types, kind, tail)                              \
      OPFORGE_WIDTH(240, 120, 121, 122, 123, 124, 125, 126, 127, types, kind, tail)                              \
      OPFORGE_WIDTH(256, 128, 129, 130, 131, 132, 133, 134, 135, types, kind, tail)                              \
    }                                                                                                            \
  };

OPFORGE_WGMMA(float16, float16, "k16.f32.f16.f16", "+f", OPFORGE_SIGNS_AND_TURNS)
OPFORGE_WGMMA(bfloat16, bfloat16, "k16.f32.bf16.bf16", "+f", OPFORGE_SIGNS_AND_TURNS)
OPFORGE_WGMMA(float, float, "k8.f32.tf32.tf32", "+f", OPFORGE_SIGNS)
OPFORGE_WGMMA(float8_e4m3fn, float8_e4m3fn, "k32.f32.e4m3.e4m3", "+f", OPFORGE_SIGNS)
OPFORGE_WGMMA(float8_e4m3fn, float8_e5m2, "k32.f32.e4m3.e5m2", "+f", OPFORGE_SIGNS)
OPFORGE_WGMMA(float8_e5m2, float8_e4m3fn, "k32.f32.e5m2.e4m3", "+f", OPFORGE_SIGNS)
OPFORGE_WGMMA(float8_e5m2, float8_e5m2, "k32.f32.e5m2.e5m2", "+f", OPFORGE_SIGNS)
OPFORGE_WGMMA(int8_t, int8_t, "k32.s32.s8.s8", "+r", OPFORGE_NO_TAIL)
OPFORGE_WGMMA(int8_t, uint8_t, "k32.s32.s8.u8", "+r", OPFORGE_NO_TAIL)
OPFORGE_WGMMA(uint8_t, int8_t, "k32.s32.u8.s8", "+r", OPFORGE_NO_TAIL)
OPFORGE_WGMMA(uint8_t, uint8_t, "k32.s32.u8.u8", "+r", OPFORGE_NO_TAIL)
// clang-format on

}  // namespace sm90
}  // namespace opforge
