// Checks on scalar arguments that PyTorch's schema cannot make.
#pragma once

#include "error.h"
#include "numbers.h"

#include <cstdio>
#include <vector>

namespace opforge OPFORGE_HIDDEN {

inline std::string spell_number(double value) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.16g", value);
  return text;
}

// A `Scalar` arrives as a double. Where the op computes in integers it must be one.
template <typename Integer>
Integer exact_integer(const char* name, double value) {
  constexpr double kBound = sizeof(Integer) == 4 ? 0x1p31 : 0x1p53;
  if (value == ::floor(value) && value >= -kBound && value < kBound) return static_cast<Integer>(value);
  fail({name, " must be a whole number within ", sizeof(Integer) == 4 ? "int32" : "2**53",
        ", because this op computes in integers, got ", spell_number(value)});
}

// As in PyTorch, integers cannot be padded with a value that they cannot hold.
template <typename T>
void check_pad_value(double value) {
  if (kIsFloat<T> || static_cast<double>(widen(round_to<T>(value))) == value) return;
  fail({"pad's value must be one that the input's dtype holds, got ", spell_number(value)});
}

inline void check_length(const char* name, const std::vector<int64_t>& values, size_t length) {
  if (values.size() == length) return;
  fail({name, " must have ", std::to_string(length), " values, got ", std::to_string(values.size())});
}

}  // namespace opforge
