// All that decides a call's launches, as a row of integers.
#pragma once

#include "view.h"

#include <cstring>

namespace opforge OPFORGE_HIDDEN {

class CallKey {
 public:
  void add(int64_t word) {
    words_.push_back(word);
    hash_ = ((hash_ << 23 | hash_ >> 41) ^ static_cast<uint64_t>(word)) * 0x9e3779b97f4a7c15;
  }

  void add_address(const void* address) { add(reinterpret_cast<intptr_t>(address)); }

  void add_bytes(const void* bytes, size_t count) {
    add(static_cast<int64_t>(count));
    for (size_t first = 0; first < count; first += sizeof(int64_t)) {
      int64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(bytes) + first, smaller(sizeof(word), count - first));
      add(word);
    }
  }

  // Its padding could only make equal objects seem different.
  template <typename Object>
  void add_object(Object object) {
#if __GNUC__ >= 11 && !defined(__clang__)
    __builtin_clear_padding(&object);
#endif
    add_bytes(&object, sizeof(object));
  }

  void add_argument(const Argument& argument) {
    const TensorView& tensor = argument.tensor;
    add(argument.present ? tensor.rank : -1);
    if (!argument.present) return;
    add(argument.integer);
    add_address(tensor.data);
    for (int axis = 0; axis < tensor.rank; ++axis) {
      add(tensor.sizes[axis]);
      add(tensor.strides[axis]);
    }
  }

  uint64_t hash() const { return hash_; }  // its upper bits are the best mixed

  bool operator==(const CallKey& other) const {
    return std::equal(words_.begin(), words_.end(), other.words_.begin(), other.words_.end());
  }

 private:
  SmallVector<int64_t, 64> words_;
  uint64_t hash_ = 0;
};

}  // namespace opforge
