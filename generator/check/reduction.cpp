// Reductions over the last dimension, and the functions that are made of them.

#include <algorithm>

#include "check/expression.h"
#include "check/signature.h"

namespace opforge::gen {
namespace {

using syntax::Expr;

bool keeps_dimension(const Expr* keepdim) {
  if (keepdim == nullptr || keepdim->is_name("False")) return false;
  if (keepdim->is_name("True")) return true;
  throw DescriptionError(keepdim->span, "keepdim must be True or False, written out");
}

ShapeRule drop_last_axis(const Shape& shape) {
  ShapeRule rule = broadcast(std::span(&shape, 1), {});
  rule.result.sizes.pop_back();
  rule.operand_axes[0].back() = kUnitAxis;
  return rule;
}

}  // namespace

std::optional<ValueId> ExpressionChecker::call_reduction(const CallSite& call) {
  if (std::ranges::count(all_reductions(), call.callee->text, &Function::name) == 0) return std::nullopt;
  const Span span = call.callee->focus;
  const auto bound = bind_all(call, {{"input"}, {"dim"}, optional_slot("keepdim")});
  const ValueId total = reduce(call.callee->text, check_rows(*bound[0], bound[1], span), span);
  return keeps_dimension(bound[2]) ? total : view(total, drop_last_axis(shape_of(total)), span);
}

// Only a derived op can spell the subtraction within a softmax or a norm.
std::optional<ValueId> ExpressionChecker::call_shift(const CallSite& call) {
  if (!signature_.is_derived || call.callee->text != unfused_subtraction().name) return std::nullopt;
  const auto bound = bind_all(call, unfused_subtraction().slots);
  return apply(unfused_subtraction(), {check(*bound[0]), check(*bound[1])}, call.callee->focus);
}

std::optional<ValueId> ExpressionChecker::call_softmax(const CallSite& call) {
  if (call.callee->text != "softmax") return std::nullopt;
  const Span span = call.callee->focus;
  const auto bound = bind_all(call, {{"input"}, {"dim"}});
  const ValueId rows = check_rows(*bound[0], bound[1], span);
  const ValueId weights =
      apply_named("exp", {apply(unfused_subtraction(), {rows, reduce("amax", rows, span)}, span)}, span);
  // One division for the row, and a multiplication for each element.
  return apply_named("mul", {weights, apply_named("div", {literal(1.0, span), reduce("sum", weights, span)}, span)},
                     span);
}

std::optional<ValueId> ExpressionChecker::call_norm(const CallSite& call) {
  const bool centres = call.callee->text == "layer_norm";
  if (!centres && call.callee->text != "rms_norm") return std::nullopt;
  const Span span = call.callee->focus;
  std::vector<Slot> slots = {
      {"input"}, {"normalized_shape"}, nullable_slot("weight"), centres ? optional_slot("eps") : nullable_slot("eps")};
  if (centres) slots.insert(slots.begin() + 3, nullable_slot("bias"));
  const auto bound = bind_all(call, slots);

  ValueId rows = check_rows(*bound[0], nullptr, span);
  const Shape row = {.sizes = {shape_of(rows).sizes.back()}};
  if ((bound[1]->is_sequence() && bound[1]->children.size() > 1) || read_sizes(*bound[1], 1) != row.sizes) {
    throw DescriptionError(bound[1]->span, cat("normalized_shape must be the last dimension alone, ", row.text()));
  }
  const auto check_vector = [&](const Expr& expr) {
    const ValueId id = check_tensor(expr);
    if (shape_of(id).same_as(row)) return id;
    throw DescriptionError(expr.span, cat("this must be ", row.text(), ", but it is ", shape_of(id).text()));
  };

  // The first mean's rounding would swamp a row that hardly varies, so what it leaves is centred again.
  if (centres) {
    rows = apply(unfused_subtraction(), {rows, reduce("mean", rows, span)}, span);
    rows = apply_named("sub", {rows, reduce("mean", rows, span)}, span);
  }
  const ValueId variance = reduce("mean", apply_named("pow", {rows, literal(int64_t{2}, span)}, span), span);
  const ValueId eps = bound.back() != nullptr ? check(*bound.back())
                      : centres               ? literal(1e-5, span)
                                              : apply(machine_epsilon(), {variance}, span);
  if (bound.back() != nullptr && body_.values[eps].is_tensor)
    throw DescriptionError(bound.back()->span, "eps must be a number");
  ValueId result =
      apply_named("mul", {rows, apply_named("rsqrt", {apply_named("add", {variance, eps}, span)}, span)}, span);
  if (bound[2] != nullptr) result = apply(weighting(), {result, check_vector(*bound[2])}, bound[2]->span);
  return centres && bound[3] != nullptr ? apply_named("add", {result, check_vector(*bound[3])}, bound[3]->span)
                                        : result;
}

ValueId ExpressionChecker::check_rows(const Expr& input, const Expr* dim, Span span) {
  const ValueId rows = check_tensor(input);
  const Shape& shape = shape_of(rows);
  if (shape.sizes.empty()) throw DescriptionError(span, "the reduced dimension needs a name", "as in [..., K]");
  if (dim == nullptr) return rows;
  const bool is_listed = dim->is_sequence() && dim->children.size() == 1;
  const std::optional<Literal> axis = as_literal(is_listed ? dim->children[0] : *dim);
  if (axis == Literal(int64_t{-1}) || (!shape.has_leading && axis == Literal(int64_t{shape.named_rank() - 1})))
    return rows;
  throw DescriptionError(dim->span, "dim must be -1: only the last dimension can be reduced",
                         "bring another one there with .mT or .movedim");
}

// Keeps the dimension.
ValueId ExpressionChecker::reduce(std::string_view name, ValueId rows, Span span) {
  const Shape& shape = shape_of(rows);
  if (body_.row_length && *body_.row_length != shape.sizes.back()) {
    throw DescriptionError(
        span,
        cat("this reduces ", shape.sizes.back().text(), " elements, and an earlier one ", body_.row_length->text()),
        "an op's reductions share one length; split it into two ops");
  }
  body_.row_length = shape.sizes.back();
  ShapeRule rule = broadcast(std::span(&shape, 1), span);
  rule.result.sizes.back() = Size::one();
  return add({.kind = Value::Kind::kReduction,
              .span = span,
              .is_tensor = true,
              .operands = {rows},
              .rule = std::move(rule),
              .function = &*std::ranges::find(all_reductions(), name, &Function::name)});
}

ValueId ExpressionChecker::apply_named(std::string_view name, std::vector<ValueId> operands, Span span) {
  return apply(*std::ranges::find(all_functions(), name, &Function::name), std::move(operands), span);
}

}  // namespace opforge::gen
