// wgmma: four warps multiply 64 rows of A by 64, 128, 160 or 256 rows of B, over 32 bytes of K, from shared memory.
#pragma once

#include "../core/tiling.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

constexpr int kWgmmasPerStep = kLineBytes / 32;

// Describes the panels at `address` for the given 32 bytes of K. Fields count 16-byte units.
template <bool kTransposed>
OPFORGE_DEVICE uint64_t describe_panels(uint32_t address, int slice) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kToNextEightLines = uint64_t{8 * kLineBytes / 16} << 32;
  constexpr uint32_t kToNextPanel = uint32_t{kPanelBytes / 16} << 16;  // read for transposed operands only
  constexpr int kSliceBytes = kTransposed ? 16 * kLineBytes : 32;
  return kSwizzle128 | kToNextEightLines | ((kToNextPanel | (address & 0x3ffff) / 16) + slice * kSliceBytes / 16);
}

OPFORGE_DEVICE void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
OPFORGE_DEVICE void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
OPFORGE_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stops the compiler from moving uses of the sums across this point: it cannot see that wgmma is asynchronous.
template <typename Accumulator, int kSums>
OPFORGE_DEVICE void pin(Accumulator (&sums)[kSums]) {
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    if constexpr (kSame<Accumulator, float>) {
      asm volatile("" : "+f"(sums[i])::"memory");
    } else {
      asm volatile("" : "+r"(sums[i])::"memory");
    }
  }
}

// sums = a * b + (kAccumulate ? sums : 0)
template <typename A, typename B>
struct Wgmma;

// PTX wants every accumulator register named, and the types spelled in the opcode.
// clang-format off
#define OPFORGE_FIRST_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31"
#define OPFORGE_FIRST_64 OPFORGE_FIRST_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, " \
  "%54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define OPFORGE_FIRST_80 OPFORGE_FIRST_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define OPFORGE_FIRST_128 OPFORGE_FIRST_80 ", %80, %81, %82, %83, %84, %85, " \
  "%86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, " \
  "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, " \
  "%124, %125, %126, %127"
#define OPFORGE_SUMS_4(kind, at) kind(sums[at]), kind(sums[(at) + 1]), kind(sums[(at) + 2]), kind(sums[(at) + 3])
#define OPFORGE_SUMS_16(kind, at) OPFORGE_SUMS_4(kind, at), OPFORGE_SUMS_4(kind, (at) + 4), \
                                  OPFORGE_SUMS_4(kind, (at) + 8), OPFORGE_SUMS_4(kind, (at) + 12)
#define OPFORGE_SUMS_64(kind, at) OPFORGE_SUMS_16(kind, at), OPFORGE_SUMS_16(kind, (at) + 16), \
                                  OPFORGE_SUMS_16(kind, (at) + 32), OPFORGE_SUMS_16(kind, (at) + 48)

#define OPFORGE_WGMMA(A, B, types, kind, tail_64, tail_128, tail_160, tail_256)                             \
  template <>                                                                                               \
  struct Wgmma<A, B> {                                                                                      \
    template <bool kTransposeA, bool kTransposeB, bool kAccumulate, typename Accumulator, int kSums>        \
    static OPFORGE_DEVICE void run(Accumulator (&sums)[kSums], uint64_t a, uint64_t b) {                    \
      if constexpr (kSums == 32) {                                                                          \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0; wgmma.mma_async.sync.aligned.m64n64" types     \
                     " {" OPFORGE_FIRST_32 "}, %32, %33, p" tail_64 "; }"                                   \
                     : OPFORGE_SUMS_16(kind, 0), OPFORGE_SUMS_16(kind, 16)                                  \
                     : "l"(a), "l"(b), "n"(+kAccumulate), "n"(+kTransposeA), "n"(+kTransposeB));            \
      } else if constexpr (kSums == 64) {                                                                   \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128" types    \
                     " {" OPFORGE_FIRST_64 "}, %64, %65, p" tail_128 "; }"                                  \
                     : OPFORGE_SUMS_64(kind, 0)                                                             \
                     : "l"(a), "l"(b), "n"(+kAccumulate), "n"(+kTransposeA), "n"(+kTransposeB));            \
      } else if constexpr (kSums == 80) {                                                                   \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %82, 0; wgmma.mma_async.sync.aligned.m64n160" types    \
                     " {" OPFORGE_FIRST_80 "}, %80, %81, p" tail_160 "; }"                                  \
                     : OPFORGE_SUMS_64(kind, 0), OPFORGE_SUMS_16(kind, 64)                                  \
                     : "l"(a), "l"(b), "n"(+kAccumulate), "n"(+kTransposeA), "n"(+kTransposeB));            \
      } else {                                                                                              \
        static_assert(kSums == 128);                                                                        \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256" types   \
                     " {" OPFORGE_FIRST_128 "}, %128, %129, p" tail_256 "; }"                               \
                     : OPFORGE_SUMS_64(kind, 0), OPFORGE_SUMS_64(kind, 64)                                  \
                     : "l"(a), "l"(b), "n"(+kAccumulate), "n"(+kTransposeA), "n"(+kTransposeB));            \
      }                                                                                                     \
    }                                                                                                       \
  };

OPFORGE_WGMMA(float16, float16, "k16.f32.f16.f16", "+f",
              ", 1, 1, %35, %36", ", 1, 1, %67, %68", ", 1, 1, %83, %84", ", 1, 1, %131, %132")
OPFORGE_WGMMA(bfloat16, bfloat16, "k16.f32.bf16.bf16", "+f",
              ", 1, 1, %35, %36", ", 1, 1, %67, %68", ", 1, 1, %83, %84", ", 1, 1, %131, %132")
OPFORGE_WGMMA(float, float, "k8.f32.tf32.tf32", "+f", ", 1, 1", ", 1, 1", ", 1, 1", ", 1, 1")
OPFORGE_WGMMA(float8_e4m3fn, float8_e4m3fn, "k32.f32.e4m3.e4m3", "+f", ", 1, 1", ", 1, 1", ", 1, 1", ", 1, 1")
OPFORGE_WGMMA(float8_e4m3fn, float8_e5m2, "k32.f32.e4m3.e5m2", "+f", ", 1, 1", ", 1, 1", ", 1, 1", ", 1, 1")
OPFORGE_WGMMA(float8_e5m2, float8_e4m3fn, "k32.f32.e5m2.e4m3", "+f", ", 1, 1", ", 1, 1", ", 1, 1", ", 1, 1")
OPFORGE_WGMMA(float8_e5m2, float8_e5m2, "k32.f32.e5m2.e5m2", "+f", ", 1, 1", ", 1, 1", ", 1, 1", ", 1, 1")
OPFORGE_WGMMA(int8_t, int8_t, "k32.s32.s8.s8", "+r", "", "", "", "")
OPFORGE_WGMMA(int8_t, uint8_t, "k32.s32.s8.u8", "+r", "", "", "", "")
OPFORGE_WGMMA(uint8_t, int8_t, "k32.s32.u8.s8", "+r", "", "", "", "")
OPFORGE_WGMMA(uint8_t, uint8_t, "k32.s32.u8.u8", "+r", "", "", "", "")
// clang-format on

#undef OPFORGE_WGMMA
#undef OPFORGE_SUMS_64
#undef OPFORGE_SUMS_16
#undef OPFORGE_SUMS_4
#undef OPFORGE_FIRST_128
#undef OPFORGE_FIRST_80
#undef OPFORGE_FIRST_64
#undef OPFORGE_FIRST_32

}  // namespace sm90
}  // namespace opforge
