// The part of ExpressionChecker that reads matrix products, plain and grouped.

#include "check/expression.h"

namespace opforge::gen {

namespace {

using syntax::Expr;

// Unlike matmul, these two take one rank and do not broadcast.
void check_fixed_rank(const std::string& name, const Shape& a, const Shape& b, Span span) {
  const int rank = name == "mm" ? 2 : 3;
  const auto has_rank = [&](const Shape& shape) { return !shape.has_leading && shape.named_rank() == rank; };
  if (has_rank(a) && has_rank(b) && (rank == 2 || a.sizes[0] == b.sizes[0])) return;
  throw DescriptionError(span,
                         cat(name, " takes ", rank == 2 ? "two matrices" : "two equal batches of matrices", ", not ",
                             a.text(), " and ", b.text()),
                         "@ takes any dimensions, and broadcasts");
}

}  // namespace

std::optional<ValueId> ExpressionChecker::call_product(const CallSite& call) {
  const std::string& name = call.callee->text;
  const Span span = call.callee->focus;
  if (!is_one_of(name, kProductNames)) return std::nullopt;
  if (name != "linear") {
    const auto bound = bind_all(call, {{"input"}, {name == "matmul" ? "other" : "mat2"}});
    const ValueId a = check_tensor(*bound[0]);
    const ValueId b = check_tensor(*bound[1]);
    if (name != "matmul") check_fixed_rank(name, shape_of(a), shape_of(b), span);
    return product(a, b, span);
  }

  const auto bound = bind_all(call, {{"input"}, {"weight"}, nullable_slot("bias")});
  const ValueId input = check_tensor(*bound[0]);
  const ValueId weight = check_tensor(*bound[1]);
  const Shape& shape = shape_of(weight);
  if (shape.has_leading || shape.sizes.empty() || shape.named_rank() > 2) {
    throw DescriptionError(bound[1]->span, cat("linear's weight must be [N, K], not ", shape.text()),
                           "for a batch of weights, write x @ w.mT");
  }
  const Shape& input_shape = shape_of(input);
  if (!input_shape.sizes.empty() && input_shape.sizes.back() != shape.sizes.back()) {
    throw DescriptionError(bound[1]->span,
                           cat("linear's weight must end in ", input_shape.sizes.back().text(), ", as its input ",
                               input_shape.text(), " does, but it is ", shape.text()),
                           input_shape.sizes.back() == shape.sizes.front() ? "for a weight [K, N], write x @ w" : "");
  }
  const ValueId result = product(input, transpose(weight, span), span);
  return bound[2] == nullptr ? result : apply_operator("+", {result, check(*bound[2])}, bound[2]->span);
}

std::optional<ValueId> ExpressionChecker::call_grouped_product(const CallSite& call) {
  const bool is_private = call.callee->text == "_grouped_mm";
  if (!is_private && call.callee->text != "grouped_mm") return std::nullopt;
  const Span span = call.callee->focus;
  const auto bound =
      bind_all(call, {{is_private ? "input" : "mat_a"}, {is_private ? "mat2" : "mat_b"}, nullable_slot("offs")});
  const auto operand = [&](const Expr& expr) {
    const ValueId id = check_tensor(expr);
    if (!shape_of(id).has_leading && (shape_of(id).named_rank() == 2 || shape_of(id).named_rank() == 3)) return id;
    throw DescriptionError(expr.span, cat("this must have 2 or 3 named dimensions, not ", shape_of(id).text()));
  };
  const ValueId a = operand(*bound[0]);
  const ValueId b = operand(*bound[1]);
  if (shape_of(a).named_rank() == 3 && shape_of(b).named_rank() == 3) {
    if (bound[2] != nullptr) throw DescriptionError(bound[2]->span, "two stacks of matrices take no offsets");
    return product(a, b, span);
  }
  if (bound[2] == nullptr) throw DescriptionError(span, cat(call.callee->text, " needs a value for 'offs'"));
  const ValueId offsets = check_offsets(*bound[2]);
  multiply(shape_of(a), shape_of(b), span);  // for its errors

  const Shape stack = shape_of(shape_of(a).named_rank() == 3 ? a : b);
  if (stack.named_rank() == 3 && stack.sizes[0] != shape_of(offsets).sizes[0]) {
    throw DescriptionError(bound[2]->span, cat("offs must have an item for each matrix of ", stack.text(),
                                               ", but it is ", shape_of(offsets).text()));
  }
  if (shape_of(a).named_rank() == 2) return grouped_product(a, b, offsets, span);

  // Ragged columns are the ragged rows of the transpose.
  const ValueId rows = transpose(b, span);
  return transpose(grouped_product(rows, view(a, swap_axes(stack, 1, 2, span), span), offsets, span), span);
}

ValueId ExpressionChecker::grouped_product(ValueId a, ValueId b, ValueId offsets, Span span) {
  check_operands(a, b, span);
  const Size rows = shape_of(a).sizes[0];
  const Size columns = shape_of(b).sizes.back();
  const Ragged ragged = shape_of(b).named_rank() == 3 ? Ragged::kRows : Ragged::kSum;
  ShapeRule rule = {.result = {.sizes = {rows, columns}},
                    .operand_axes = {{0, kSummedAxis}, {kGroupAxis, kSummedAxis, 1}, {kGroupAxis}},
                    .row_axis = 0,
                    .column_axis = 1};
  if (ragged == Ragged::kRows) {
    body_.grouped_rows = rows;
  } else {
    rule = {.result = {.sizes = {shape_of(offsets).sizes[0], rows, columns}},
            .operand_axes = {{1, kSummedAxis}, {kSummedAxis, 2}, {0}},
            .row_axis = 1,
            .column_axis = 2,
            .group_axis = 0};
  }
  const ValueId id = add_product({a, b, offsets}, std::move(rule), span);
  body_.values[id].ragged = ragged;
  return id;
}

std::optional<ValueId> ExpressionChecker::call_group_index(const CallSite& call) {
  if (call.callee->text != "group_index") return std::nullopt;
  return add({.kind = Value::Kind::kGroupIndex,
              .span = call.callee->focus,
              .is_tensor = true,
              .operands = {check_offsets(*bind_all(call, {{"offs"}})[0])},
              .rule = {.result = {.sizes = {body_.grouped_rows.value_or(Size::one())}}}});
}

ValueId ExpressionChecker::by_group(ValueId table, ValueId index, Span span) {
  const Shape& shape = shape_of(table);
  const Size& groups = shape_of(body_.values[index].operands[0]).sizes[0];
  if (shape.has_leading || shape.sizes.empty() || shape.sizes[0] != groups) {
    throw DescriptionError(span, cat("this needs an item for each group, so its first size must be ", groups.text(),
                                     ", but it is ", shape.text()));
  }
  ShapeRule rule = broadcast(std::span(&shape, 1), span);
  rule.result.sizes[0] = shape_of(index).sizes[0];
  rule.operand_axes[0][0] = kGroupAxis;
  return add({.kind = Value::Kind::kByGroup,
              .span = span,
              .is_tensor = true,
              .operands = {table, index},
              .rule = std::move(rule)});
}

bool ExpressionChecker::mixes_rows_and_groups(std::span<const Shape> shapes) const {
  const auto product = std::ranges::find(body_.values, Ragged::kRows, &Value::ragged);
  if (product == body_.values.end()) return false;
  const auto one_starts_as = [&](const Shape& model) {
    return std::ranges::any_of(
        shapes, [&](const Shape& shape) { return !shape.sizes.empty() && shape.sizes[0] == model.sizes[0]; });
  };
  return one_starts_as(product->shape()) && one_starts_as(shape_of(product->operands[2]));
}

ValueId ExpressionChecker::check_offsets(const Expr& expr) {
  const ValueId id = check_tensor(expr);
  const Value& value = body_.values[id];
  if (value.kind != Value::Kind::kArgument || signature_.parameters[value.parameter].has_default ||
      value.shape().has_leading || value.shape().named_rank() != 1) {
    throw DescriptionError(expr.span, "the offsets must be a required argument with one dimension",
                           "as in offs: int32[E]");
  }
  return id;
}

ValueId ExpressionChecker::product(ValueId a, ValueId b, Span span) {
  check_operands(a, b, span);
  return add_product({a, b}, multiply(shape_of(a), shape_of(b), span), span);
}

void ExpressionChecker::check_operands(ValueId a, ValueId b, Span span) const {
  if (body_.second_product) refuse_third_product(span, "to use one product twice, give it a name");
  if (body_.convolution) refuse_second_convolution(span);
  for (const ValueId side : {a, b}) {
    const Value& operand = body_.values[body_.beneath_views(side)];
    if (!operand.is_tensor)
      throw DescriptionError(operand.span, "a matrix product needs tensors, but this is a number");
    if (operand.kind == Value::Kind::kPad) refuse_stray_pad(operand);
    if (operand.kind == Value::Kind::kGather) {
      if (body_.beneath_views(b) != body_.beneath_views(side)) continue;
      throw DescriptionError(operand.span, "only the first operand can be gathered", "gather this before the call");
    }
    if (operand.kind != Value::Kind::kArgument) {
      throw DescriptionError(operand.span, "arithmetic on an operand of a matrix product cannot be fused",
                             "do it in an op of its own, or apply it to the product: alpha * (a @ b)");
    }
    if (signature_.parameters[operand.parameter].has_default) {
      throw DescriptionError(operand.span, "an operand of a matrix product cannot be optional");
    }
  }
}

ValueId ExpressionChecker::add_product(std::vector<ValueId> operands, ShapeRule rule, Span span) {
  const ValueId id = add({.kind = Value::Kind::kProduct,
                          .span = span,
                          .is_tensor = true,
                          .operands = std::move(operands),
                          .rule = std::move(rule)});
  (body_.product ? body_.second_product : body_.product) = id;
  return id;
}

}  // namespace opforge::gen
