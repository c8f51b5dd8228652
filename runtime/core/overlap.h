// Whether strided views touch the same memory. The answer is exact, so the halves of one buffer are not
// mistaken for each other; only a search that runs too long gives up and says yes.
#pragma once

#include "view.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// Can 0 to `most` times each stride add up to something within a range?
class StrideSum {
 public:
  void add(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    const auto place = std::find_if(terms_.begin(), terms_.end(), [&](const Term& t) { return t.stride <= stride; });
    if (place != terms_.end() && place->stride == stride) {
      place->most += most;
    } else {
      terms_.insert(place, {stride, most});
    }
  }

  bool reaches(int64_t low, int64_t high, size_t first = 0) {
    int64_t largest = 0;
    int64_t divisor = 0;
    for (size_t i = first; i < terms_.size(); ++i) {
      largest += terms_[i].stride * terms_[i].most;
      divisor = std::gcd(divisor, terms_[i].stride);
    }
    if (high < 0 || low > largest) return false;
    if (divisor == 0 || --steps_left_ < 0) return true;
    if (high / divisor * divisor < low) return false;

    const auto [stride, most] = terms_[first];
    const int64_t fewest = ceil_div(larger<int64_t>(low - (largest - stride * most), 0), stride);
    for (int64_t count = fewest; count <= smaller(most, high / stride); ++count) {
      if (reaches(low - count * stride, high - count * stride, first + 1)) return true;
    }
    return false;
  }

 private:
  struct Term {
    int64_t stride;
    int64_t most;
  };
  std::vector<Term> terms_;  // largest stride first
  int steps_left_ = 1 << 20;
};

inline bool is_empty(const TensorView& view) { return std::count(view.sizes, view.sizes + view.rank, 0) > 0; }

}  // namespace detail

inline bool overlap(const TensorView& a, const TensorView& b) {
  if (detail::is_empty(a) || detail::is_empty(b)) return false;
  // Counting b's indices from its last element makes every term positive.
  auto target = static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data) - reinterpret_cast<uintptr_t>(a.data));
  detail::StrideSum sum;
  for (int axis = 0; axis < a.rank; ++axis) sum.add(a.strides[axis] * a.element_bytes, a.sizes[axis] - 1);
  for (int axis = 0; axis < b.rank; ++axis) {
    sum.add(b.strides[axis] * b.element_bytes, b.sizes[axis] - 1);
    target += b.strides[axis] * b.element_bytes * (b.sizes[axis] - 1);
  }
  return sum.reaches(target - (a.element_bytes - 1), target + (b.element_bytes - 1));
}

inline bool overlaps_itself(const TensorView& view) {
  if (detail::is_empty(view)) return false;
  // Two indices that meet first differ at some axis, by 1 or more; later axes may differ either way.
  for (int first = 0; first < view.rank; ++first) {
    if (view.sizes[first] == 1) continue;
    detail::StrideSum sum;
    sum.add(view.strides[first], view.sizes[first] - 2);
    int64_t target = -view.strides[first];
    for (int axis = first + 1; axis < view.rank; ++axis) {
      sum.add(view.strides[axis], 2 * (view.sizes[axis] - 1));
      target += view.strides[axis] * (view.sizes[axis] - 1);
    }
    if (sum.reaches(target, target)) return true;
  }
  return false;
}

}  // namespace opforge
