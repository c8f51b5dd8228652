#pragma once

#include <cstdint>
#include <set>
#include <vector>

using Offsets = std::multiset<int64_t>;

// Every sum of an index times a stride, over all axes.
inline Offsets offsets_of(int64_t start, const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides) {
  Offsets offsets = {start};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Offsets next;
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < sizes[axis]; ++index) next.insert(offset + index * strides[axis]);
    }
    offsets = next;
  }
  return offsets;
}
