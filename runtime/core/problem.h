// What a kernel is asked to compute, as plain data that host and device code share. Strides count elements.
#pragma once

#include "epilogue.h"

namespace opforge OPFORGE_HIDDEN {

constexpr int kMaxInputs = 32;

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

  Epilogue epilogue;
  Matrix out;
  Matrix inputs[Inputs::kSlots];

  OPFORGE_HOST_DEVICE GemmOutput(const Epilogue& function, const GemmProblem& problem)
      : epilogue(function), out(problem.out) {
    for (int i = 0; i < Inputs::kCount; ++i) inputs[i] = problem.inputs[i];
  }

  OPFORGE_HOST_DEVICE void store(Accumulator sum, BatchIndex batch, int row, int column) const {
    *out.at<Result>(batch, row, column) = evaluate(Inputs{}, typename Inputs::Positions{}, sum, batch, row, column);
  }

 private:
  template <typename In, typename T = typename In::Element>
  OPFORGE_HOST_DEVICE static T read(const Matrix& input, BatchIndex batch, int row, int column) {
    return input.data == nullptr ? T{} : *input.at<const T>(batch, In::kByRow ? row : 0, In::kByColumn ? column : 0);
  }

  template <typename... In, int... kPosition>
  OPFORGE_HOST_DEVICE Result evaluate(InputList<In...> /*inputs*/, Indices<kPosition...> /*positions*/, Accumulator sum,
                                      [[maybe_unused]] BatchIndex batch, [[maybe_unused]] int row,
                                      [[maybe_unused]] int column) const {
    return round_to<Result>(epilogue(sum, widen(read<In>(inputs[kPosition], batch, row, column))...));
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

}  // namespace opforge
