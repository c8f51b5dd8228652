// What an epilogue does with a row. Each call is one pass, and `term` computes one element from the inputs there.
// The CPU and the GPU each have a row, with length(), reduce(how, term) and store<kResult>(term).
#pragma once

#include "functions.h"

namespace opforge OPFORGE_HIDDEN {

template <typename T>
struct Adding {
  OPFORGE_HOST_DEVICE static T start() { return 0; }
  OPFORGE_HOST_DEVICE static T combine(T a, T b) {
    using Wrapping = Either<kIsFloat<T>, T, uint64_t>;
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  }
};

// A row with no elements gives the far end of the type.
template <typename T, bool kLargest>
struct Extreme {
  OPFORGE_HOST_DEVICE static T start() {
    return kSame<T, bool> ? !kLargest : round_to<T>(kLargest ? -infinity() : infinity());
  }
  // Threads combine in different orders and must agree, so -0 counts as less than +0, as it does in the instructions.
  OPFORGE_HOST_DEVICE static T combine(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    if constexpr (kSame<T, float>) {
      if constexpr (kLargest) {
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      } else {
        asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      }
      return a;
    }
#endif
    if constexpr (kIsFloat<T>) {
      if (a == 0 && b == 0) return kLargest ? a + b : -(-a - b);
    }
    return kLargest ? maximum(a, b) : minimum(a, b);
  }
};

template <typename T, typename Row, typename Term>
OPFORGE_HOST_DEVICE T row_sum(Row& row, const Term& term) {
  return row.reduce(Adding<T>(), term);
}

template <typename T, typename Row, typename Term>
OPFORGE_HOST_DEVICE T row_mean(Row& row, const Term& term) {
  return row_sum<T>(row, term) / static_cast<T>(row.length());
}

template <typename T, typename Row, typename Term>
OPFORGE_HOST_DEVICE T row_amax(Row& row, const Term& term) {
  return row.reduce(Extreme<T, true>(), term);
}

template <typename T, typename Row, typename Term>
OPFORGE_HOST_DEVICE T row_amin(Row& row, const Term& term) {
  return row.reduce(Extreme<T, false>(), term);
}

template <int kResult, typename Row, typename Term>
OPFORGE_HOST_DEVICE void store_result(Row& row, const Term& term) {
  row.template store<kResult>(term);
}

OPFORGE_HOST_DEVICE float epsilon_of(float /*x*/) { return 0x1p-23F; }
OPFORGE_HOST_DEVICE double epsilon_of(double /*x*/) { return 0x1p-52; }

}  // namespace opforge
