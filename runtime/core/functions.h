// The elementwise functions that emitted epilogues call. Each keeps NaN, as PyTorch's does.
#pragma once

#include "numbers.h"

namespace opforge OPFORGE_HIDDEN {

#define OPFORGE_FROM_LIBM(name, libm_name)                              \
  OPFORGE_HOST_DEVICE float name(float x) { return ::libm_name##f(x); } \
  OPFORGE_HOST_DEVICE double name(double x) { return ::libm_name(x); }
OPFORGE_FROM_LIBM(abs, fabs)
OPFORGE_FROM_LIBM(ceil, ceil)
OPFORGE_FROM_LIBM(erf, erf)
OPFORGE_FROM_LIBM(exp, exp)
OPFORGE_FROM_LIBM(expm1, expm1)
OPFORGE_FROM_LIBM(floor, floor)
OPFORGE_FROM_LIBM(log, log)
OPFORGE_FROM_LIBM(log1p, log1p)
OPFORGE_FROM_LIBM(round, rint)
OPFORGE_FROM_LIBM(sqrt, sqrt)
OPFORGE_FROM_LIBM(tanh, tanh)
#undef OPFORGE_FROM_LIBM

OPFORGE_HOST_DEVICE int64_t abs(int64_t x) { return x < 0 ? -x : x; }
OPFORGE_HOST_DEVICE int64_t ceil(int64_t x) { return x; }
OPFORGE_HOST_DEVICE int64_t floor(int64_t x) { return x; }
OPFORGE_HOST_DEVICE int64_t round(int64_t x) { return x; }

OPFORGE_HOST_DEVICE float pow(float x, float y) { return ::powf(x, y); }
OPFORGE_HOST_DEVICE double pow(double x, double y) { return ::pow(x, y); }

OPFORGE_HOST_DEVICE float infinity() { return bit_cast<float>(uint32_t{detail::kFloatInfinity}); }

template <int kExponent, typename T>
OPFORGE_HOST_DEVICE T power(T x) {
  if constexpr (kExponent == 0) {
    return T{1};
  } else {
    const T root = power<kExponent / 2>(x);
    return kExponent % 2 == 0 ? root * root : root * root * x;
  }
}

// A compiler may fuse a product into a plain sum, or not, as suits the code around it.
template <typename T>
OPFORGE_HOST_DEVICE T subtract_unfused(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<T, float>) {
    return __fsub_rn(a, b);
  } else if constexpr (kSame<T, double>) {
    return __dsub_rn(a, b);
  } else {
    return a - b;
  }
#else
  const volatile T rounded_a = a;
  const volatile T rounded_b = b;
  return rounded_a - rounded_b;
#endif
}

template <typename T>
OPFORGE_HOST_DEVICE T add_unfused(T a, T b) {
  return subtract_unfused(a, -b);
}

// Python's //, for a divisor other than 0.
OPFORGE_HOST_DEVICE constexpr int64_t floor_divide(int64_t x, int64_t divisor) {
  return x / divisor - (x % divisor != 0 && (x < 0) != (divisor < 0) ? 1 : 0);
}

template <typename T>
OPFORGE_HOST_DEVICE T rsqrt(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (kSame<T, float>) return ::rsqrtf(x);
#endif
  return T{1} / sqrt(x);
}

template <typename T>
OPFORGE_HOST_DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <typename T>
OPFORGE_HOST_DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <typename T>
OPFORGE_HOST_DEVICE T clamp(T x, T lowest, T highest) {
  return minimum(maximum(x, lowest), highest);
}

template <typename T>
OPFORGE_HOST_DEVICE T where(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

template <typename T>
OPFORGE_HOST_DEVICE T relu(T x) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
  } else
#endif
  {
    return x < T{0} ? T{0} : x;
  }
}

template <typename T>
OPFORGE_HOST_DEVICE T relu6(T x) {
  return clamp(x, T{0}, T{6});
}

template <typename T>
OPFORGE_HOST_DEVICE T leaky_relu(T x, T negative_slope) {
  return x > T{0} ? x : x * negative_slope;
}

template <typename T>
OPFORGE_HOST_DEVICE T elu(T x, T alpha) {
  return x > T{0} ? x : alpha * expm1(x);
}

namespace detail {

OPFORGE_HOST_DEVICE float quick_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return ::exp2f(x);
#endif
}

}  // namespace detail

template <typename T>
OPFORGE_HOST_DEVICE T sigmoid(T x) {
#ifdef __CUDA_ARCH__
  // Two special-function instructions, good to about 2 ulp each, in place of some twenty.
  if constexpr (kSame<T, float>) {
    float result = 1.0F + detail::quick_exp2(x * -1.4426950408889634F);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(result));
    return result;
  }
#endif
  return T{1} / (T{1} + exp(-x));
}

template <typename T>
OPFORGE_HOST_DEVICE T silu(T x) {
  return x * sigmoid(x);
}

OPFORGE_HOST_DEVICE double gelu(double x) { return 0.5 * x * ::erfc(x * -0.70710678118654752); }

// log2 of the normal tail is nearly quadratic. This minimax fit of it gives the tail to within 1e-7 and
// keeps falling past its range, at half the instructions of erf, which would bound GELU below memory speed.
OPFORGE_HOST_DEVICE float gelu(float x) {
  const float t = abs(x);
  float log2_tail = -2.83490727e-06F;
  log2_tail = log2_tail * t + 3.93776275e-05F;
  log2_tail = log2_tail * t - 0.000186179953F;
  log2_tail = log2_tail * t - 0.000136937021F;
  log2_tail = log2_tail * t + 0.00706342091F;
  log2_tail = log2_tail * t - 0.0524961788F;
  log2_tail = log2_tail * t - 0.459208197F;
  log2_tail = log2_tail * t - 1.15110521F;
  const float tail = detail::quick_exp2(log2_tail * t - 1.0F);
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
template <typename T>
OPFORGE_HOST_DEVICE T gelu_tanh(T x) {
  constexpr double kScale = 1.5957691216057308;  // 2 * sqrt(2 / pi)
  return x * sigmoid(x * (static_cast<T>(kScale) + static_cast<T>(kScale * 0.044715) * x * x));
}

template <typename T>
OPFORGE_HOST_DEVICE T softplus(T x, T beta, T threshold) {
  return x * beta > threshold ? x : log1p(exp(x * beta)) / beta;
}

template <typename T>
OPFORGE_HOST_DEVICE T mish(T x) {
  return x * tanh(log1p(exp(x)));
}

template <typename T>
OPFORGE_HOST_DEVICE T hardsigmoid(T x) {
  return relu6(x + T{3}) * static_cast<T>(1.0 / 6);
}

template <typename T>
OPFORGE_HOST_DEVICE T hardswish(T x) {
  return x * hardsigmoid(x);
}

}  // namespace opforge
