// All that decides a call's launches, as a row of integers, and apart from that its addresses.
#pragma once

#include "relocation.h"
#include "view.h"

#include <cstring>

namespace opforge OPFORGE_HIDDEN {

// Their addresses are numbered in this order, passing over those that are null.
struct CallValues {
  const Argument* arguments;
  size_t argument_count;
  const TensorView* results;
  size_t result_count;
};

class DisguisedValues {
 public:
  [[gnu::cold]] explicit DisguisedValues(const CallValues& values)
      : arguments_(values.arguments, values.arguments + values.argument_count),
        results_(values.results, values.results + values.result_count) {
    size_t number = 0;
    const auto change = [&](TensorView& tensor) {
      if (tensor.data != nullptr) tensor.data = bit_cast<char*>(disguise(bit_cast<uint64_t>(tensor.data), number++));
    };
    for (Argument& argument : arguments_) change(argument.tensor);
    for (TensorView& result : results_) change(result);
  }

  CallValues get() const { return {arguments_.data(), arguments_.size(), results_.data(), results_.size()}; }

 private:
  std::vector<Argument> arguments_;
  std::vector<TensorView> results_;
};

class CallKey {
 public:
  void add(int64_t word) {
    words_.push_back(word);
    hash_ = ((hash_ << 23 | hash_ >> 41) ^ static_cast<uint64_t>(word)) * 0x9e3779b97f4a7c15;
  }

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

  // The results' layouts follow from the arguments'.
  void add_values(const CallValues& values) {
    for (size_t i = 0; i < values.argument_count; ++i) add_argument(values.arguments[i]);
    for (size_t i = 0; i < values.result_count; ++i) add_address(values.results[i].data);
  }

  const Addresses& addresses() const { return addresses_; }
  uint64_t hash() const { return hash_; }  // its upper bits are the best mixed

  bool operator==(const CallKey& other) const {
    return std::equal(words_.begin(), words_.end(), other.words_.begin(), other.words_.end());
  }

 private:
  void add_address(const void* data) {
    const auto address = bit_cast<uint64_t>(data);
    add(data == nullptr ? -1 : static_cast<int64_t>(address % kKeyedAlignment));
    if (data != nullptr) addresses_.push_back(address);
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

  SmallVector<int64_t, 64> words_;
  Addresses addresses_;
  uint64_t hash_ = 0;
};

}  // namespace opforge
