// A tensor in GPU memory, for programs without PyTorch. An exported header defines ScalarType before it includes this.
#pragma once

#include "../core/call_list.h"

#include <cuda.h>

#include <memory>
#include <optional>
#include <utility>

namespace opforge OPFORGE_HIDDEN {
namespace driver {

inline std::vector<int64_t> to_vector(const Extents& extents) { return {extents.begin(), extents.end()}; }

class Tensor {
 public:
  // Strides count elements; with none, the tensor is contiguous. The memory stays the caller's, or `owner`'s.
  Tensor(CUdeviceptr data, ScalarType dtype, std::vector<int64_t> sizes, std::vector<int64_t> strides = {},
         std::shared_ptr<void> owner = nullptr)
      : data_(data), dtype_(dtype), sizes_(std::move(sizes)), strides_(std::move(strides)), owner_(std::move(owner)) {
    if (strides_.empty()) strides_ = to_vector(dense_strides({sizes_.data(), sizes_.size()}, false));
    const auto refuse = [&](const char* reason) {
      fail({"a tensor of sizes ", list_sizes(sizes_.data(), sizes_.size()), " and strides ",
            list_sizes(strides_.data(), strides_.size()), " ", reason});
    };
    if (strides_.size() != sizes_.size()) refuse("needs one stride for each size");
    int64_t elements = 1;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      if (sizes_[axis] < 0 || strides_[axis] < 0) refuse("may have neither negative");
      if (__builtin_mul_overflow(elements, sizes_[axis], &elements)) refuse("is too large");
    }
    if (elements > 0 && data == 0) refuse("has no address");
    if (data % bytes_of(dtype) != 0) refuse("has an address that is not a multiple of its element's size");
  }

  CUdeviceptr data() const { return data_; }
  ScalarType dtype() const { return dtype_; }
  const std::vector<int64_t>& sizes() const { return sizes_; }
  const std::vector<int64_t>& strides() const { return strides_; }

 private:
  CUdeviceptr data_;
  ScalarType dtype_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;
  std::shared_ptr<void> owner_;
};

using opforge::to_argument;

inline Argument to_argument(const Tensor& tensor) {
  Argument argument = to_argument(tensor.dtype());
  argument.tensor = {bit_cast<char*>(tensor.data()),          bytes_of(tensor.dtype()), 0,
                     static_cast<int>(tensor.sizes().size()), tensor.sizes().data(),    tensor.strides().data()};
  return argument;
}

inline Argument to_argument(const std::optional<Tensor>& tensor) {
  return tensor ? to_argument(*tensor) : absent_argument();
}

}  // namespace driver
}  // namespace opforge
