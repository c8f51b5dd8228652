// Storage types, and the language's conversions between them and the types that arithmetic runs in.
#pragma once

#include "base.h"

namespace opforge OPFORGE_HIDDEN {

// A float narrower than 32 bits. It has no arithmetic: widen() it first.
template <typename Storage, int kExponentBits, int kMantissaBits, unsigned kLargestBits>
struct NarrowFloat {
  using Bits = Storage;
  static constexpr int kMantissa = kMantissaBits;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr unsigned kSign = 1U << (kExponentBits + kMantissaBits);
  static constexpr unsigned kLargest = kLargestBits;
  static constexpr unsigned kNan = kSign - 1;
  static constexpr bool kHasInfinity = kLargest + 1 != kNan;
  Bits bits;
};

using float16 = NarrowFloat<uint16_t, 5, 10, 0x7bff>;
using bfloat16 = NarrowFloat<uint16_t, 8, 7, 0x7f7f>;
using float8_e4m3fn = NarrowFloat<uint8_t, 4, 3, 0x7e>;
using float8_e5m2 = NarrowFloat<uint8_t, 5, 2, 0x7b>;

template <typename T>
inline constexpr bool kIsFloat8 = kSame<T, float8_e4m3fn> || kSame<T, float8_e5m2>;
template <typename T>
inline constexpr bool kIsNarrowFloat = kIsFloat8<T> || kSame<T, float16> || kSame<T, bfloat16>;
template <typename T>
inline constexpr bool kIsFloat = kIsNarrowFloat<T> || kSame<T, float> || kSame<T, double>;

namespace detail {

constexpr uint32_t kFloatInfinity = 0x7f800000;

template <typename T>
OPFORGE_HOST_DEVICE float decode(T value) {
  const unsigned magnitude = value.bits & (T::kSign - 1);
  uint32_t bits = 0;
  if (magnitude > T::kLargest) {
    bits = T::kHasInfinity && magnitude == T::kLargest + 1 ? kFloatInfinity : kFloatInfinity | 0x400000;
  } else if (magnitude >> T::kMantissa == 0) {
    constexpr float kSubnormalStep = 1.0F / (1 << (T::kBias - 1 + T::kMantissa));
    bits = bit_cast<uint32_t>(static_cast<float>(magnitude) * kSubnormalStep);
  } else {
    bits = (magnitude << (23 - T::kMantissa)) + ((127 - T::kBias) << 23);
  }
  return bit_cast<float>((value.bits & T::kSign) != 0 ? bits | 0x80000000 : bits);
}

template <typename T>
OPFORGE_HOST_DEVICE T encode(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > kFloatInfinity) return {static_cast<typename T::Bits>(T::kNan)};

  // A float32 subnormal has the scale of exponent 1 and no implicit bit.
  const int exponent = larger(static_cast<int>(magnitude >> 23), 1) - 127 + T::kBias;
  const uint32_t significand = magnitude < 0x800000 ? magnitude : (magnitude & 0x7fffff) | 0x800000;
  const int dropped = smaller(23 - T::kMantissa + larger(1 - exponent, 0), 25);
  const uint32_t rounded = (significand + (1U << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped;
  const uint32_t code = (larger(exponent - 1, 0) << T::kMantissa) + rounded;

  constexpr uint32_t kOverflow = kIsFloat8<T> ? T::kLargest : T::kLargest + 1;
  return {static_cast<typename T::Bits>((bits == magnitude ? 0 : T::kSign) | smaller(code, kOverflow))};
}

// Rounds to odd, which keeps a later rounding to fewer bits from being a double rounding.
OPFORGE_HOST_DEVICE float narrow_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || value != value) return nearest;
  const bool rounded_away = value > 0 ? nearest > value : nearest < value;
  return bit_cast<float>((bit_cast<uint32_t>(nearest) - (rounded_away ? 1 : 0)) | 1);
}

OPFORGE_HOST_DEVICE float narrow_to_odd(int64_t value) {
#ifdef __CUDA_ARCH__
  const float truncated = __ll2float_rz(value);
  return bit_cast<float>(bit_cast<uint32_t>(truncated) | (__float2ll_rz(truncated) != value ? 1 : 0));
#else
  constexpr int64_t kExactInDouble = int64_t{1} << 53;
  const bool exact = (value > -kExactInDouble && value < kExactInDouble) || (value & 0x7ff) == 0;
  return narrow_to_odd(static_cast<double>(exact ? value : (value & ~int64_t{0x7ff}) | 0x800));
#endif
}

template <typename T>
OPFORGE_HOST_DEVICE T narrow_float(float value) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  if constexpr (kSame<T, float16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
  } else if constexpr (kSame<T, bfloat16> && __CUDA_ARCH__ >= 800) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
  } else if constexpr (kSame<T, float8_e4m3fn> && __CUDA_ARCH__ >= 890) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(value));
    return {static_cast<uint8_t>(bits)};
  } else if constexpr (kSame<T, float8_e5m2> && __CUDA_ARCH__ >= 890) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(value));
    return {static_cast<uint8_t>(bits)};
  } else {
    return encode<T>(value);
  }
#else
  return encode<T>(value);
#endif
}

template <typename T>
OPFORGE_HOST_DEVICE float widen_float(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<T, float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
  } else if constexpr (kSame<T, float8_e5m2>) {
    return widen_float(float16{static_cast<uint16_t>(value.bits << 8)});
  } else if constexpr (__CUDA_ARCH__ >= 890) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(uint16_t{value.bits}));
    return widen_float(float16{static_cast<uint16_t>(halves)});
  } else {
    return decode(value);
  }
#else
  return decode(value);
#endif
}

// On a GPU, comparing with both limits in 64 bits takes twice the instructions.
OPFORGE_HOST_DEVICE int32_t saturate_to_word(int64_t value) {
  const auto low = static_cast<int32_t>(value);
  const auto high = static_cast<int32_t>(value >> 32);
  return high == low >> 31 ? low : static_cast<int32_t>(0x7fffffff + (static_cast<uint32_t>(high) >> 31));
}

template <typename T, typename From>
OPFORGE_HOST_DEVICE T saturate(From value) {
  constexpr int64_t kHighest = kSame<T, uint8_t> ? 255 : static_cast<int64_t>((uint64_t{1} << (8 * sizeof(T) - 1)) - 1);
  constexpr int64_t kLowest = kSame<T, uint8_t> ? 0 : -kHighest - 1;
  if constexpr (kSame<From, int64_t> && sizeof(T) <= 4) {
    return saturate<T>(saturate_to_word(value));
  } else if constexpr (!kIsFloat<From>) {
    using Common = Either<sizeof(From) <= 4 && sizeof(T) <= 4, int32_t, int64_t>;
    return static_cast<T>(smaller<Common>(larger<Common>(value, kLowest), kHighest));
  } else {
#ifdef __CUDA_ARCH__
    // This conversion saturates and turns NaN into 0; those from double or to 64 bits treat NaN otherwise.
    if constexpr (kSame<From, float> && sizeof(T) <= 4) return saturate<T>(__float2int_rn(value));
#endif
    if (value != value) return 0;
    if (value <= static_cast<From>(kLowest)) return static_cast<T>(kLowest);
    if (value >= static_cast<From>(kHighest)) return static_cast<T>(kHighest);
    return static_cast<T>(kSame<From, float> ? ::rintf(static_cast<float>(value)) : ::rint(static_cast<double>(value)));
  }
}

}  // namespace detail

// The exact value of a stored element: float for the narrow floats, the element itself otherwise.
template <typename T>
OPFORGE_HOST_DEVICE auto widen(T value) {
  if constexpr (!kIsNarrowFloat<T>) {
    return value;
  } else if constexpr (kSame<T, bfloat16>) {
    return bit_cast<float>(uint32_t{value.bits} << 16);
  } else {
    return detail::widen_float(value);
  }
}

// To nearest even. Integers and fp8 saturate; NaN becomes integer 0 and otherwise stays NaN.
template <typename T, typename From>
OPFORGE_HOST_DEVICE T round_to(From value) {
  if constexpr (kSame<T, From>) {
    return value;
  } else if constexpr (kSame<T, bool>) {
    return value != 0;
  } else if constexpr (!kIsFloat<T>) {
    return detail::saturate<T>(value);
  } else if constexpr (!kIsNarrowFloat<T>) {
    return static_cast<T>(value);
  } else if constexpr (kSame<From, float> || sizeof(From) <= 2) {
    return detail::narrow_float<T>(static_cast<float>(value));
  } else {
    return detail::narrow_float<T>(detail::narrow_to_odd(static_cast<Either<kIsFloat<From>, double, int64_t>>(value)));
  }
}

}  // namespace opforge
