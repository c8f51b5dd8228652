#include "check/size.h"

#include <algorithm>
#include <limits>

#include "support/limits.h"
#include "syntax/lexer.h"

namespace opforge::gen {
namespace {

using syntax::Expr;

constexpr int64_t kLargestConstant = std::numeric_limits<int32_t>::max();

constexpr std::string_view kDerivedPrefix = "_size";  // as in runtime/core/geometry.h

int64_t bounded(int64_t value, const Expr& expr) {
  if (value > kLargestConstant || value < -kLargestConstant) {
    throw DescriptionError(expr.span, "a number in a shape must be less than 2**31", "give the size a name instead");
  }
  return value;
}

void collect_names(const Expr& expr, Strings& names) {
  if (expr.kind == Expr::Kind::kName) names.push_back(expr.text);
  for (const Expr& child : expr.children) collect_names(child, names);
}

}  // namespace

Size Size::number(int value) { return parse({.kind = Expr::Kind::kInteger, .integer = value}); }

Size Size::derived(int axis) { return parse({.text = cat(kDerivedPrefix, axis)}); }

std::optional<int> Size::derived_axis() const {
  if (!is_name() || !tree_.text.starts_with(kDerivedPrefix)) return std::nullopt;
  return tree_.text.back() - '0';
}

Size Size::parse(const Expr& expr) {
  size_t leaves = 0;
  Size size = parse_part(expr, leaves);
  if (size.constant().value_or(0) < 0) throw DescriptionError(expr.span, "a size cannot be negative");
  return size;
}

Size Size::parse_part(const Expr& expr, size_t& leaves) {
  Size size;
  if (expr.kind == Expr::Kind::kBinary && is_one_of(expr.text, "+ - * //")) {
    const Size left = parse_part(expr.children[0], leaves);
    const Size right = parse_part(expr.children[1], leaves);
    size.terms_ = combine(expr, left, right);
    size.tree_ = {.kind = expr.kind, .span = expr.span, .text = expr.text, .children = {left.tree_, right.tree_}};
  } else if (++leaves > kMaxSizeTerms) {
    throw DescriptionError(expr.span, cat("a size may have at most ", kMaxSizeTerms, " terms"));
  } else if (expr.kind == Expr::Kind::kInteger) {
    size.terms_[{}] = bounded(expr.integer, expr);
  } else if (expr.kind == Expr::Kind::kName && !is_python_keyword(expr.text)) {
    size.terms_[{expr.text}] = 1;
    size.tree_ = expr;
  } else {
    throw DescriptionError(expr.span, "this is not a size",
                           expr.kind == Expr::Kind::kEllipsis ? "... may only come first"
                           : expr.text == "/"                 ? "divide sizes with //"
                                                              : "use a name, a whole number, or + - * // of those");
  }

  std::erase_if(size.terms_, [](const auto& term) { return term.second == 0; });
  if (const std::optional<int64_t> value = size.constant()) {
    size.tree_ = {.kind = Expr::Kind::kInteger, .span = expr.span, .text = cat(*value), .integer = *value};
  }
  return size;
}

Size::Terms Size::combine(const Expr& expr, const Size& left, const Size& right) {
  Terms terms;
  const auto add = [&](const Strings& factors, int64_t coefficient) {
    terms[factors] = bounded(terms[factors] + coefficient, expr);
  };
  if (expr.text == "//") {
    const std::optional<int64_t> dividend = left.constant();
    const std::optional<int64_t> divisor = right.constant();
    if (divisor.value_or(1) <= 0) throw DescriptionError(expr.children[1].span, "a size's divisor must be positive");
    if (dividend && divisor) {
      add({}, *dividend / *divisor - (*dividend % *divisor < 0 ? 1 : 0));
    } else {
      add({cat('(', left.text(), ")//(", right.text(), ')')}, 1);
    }
  } else if (expr.text == "*") {
    for (const auto& [left_factors, left_coefficient] : left.terms_) {
      for (const auto& [right_factors, right_coefficient] : right.terms_) {
        Strings factors;
        std::ranges::merge(left_factors, right_factors, std::back_inserter(factors));
        add(factors, left_coefficient * right_coefficient);
      }
    }
  } else {
    terms = left.terms_;
    for (const auto& [factors, coefficient] : right.terms_) add(factors, expr.text == "+" ? coefficient : -coefficient);
  }
  return terms;
}

Strings Size::names() const {
  Strings names;
  collect_names(tree_, names);
  return names;
}

std::optional<int64_t> Size::constant() const {
  if (terms_.empty()) return 0;
  if (terms_.size() > 1 || !terms_.begin()->first.empty()) return std::nullopt;
  return terms_.begin()->second;
}

std::optional<Size> Size::divided(int64_t count) const {
  Size part = *this;
  for (auto& term : part.terms_) {
    if (term.second % count != 0) return std::nullopt;
    term.second /= count;
  }
  if (const std::optional<int64_t> value = part.constant()) return number(static_cast<int>(*value));
  for (size_t side = 0; tree_.text == "*" && side < 2; ++side) {
    if (tree_.children[side].kind != Expr::Kind::kInteger || tree_.children[side].integer != count) continue;
    part.tree_ = tree_.children[1 - side];
    return part;
  }
  part.tree_ = {.kind = Expr::Kind::kBinary,
                .span = tree_.span,
                .text = "//",
                .children = {tree_, number(static_cast<int>(count)).tree_}};
  return count == 1 ? *this : part;
}

std::optional<Size::Linear> Size::linear() const {
  const auto offset = terms_.find({});
  if (terms_.size() != (offset == terms_.end() ? 1 : 2)) return std::nullopt;
  const auto& [factors, scale] = *terms_.rbegin();
  if (factors.size() != 1 || !is_identifier(factors[0]) || scale <= 0) return std::nullopt;
  return Linear{factors[0], scale, offset == terms_.end() ? 0 : offset->second};
}

}  // namespace opforge::gen
