// A vector that keeps its first items within itself. It spares each call several trips to malloc.
#pragma once

#include "base.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <type_traits>

namespace opforge OPFORGE_HIDDEN {

template <typename T, size_t kRoom>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  SmallVector() {}  // NOLINT(modernize-use-equals-default): the union would delete it
  SmallVector(std::initializer_list<T> items) { append(items.begin(), items.end()); }
  SmallVector(const T* first, size_t count) { append(first, first + count); }
  SmallVector(const SmallVector& other) { append(other.begin(), other.end()); }
  ~SmallVector() { free_spilled(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    size_ = 0;
    append(other.begin(), other.end());
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  const T* data() const { return items_; }
  T& operator[](size_t index) { return items_[index]; }
  const T& operator[](size_t index) const { return items_[index]; }

  // By value, since growing would move an item of its own.
  void push_back(T item) { new (add(1)) T(item); }

  // Of another's items.
  void append(const T* first, const T* last) { std::uninitialized_copy(first, last, add(last - first)); }

  // With items as `T{}` makes them.
  void extend(size_t count) {
    T* added = add(count);
    for (size_t i = 0; i < count; ++i) new (added + i) T{};
  }

  void erase(T* first, T* last) { size_ = std::copy(last, end(), first) - items_; }
  void erase(T* item) { erase(item, item + 1); }

 private:
  T* add(size_t count) {
    if (size_ + count > capacity_) spill(2 * (size_ + count));
    size_ += count;
    return end() - count;
  }

  [[gnu::cold, gnu::noinline]] void spill(size_t capacity) {
    T* items = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy(begin(), end(), items);
    free_spilled();
    items_ = items;
    capacity_ = capacity;
  }

  void free_spilled() {
    if (capacity_ > kRoom) std::allocator<T>().deallocate(items_, capacity_);
  }

  union {
    T own_[kRoom];  // unmade until they are added
  };
  T* items_ = own_;
  size_t size_ = 0;
  size_t capacity_ = kRoom;
};

}  // namespace opforge
