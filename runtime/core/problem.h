// What a kernel is asked to compute, as plain data that host and device code share. Strides count elements.
#pragma once

#include "patches.h"

namespace opforge OPFORGE_HIDDEN {

constexpr int kMaxInputs = 32;
constexpr int kMaxResults = 8;
constexpr int kMaxFurtherTensors = kMaxInputs + kMaxResults - 1;  // the inputs, then the results after the first

// Whether runs of `length` elements, `step` apart, are dense and aligned at each of the positions that `sizes` count.
OPFORGE_HOST_DEVICE bool has_vector_runs(const Laid& tensor, int64_t step, const int* sizes, int length,
                                         int element_bytes) {
  bool aligned = step == 1 && reinterpret_cast<uint64_t>(tensor.data) % (uint64_t{1} * length * element_bytes) == 0;
  for (int axis = 0; axis < 4; ++axis) aligned = aligned && (sizes[axis] == 1 || tensor.strides[axis] % length == 0);
  return aligned;
}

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

  OPFORGE_HOST_DEVICE int64_t offset(BatchIndex batch, int64_t row, int64_t column) const {
    return batch.outer * outer_stride + batch.inner * inner_stride + row * row_stride + column * column_stride;
  }

  template <typename T>
  OPFORGE_HOST_DEVICE T* at(BatchIndex batch, int64_t row, int64_t column) const {
    return static_cast<T*>(data) + offset(batch, row, column);
  }
};

// A table, and the index that picks one of its rows for each of the product's.
struct GatheredMatrix {
  Matrix table;
  int64_t table_rows = 0;
  Matrix index;
  bool is_int64 = false;

  // Negative for an index that is out of range.
  OPFORGE_HOST_DEVICE int64_t pick(BatchIndex batch, int number) const {
    return RowIndex{index.data, is_int64, table_rows}.row_at(index.offset(batch, number, 0));
  }

  // Null for one that is out of range.
  template <typename T>
  OPFORGE_HOST_DEVICE const T* row(BatchIndex batch, int number) const {
    const int64_t picked = pick(batch, number);
    return picked < 0 ? nullptr : table.at<const T>({}, picked, 0);
  }
};

// Where each group ends. One that ends before an earlier one does is empty.
struct GroupOffsets {
  const void* data = nullptr;
  bool is_int64 = false;
  int64_t stride = 0;

  // Volatile, since the GPU reads an offset both before and after the end of a kernel that may write it.
  OPFORGE_HOST_DEVICE int end_within(int group, int length) const {
    const int64_t end = is_int64 ? static_cast<const volatile int64_t*>(data)[group * stride]
                                 : static_cast<const volatile int32_t*>(data)[group * stride];
    return static_cast<int>(smaller<int64_t>(larger<int64_t>(end, 0), length));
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

  // Batches that share a matrix count as one.
  OPFORGE_HOST_DEVICE constexpr int outer_batches_of(const Matrix& matrix) const {
    return matrix.outer_stride == 0 ? 1 : outer_batches;
  }
  OPFORGE_HOST_DEVICE constexpr int inner_batches_of(const Matrix& matrix) const {
    return matrix.inner_stride == 0 ? 1 : inner_batches;
  }
};

// out[m, n] = epilogue(a[m, k] * b[n, k], inputs[m, n]...): both operands have K as their columns.
struct GemmProblem {
  GemmShape shape;
  Matrix a;
  Matrix b;
  Matrix out;
  Matrix further[kMaxFurtherTensors];
  Matrix second_b;
  GatheredMatrix gathered;  // its table is `a`
  GroupOffsets offsets;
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
