// What one instruction multiplies without tensor cores.
#pragma once

#include "../core/panels.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace simt {

// One float, or four 8-bit integers for dp4a.
template <typename T>
using Word = Either<kIsFloat<T>, Either<kSame<T, double>, double, float>, uint32_t>;

template <typename T, int kCount>
OPFORGE_DEVICE Word<T> to_word(const T (&elements)[kCount]) {
  if constexpr (kIsFloat<T>) {
    return widen(elements[0]);
  } else {
    return __byte_perm(__byte_perm(elements[0], elements[1], 0x40), __byte_perm(elements[2], elements[3], 0x40),
                       0x5410);
  }
}

template <typename T>
constexpr int kStepElements = simt_step_elements(kIsFloat<T>);

template <typename A, typename B, typename Accumulator>
OPFORGE_DEVICE void multiply_add(Accumulator& sum, Word<A> a, Word<B> b) {
  if constexpr (kIsFloat<A>) {
    sum = fma(a, b, sum);
  } else if constexpr (kSame<A, int8_t> && kSame<B, int8_t>) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else if constexpr (kSame<A, int8_t>) {
    asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else if constexpr (kSame<B, int8_t>) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  } else {
    asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  }
}

}  // namespace simt
}  // namespace opforge
