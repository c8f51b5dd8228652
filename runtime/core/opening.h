// The first cache lines that a product reads of an operand, numbered so that threads can prefetch one each.
#pragma once

#include "panels.h"
#include "problem.h"

namespace opforge OPFORGE_HIDDEN {

class Opening {
 public:
  constexpr Opening() = default;

  // The first `steps` of K, or as many as there are.
  OPFORGE_HOST_DEVICE constexpr Opening(const Matrix& matrix, bool transposed, int rows, int64_t k, int element_bytes,
                                        int steps)
      : first_(static_cast<const char*>(matrix.data)),
        pitch_((transposed ? matrix.column_stride : matrix.row_stride) * element_bytes) {
    const int in_line = kLineBytes / element_bytes;
    const auto length = static_cast<int>(smaller<int64_t>(k, int64_t{steps} * in_line));
    const int across = ceil_div(transposed ? rows : length, in_line);
    across_ = Divisor(larger(across, 1));
    count_ = across * (transposed ? length : rows);
  }

  OPFORGE_HOST_DEVICE constexpr int count() const { return count_; }

  OPFORGE_HOST_DEVICE constexpr const char* address_of(int line) const {
    const Divisor::Result place = across_.divide(line);
    return first_ + place.quotient * pitch_ + int64_t{place.remainder} * kLineBytes;
  }

 private:
  const char* first_ = nullptr;
  int64_t pitch_ = 0;
  Divisor across_;
  int count_ = 0;
};

}  // namespace opforge
