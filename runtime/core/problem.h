// What a kernel is asked to compute, as plain data that host and device code share. Strides count elements.
#pragma once

#include "patches.h"

namespace opforge OPFORGE_HIDDEN {

constexpr int kMaxInputs = 32;
constexpr int kMaxResults = 8;

struct BatchIndex {
  int outer = 0;
  int inner = 0;
};

struct Matrix {
  void* data = nullptr;  // null for an optional tensor that was left out
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t outer_stride = 0;
  int64_t inner_stride = 0;

  template <typename T>
  OPFORGE_HOST_DEVICE T* at(BatchIndex batch, int64_t row, int64_t column) const {
    return static_cast<T*>(data) + batch.outer * outer_stride + batch.inner * inner_stride + row * row_stride +
           column * column_stride;
  }
};

struct GemmShape {
  int m = 1;
  int n = 1;
  int64_t k = 0;
  int outer_batches = 1;
  int inner_batches = 1;

  OPFORGE_HOST_DEVICE constexpr int batches() const { return outer_batches * inner_batches; }
  OPFORGE_HOST_DEVICE constexpr int64_t elements() const { return int64_t{batches()} * m * n; }
  OPFORGE_HOST_DEVICE constexpr BatchIndex batch(int index) const {
    return {index / inner_batches, index % inner_batches};
  }
};

// out[m, n] = epilogue(a[m, k] * b[n, k], inputs[m, n]...): both operands have K as their columns.
struct GemmProblem {
  GemmShape shape;
  Matrix a;
  Matrix b;
  Matrix out;
  Matrix inputs[kMaxInputs];
};

// The second half of a product: turns a finished sum into an element of the result.
template <typename Epilogue>
struct GemmOutput {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Inputs = typename Epilogue::Inputs;
  using Result = typename Epilogue::Result;

  static constexpr bool kMapsRows = Epilogue::Product::kReadsPatches;
  struct NoMap {};

  Epilogue epilogue;
  Matrix out;
  Matrix inputs[Inputs::kSlots];
  Either<kMapsRows, RowMap<1 + Inputs::kCount>, NoMap> map = {};

  OPFORGE_HOST_DEVICE explicit GemmOutput(const Epilogue& function) : epilogue(function) {}

  OPFORGE_HOST_DEVICE GemmOutput(const Epilogue& function, const GemmProblem& problem)
      : epilogue(function), out(problem.out) {
    for (int i = 0; i < Inputs::kCount; ++i) inputs[i] = problem.inputs[i];
  }

  // Where a row starts in the result (negative if it is not stored) and in each input.
  struct RowOffsets {
    int64_t out;
    int64_t inputs[Inputs::kSlots];
  };

  OPFORGE_HOST_DEVICE RowOffsets locate(int row) const {
    RowOffsets offsets = {};
    if constexpr (kMapsRows) {
      const Odometer::Digits digits = map.rows[row];
      offsets.out = map.result_offset(row, digits);
      for (int i = 0; i < Inputs::kCount; ++i) offsets.inputs[i] = digits.offset(map.strides[i + 1]);
    } else {
      offsets.out = row * out.row_stride;
      for (int i = 0; i < Inputs::kCount; ++i) offsets.inputs[i] = row * inputs[i].row_stride;
    }
    return offsets;
  }

  OPFORGE_HOST_DEVICE Result evaluate(Accumulator sum, BatchIndex batch, const RowOffsets& row, int column) const {
    return evaluate(Inputs{}, typename Inputs::Positions{}, sum, batch, row, column);
  }

  OPFORGE_HOST_DEVICE void store(Accumulator sum, BatchIndex batch, const RowOffsets& row, int column) const {
    if (!kMapsRows || row.out >= 0) out.at<Result>(batch, 0, column)[row.out] = evaluate(sum, batch, row, column);
  }

 private:
  template <typename In, typename T = typename In::Element>
  OPFORGE_HOST_DEVICE static T read(const Matrix& input, BatchIndex batch, int64_t row_offset, int column) {
    return input.data == nullptr ? T{}
                                 : input.at<const T>(batch, 0, In::kByColumn ? column : 0)[In::kByRow ? row_offset : 0];
  }

  template <typename... In, int... kPosition>
  OPFORGE_HOST_DEVICE Result evaluate(InputList<In...> /*inputs*/, Indices<kPosition...> /*positions*/, Accumulator sum,
                                      [[maybe_unused]] BatchIndex batch, [[maybe_unused]] const RowOffsets& row,
                                      [[maybe_unused]] int column) const {
    return round_to<Result>(epilogue(sum, widen(read<In>(inputs[kPosition], batch, row.inputs[kPosition], column))...));
  }
};

constexpr int kMaxElementwiseRank = 6;

// Axis 0 is the one along which the result is densest.
struct Strided {
  void* data = nullptr;  // null for an optional tensor that was left out
  int64_t strides[kMaxElementwiseRank] = {};
};

struct ElementwiseProblem {
  int rank = 1;
  int sizes[kMaxElementwiseRank] = {1};
  Strided out;
  Strided inputs[kMaxInputs];

  OPFORGE_HOST_DEVICE constexpr int rows() const {
    int count = 1;
    for (int axis = 1; axis < rank; ++axis) count *= sizes[axis];
    return count;
  }
};

// A tensor's four strides lead to its row, and its channels run along that.
struct RowProblem {
  int64_t length = 1;
  int sizes[4] = {1, 1, 1, 1};  // the last runs fastest
  Laid results[kMaxResults];
  Laid inputs[kMaxInputs];

  OPFORGE_HOST_DEVICE constexpr int rows() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
};

}  // namespace opforge
