// The part of ExpressionChecker that reads arguments which are sizes, such as a stride or a normalized_shape.

#include "check/expression.h"

namespace opforge::gen {

using syntax::Expr;

// Puts list items and constant locals in the form that Size reads.
Expr ExpressionChecker::as_size_tree(const Expr& expr) {
  if (expr.kind == Expr::Kind::kBinary) {
    return {.kind = expr.kind,
            .span = expr.span,
            .text = expr.text,
            .children = {as_size_tree(expr.children[0]), as_size_tree(expr.children[1])}};
  }
  const Value& value = body_.values[check(expr)];
  const int64_t* whole = std::get_if<int64_t>(&value.literal);
  if (value.kind == Value::Kind::kLiteral && whole != nullptr)
    return {.kind = Expr::Kind::kInteger, .span = expr.span, .integer = *whole};
  if (value.kind == Value::Kind::kSize) return {.span = expr.span, .text = value.name};
  if (value.kind == Value::Kind::kArgument) {
    const Parameter& parameter = signature_.parameters[value.parameter];
    if (parameter.kind == Parameter::Kind::kInt) return {.span = expr.span, .text = parameter.name};
    if (parameter.kind == Parameter::Kind::kIntList)
      return {.span = expr.span, .text = list_item_name(parameter, value.list_item)};
  }
  throw DescriptionError(expr.span, "expected a whole number, a size or an int argument",
                         "write any arithmetic on those in place");
}

Size ExpressionChecker::read_size(const Expr& expr) { return Size::parse(as_size_tree(expr)); }

// A `count` of 0 takes any number of values. With `repeats_one`, a single value stands for all.
std::vector<Size> ExpressionChecker::read_sizes(const Expr& expr, size_t count, bool repeats_one) {
  std::vector<Size> sizes;
  if (expr.is_sequence()) {
    for (const Expr& item : expr.children) sizes.push_back(read_size(item));
  } else if (const Parameter* list = as_list_argument(expr)) {
    for (size_t item = 0; item < list->list_length; ++item)
      sizes.push_back(Size::parse({.text = list_item_name(*list, item)}));
  } else if (expr.kind == Expr::Kind::kAttribute && expr.text == "shape") {
    const Value& owner = body_.values[check_tensor(expr.children[0])];
    if (owner.kind != Value::Kind::kArgument || owner.shape().has_leading ||
        signature_.parameters[owner.parameter].has_default) {
      throw DescriptionError(expr.span, "only a required argument with named dimensions has a .shape");
    }
    sizes = owner.shape().sizes;
  } else {
    sizes.push_back(read_size(expr));
  }
  if (repeats_one && sizes.size() == 1) sizes.resize(count, Size(sizes[0]));
  if (count > 0 && sizes.size() != count)
    throw DescriptionError(expr.span, cat("expected ", count, " values, got ", sizes.size()));
  return sizes;
}

}  // namespace opforge::gen
