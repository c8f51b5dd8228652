// The vocabulary in which an emitted epilogue says what it reads.
//
// An epilogue is a struct with the op's scalars as members and:
//   Product     its contraction; an elementwise op has none
//   Inputs      the tensors that operator() takes after the product, widened; an absent one reads as 0
//   Result      the dtype that operator()'s value is rounded to
// Several results are listed in Results instead. With a product, there is an operator() for each, which takes its Nth
// first. Without one, or with reductions, operator() takes a row: see reductions.h.
#pragma once

#include "functions.h"
#include "reductions.h"

namespace opforge OPFORGE_HIDDEN {

enum class Precision { kDefault, kTf32, kFast };

// The axis of a grouped product that its offsets cut into groups.
enum class Ragged { kNone, kRows, kSum };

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
  static constexpr int kCount = 1;
  static constexpr Ragged kRagged = Ragged::kNone;
  static constexpr bool kGathers = false;
  static constexpr bool kIsListed = false;
};

// Two products of one A. Half of a tile's columns come from each B, and the epilogue takes both sums.
template <typename Product>
struct Paired : Product {
  static constexpr int kCount = 2;
};

// The groups are the inner batch axis.
template <typename Product, Ragged kAxis>
struct Grouped : Product {
  static constexpr Ragged kRagged = kAxis;
};

// A's rows, or an image's pixels, are picked from a table.
template <typename Product>
struct Gathered : Product {
  static constexpr bool kGathers = true;
};

// A launch takes many problems, each of its own shape.
template <typename Product>
struct Listed : Product {
  static constexpr bool kIsListed = true;
};

// A convolution, its input's gradient, or a product with scattered rows.
template <typename Left, typename Right, Precision kPrecision = Precision::kDefault>
struct PatchProduct : MatrixProduct<Left, Right, kPrecision> {
  static constexpr bool kReadsPatches = true;
  static constexpr bool kHasChannelGroups = false;
};

// A filter's gradient. It sums across pixels, so both operands are transposed, which takes 16-bit elements.
template <typename Left, typename Right, Precision kPrecision = Precision::kDefault>
struct FilterGradient : PatchProduct<Left, Right, kPrecision> {
  static constexpr bool kOnTensorCores = sizeof(Left) == 2;
  static constexpr bool kSumsPositions = true;
};

// A convolution whose `groups` may be more than 1. Only it is built with the kernels for small groups.
template <typename Product>
struct InChannelGroups : Product {
  static constexpr bool kHasChannelGroups = true;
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

template <typename In>
constexpr bool kIsPerElement = (In::kByRow && In::kByColumn);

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

template <typename Epilogue, typename = void>
struct ResultList {
  using Type = InputList<PerElement<typename Epilogue::Result>>;
};
template <typename Epilogue>
struct ResultList<Epilogue, decltype(void(Epilogue::Results::kCount))> {
  using Type = typename Epilogue::Results;
};

template <typename Epilogue>
inline constexpr int kResultCount = ResultList<Epilogue>::Type::kCount;

template <typename Epilogue, int kResult>
using ResultAt = typename ItemAt<kResult, typename ResultList<Epilogue>::Type>::Type::Element;

template <int kNumber>
struct Nth {
  static constexpr int kIndex = kNumber;
};

// Not for kernels: NVRTC takes a lambda with an auto parameter for host code.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Epilogue, int kFirst = 0, typename Visit>
OPFORGE_HOST_DEVICE void for_each_result(const Visit& visit) {
  visit(Nth<kFirst>{});
  if constexpr (kFirst + 1 < kResultCount<Epilogue>) for_each_result<Epilogue, kFirst + 1>(visit);
}

}  // namespace opforge
