// A call's arguments as the runtime sees them, with nothing of PyTorch in them.
#pragma once

#include "error.h"
#include "small_vector.h"

namespace opforge OPFORGE_HIDDEN {

// A torch ScalarType, from either binding.
struct DType {
  int code = -1;

  constexpr DType() = default;
  template <typename ScalarType>
  constexpr DType(ScalarType type) : code(static_cast<int>(type)) {}  // NOLINT(google-explicit-constructor)
};

constexpr int kCpuDevice = -1;

using Extents = SmallVector<int64_t, 8>;  // sizes, or strides

// Borrows its sizes and strides from the tensor.
struct TensorView {
  char* data = nullptr;
  int element_bytes = 0;
  int device = kCpuDevice;
  int rank = 0;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;
};

// A tensor, an int that shapes may use, or a dtype.
struct Argument {
  bool present = true;
  DType dtype;
  TensorView tensor;
  int64_t integer = 0;
};

[[gnu::cold]] inline std::string list_sizes(const int64_t* sizes, size_t count) {
  std::string text;
  for (size_t axis = 0; axis < count; ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(sizes[axis]);
  }
  return "[" + text + "]";
}

// Whether the strides run from channels, through the spatial axes, to the batch. A tensor with one channel or
// one pixel is the same either way, and counts as contiguous. The generated fake kernels apply the same rule.
inline bool is_channels_last(const TensorView& tensor) {
  if ((tensor.rank != 4 && tensor.rank != 5) || tensor.sizes[1] <= 1) return false;
  int64_t previous = tensor.strides[1];
  bool has_pixels = false;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (axis == 1 || tensor.sizes[axis] <= 1) continue;
    if (tensor.strides[axis] <= previous) return false;
    previous = tensor.strides[axis];
    has_pixels = has_pixels || axis > 1;
  }
  return has_pixels && tensor.strides[1] > 0;
}

// As PyTorch's own, also for an empty tensor.
inline Extents dense_strides(const Extents& sizes, bool channels_last) {
  Extents strides = sizes;
  int64_t stride = 1;
  const auto place = [&](size_t axis) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, larger<int64_t>(sizes[axis], channels_last ? 0 : 1), &stride)) {
      fail({"the result, of shape ", list_sizes(sizes.data(), sizes.size()), ", is too large"});
    }
  };
  if (channels_last) place(1);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (axis != 1 || !channels_last) place(axis);
  }
  return strides;
}

}  // namespace opforge
