// The vocabulary in which an emitted epilogue says what it reads.
//
// An epilogue is a struct with the op's scalars as members and:
//   Product     its contraction; an elementwise op has none
//   Inputs      the tensors that operator() takes after the product, widened; an absent one reads as 0
//   Result      the dtype that operator()'s value is rounded to
// An op with reductions or several results lists them in Results instead, and operator() takes a row: see reductions.h.
#pragma once

#include "functions.h"
#include "reductions.h"

namespace opforge OPFORGE_HIDDEN {

enum class Precision { kDefault, kTf32, kFast };

template <typename Left, typename Right, Precision kPrecision = Precision::kDefault>
struct MatrixProduct {
  using A = Left;
  using B = Right;
  using Accumulator = Either<kIsFloat<A>, Either<kSame<A, double>, double, float>, int32_t>;
  using Sum = Either<kIsFloat<A>, Accumulator, uint32_t>;  // for adding in C++, where only unsigned integers wrap
  static constexpr bool kOnTensorCores = sizeof(A) <= 2 || (kSame<A, float> && kPrecision == Precision::kTf32);
  // fp8 tensor cores keep about 14 bits of a running sum, so it moves to float32 every 128 terms.
  static constexpr bool kPromotes = kIsFloat8<A> && kPrecision != Precision::kFast;
  static constexpr bool kReadsPatches = false;
  static constexpr bool kSumsPositions = false;
};

// A convolution, its input's gradient, or a product with gathered or scattered rows.
template <typename Left, typename Right, Precision kPrecision = Precision::kDefault>
struct PatchProduct : MatrixProduct<Left, Right, kPrecision> {
  static constexpr bool kReadsPatches = true;
};

// A filter's gradient. It sums across pixels, so both operands are transposed, which takes 16-bit elements.
template <typename Left, typename Right, Precision kPrecision = Precision::kDefault>
struct FilterGradient : PatchProduct<Left, Right, kPrecision> {
  static constexpr bool kOnTensorCores = sizeof(Left) == 2;
  static constexpr bool kSumsPositions = true;
};

template <typename T, bool kVariesByRow, bool kVariesByColumn>
struct Input {
  using Element = T;
  static constexpr bool kByRow = kVariesByRow;
  static constexpr bool kByColumn = kVariesByColumn;
};

template <typename T>
using PerMatrix = Input<T, false, false>;
template <typename T>
using PerRow = Input<T, true, false>;
template <typename T>
using PerColumn = Input<T, false, true>;
template <typename T>
using PerElement = Input<T, true, true>;

template <typename... Each>
struct InputList {
  static constexpr int kCount = sizeof...(Each);
  static constexpr int kSlots = kCount > 0 ? kCount : 1;  // C++ has no empty arrays
  using Positions = typename CountTo<kCount>::Type;
};

template <int kIndex, typename List>
struct ItemAt;
template <int kIndex, typename First, typename... Rest>
struct ItemAt<kIndex, InputList<First, Rest...>> : ItemAt<kIndex - 1, InputList<Rest...>> {};
template <typename First, typename... Rest>
struct ItemAt<0, InputList<First, Rest...>> {
  using Type = First;
};

}  // namespace opforge
