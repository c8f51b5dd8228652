// The sizes in a description's shapes: 8, "N", 3 * Size("N"), and the values that a call gives their names.
#pragma once

#include "error.h"
#include "functions.h"
#include "small_vector.h"

#include <memory>
#include <optional>

namespace opforge OPFORGE_HIDDEN {

struct NamedSize {
  std::string_view name;
  int64_t value;
  std::string_view source;  // the argument that gave it
};

class NamedSizes {
 public:
  const NamedSize* find(std::string_view name) const {
    if (name.empty()) return nullptr;
    for (const NamedSize& size : sizes_) {
      // Most names are one letter, which needs no call of memcmp.
      if (size.name[0] == name[0] && (size.name.size() + name.size() == 2 || size.name == name)) return &size;
    }
    return nullptr;
  }

  // The first argument to give a name its value keeps it; the others are checked against that.
  void offer(const NamedSize& size) {
    if (find(size.name) == nullptr) sizes_.push_back(size);
  }

  const auto& all() const { return sizes_; }

 private:
  SmallVector<NamedSize, 16> sizes_;
};

class Size {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a shape reads as it does in the description
  Size(int value) : value_(value) {}
  Size(const char* name) : name_(name) {}
  // NOLINTEND(google-explicit-constructor)

  friend Size operator+(const Size& left, const Size& right) { return {'+', left, right}; }
  friend Size operator-(const Size& left, const Size& right) { return {'-', left, right}; }
  friend Size operator*(const Size& left, const Size& right) { return {'*', left, right}; }
  friend Size operator/(const Size& left, const Size& right) { return {'/', left, right}; }  // Python's //

  // Empty unless the size is a name alone.
  std::string_view name() const { return name_; }

  bool mentions(std::string_view name) const {
    return left_ == nullptr ? name_ == name : left_->mentions(name) || right_->mentions(name);
  }

  // Nothing if a name has no value yet.
  std::optional<int64_t> evaluate(const NamedSizes& sizes) const {
    if (left_ != nullptr) return evaluate_operation(sizes);
    if (name_.empty()) return value_;
    const NamedSize* size = sizes.find(name_);
    return size != nullptr ? std::optional(size->value) : std::nullopt;
  }

  [[gnu::cold]] std::string text() const {
    if (left_ == nullptr) return name_.empty() ? std::to_string(value_) : std::string(name_);
    const auto operand = [](const Size& size, bool enclose) { return enclose ? "(" + size.text() + ")" : size.text(); };
    return operand(*left_, left_->precedence() < precedence()) + " " +
           (operation_ == '/' ? "//" : std::string(1, operation_)) + " " +
           operand(*right_, right_->precedence() <= precedence());
  }

 private:
  Size(char operation, const Size& left, const Size& right)
      : operation_(operation), left_(std::make_shared<Size>(left)), right_(std::make_shared<Size>(right)) {}

  int precedence() const { return left_ == nullptr ? 2 : operation_ == '*' || operation_ == '/' ? 1 : 0; }

  // Inlined, the recursion would be copied several levels deep.
  [[gnu::noinline]] std::optional<int64_t> evaluate_operation(const NamedSizes& sizes) const {
    const std::optional<int64_t> left = left_->evaluate(sizes);
    const std::optional<int64_t> right = right_->evaluate(sizes);
    return left && right ? std::optional(combine(*left, *right)) : std::nullopt;
  }

  int64_t combine(int64_t left, int64_t right) const {
    if (operation_ == '/') {
      if (right <= 0) fail({right_->text(), " must be positive in ", text(), ", got ", std::to_string(right)});
      return floor_divide(left, right);
    }
    int64_t result = 0;
    const bool overflows = operation_ == '+'   ? __builtin_add_overflow(left, right, &result)
                           : operation_ == '-' ? __builtin_sub_overflow(left, right, &result)
                                               : __builtin_mul_overflow(left, right, &result);
    if (overflows) fail({"the size ", text(), " does not fit in 64 bits"});
    return result;
  }

  int64_t value_ = 0;
  std::string_view name_;
  char operation_ = 0;
  std::shared_ptr<const Size> left_;
  std::shared_ptr<const Size> right_;
};

}  // namespace opforge
