// What every other runtime header needs: integer types, function markers and index arithmetic.
#pragma once

// torch.utils.cpp_extension.load passes no -O flag.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__OPTIMIZE__) && !defined(__CUDACC__)
#pragma GCC optimize("O2", "inline")
#endif

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
#define OPFORGE_HIDDEN
#else
#include <cmath>
#include <cstdint>
#include <cstring>
// Without this, two libraries in one process would share the statics of inline functions.
#ifndef OPFORGE_HIDDEN
#define OPFORGE_HIDDEN __attribute__((visibility("hidden")))
#endif
#endif

#ifdef __CUDACC__
#define OPFORGE_HOST_DEVICE __host__ __device__ __forceinline__
#define OPFORGE_DEVICE __device__ __forceinline__
#else
#define OPFORGE_HOST_DEVICE inline
#endif

namespace opforge OPFORGE_HIDDEN {

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;

template <bool kCondition, typename IfTrue, typename IfFalse>
struct Choose {
  using Type = IfTrue;
};
template <typename IfTrue, typename IfFalse>
struct Choose<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool kCondition, typename IfTrue, typename IfFalse>
using Either = typename Choose<kCondition, IfTrue, IfFalse>::Type;

template <int kBytes>
using Unsigned = Either<kBytes == 1, uint8_t, Either<kBytes == 2, uint16_t, Either<kBytes == 4, uint32_t, uint64_t>>>;

template <int... kIndex>
struct Indices {};
template <int kCount, int... kIndex>
struct CountTo : CountTo<kCount - 1, kCount - 1, kIndex...> {};
template <int... kIndex>
struct CountTo<0, kIndex...> {
  using Type = Indices<kIndex...>;
};

template <typename To, typename From>
OPFORGE_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <typename T>
OPFORGE_HOST_DEVICE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
OPFORGE_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
OPFORGE_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
OPFORGE_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Divides non-negative ints by multiplying: a GPU has no integer divide instruction.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  constexpr Divisor() = default;
  OPFORGE_HOST_DEVICE constexpr explicit Divisor(int value) : value_(value) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    magic_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1);
  }

  OPFORGE_HOST_DEVICE constexpr int value() const { return value_; }

  OPFORGE_HOST_DEVICE constexpr Result divide(int dividend) const {
    const auto n = static_cast<uint32_t>(dividend);
    const auto high = static_cast<uint32_t>((uint64_t{n} * magic_) >> 32);
    const auto quotient = static_cast<int>((high + n) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_ = 1;
  uint32_t magic_ = 1;
  int shift_ = 0;
};

}  // namespace opforge
