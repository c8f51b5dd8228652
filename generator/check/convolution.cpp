// The part of ExpressionChecker that reads convolutions, padding and gathers.

#include <algorithm>

#include "check/expression.h"

namespace opforge::gen {
namespace {

using syntax::Expr;

struct ConvFunction {
  ConvKind kind;
  int rank;
};

std::map<std::string, ConvFunction> list_convolutions() {
  std::map<std::string, ConvFunction> all;
  for (int rank = 1; rank <= 3; ++rank) {
    all[cat("conv", rank, 'd')] = {ConvKind::kForward, rank};
    all[cat("conv_transpose", rank, 'd')] = {ConvKind::kTransposed, rank};
    all[cat("conv", rank, "d_input")] = {ConvKind::kInputGradient, rank};
    all[cat("conv", rank, "d_weight")] = {ConvKind::kWeightGradient, rank};
  }
  return all;
}

const std::map<std::string, ConvFunction>& all_convolutions() {
  static const auto all = list_convolutions();
  return all;
}

// PyTorch's names, in PyTorch's order.
std::vector<Slot> slots_of(ConvKind kind) {
  constexpr Slot kBias = nullable_slot("bias");
  constexpr Slot kStride = optional_slot("stride");
  constexpr Slot kPadding = optional_slot("padding");
  constexpr Slot kDilation = optional_slot("dilation");
  constexpr Slot kGroups = optional_slot("groups");
  switch (kind) {
    case ConvKind::kForward:
      return {{"input"}, {"weight"}, kBias, kStride, kPadding, kDilation, kGroups};
    case ConvKind::kTransposed:
      return {{"input"}, {"weight"}, kBias, kStride, kPadding, optional_slot("output_padding"), kGroups, kDilation};
    case ConvKind::kInputGradient:
      return {{"input_size"}, {"weight"}, {"grad_output"}, kStride, kPadding, kDilation, kGroups};
    default:
      return {{"input"}, {"weight_size"}, {"grad_output"}, kStride, kPadding, kDilation, kGroups};
  }
}

bool is_list_item(const Size& size) { return size.is_name() && size.text().ends_with(']'); }

// The sizes that an operand does not already have are known only once a call has worked them out.
Shape result_shape(const Convolution& convolution) {
  const bool one_group = convolution.groups.is_one();
  Shape shape = {.sizes = convolution.kind == ConvKind::kWeightGradient ? convolution.filter : convolution.image};
  if (convolution.kind == ConvKind::kForward) shape.sizes[1] = convolution.filter[0];
  if (convolution.kind == ConvKind::kTransposed) {
    shape.sizes = convolution.output;
    shape.sizes[1] = one_group ? convolution.filter[1] : Size::derived(1);
  }
  for (int axis = 0; axis < shape.named_rank(); ++axis) {
    if (convolution.is_gradient() ? is_list_item(shape.sizes[axis]) : axis >= 2)
      shape.sizes[axis] = Size::derived(axis);
  }
  return shape;
}

// As far as they are written as numbers. Each call checks the rest.
void check_channels(const Convolution& convolution, Span span) {
  const auto channels_of = [](const std::vector<Size>& sizes) {
    return sizes.empty() ? std::nullopt : sizes[1].constant();
  };
  const std::optional<int64_t> groups = convolution.groups.constant();
  const std::optional<int64_t> filters = convolution.filter[0].constant();
  const std::optional<int64_t> per_group = channels_of(convolution.filter);
  const std::optional<int64_t> of_image = channels_of(convolution.image);
  const std::optional<int64_t> of_output = channels_of(convolution.output);
  if (filters && groups && *filters % *groups != 0) {
    throw DescriptionError(span,
                           cat("the weight's first size, ", *filters, ", is not a multiple of groups = ", *groups));
  }
  if (of_image && per_group && groups && *of_image != *per_group * *groups) {
    throw DescriptionError(span, cat("the input has ", *of_image, " channels, but the weight's second size * groups = ",
                                     *per_group, " * ", *groups));
  }
  if (of_output && filters && *of_output != *filters) {
    throw DescriptionError(span, cat(convolution.is_gradient() ? "grad_output" : "the input", " has ", *of_output,
                                     " channels, but the weight's first size is ", *filters));
  }
}

AxisMap operand_axes(int rank) {
  AxisMap axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(operand_axis(axis));
  return axes;
}

}  // namespace

Strings convolution_names() {
  Strings names;
  for (const auto& [name, function] : all_convolutions()) names.push_back(name);
  return names;
}

std::optional<ValueId> ExpressionChecker::call_convolution(const CallSite& call) {
  const std::string& name = call.callee->text;
  const auto function = all_convolutions().find(name);
  if (function == all_convolutions().end()) return std::nullopt;
  const ConvKind kind = function->second.kind;
  const size_t rank = function->second.rank;
  const std::vector<Slot> slots = slots_of(kind);
  if (call.receiver != nullptr) {
    Strings required;
    for (const Slot& slot : slots) {
      if (!slot.implied) required.emplace_back(slot.name);
    }
    throw DescriptionError(call.callee->focus, cat('\'', name, "' is a function, not a method"),
                           cat("write ", name, '(', join(required, ", "), ')'));
  }
  const std::vector<const Expr*> bound = bind_all(call, slots);
  const auto given = [&](std::string_view slot) -> const Expr* {
    const auto found = std::ranges::find(slots, slot, &Slot::name);
    return found == slots.end() ? nullptr : bound[found - slots.begin()];
  };
  const auto per_axis = [&](std::string_view slot, int otherwise) {
    return given(slot) != nullptr ? read_sizes(*given(slot), rank, /*repeats_one=*/true)
                                  : std::vector(rank, Size::number(otherwise));
  };
  const auto operand = [&](std::string_view slot) {
    const ValueId id = check_tensor(*given(slot));
    if (!shape_of(id).has_leading && shape_of(id).sizes.size() == rank + 2) return id;
    throw DescriptionError(
        given(slot)->span,
        cat(name, "'s ", slot, " must have ", rank + 2, " named dimensions, not ", shape_of(id).text()),
        shape_of(id).sizes.size() == rank + 1 ? "x[None] gives it a batch of one" : "");
  };

  ValueId a = operand(kind == ConvKind::kInputGradient ? "grad_output" : "input");
  const ValueId b = operand(kind == ConvKind::kWeightGradient ? "grad_output" : "weight");
  Convolution convolution = {.kind = kind,
                             .stride = per_axis("stride", 1),
                             .dilation = per_axis("dilation", 1),
                             .groups = given("groups") != nullptr ? read_size(*given("groups")) : Size::one()};
  if (kind == ConvKind::kTransposed) convolution.output_padding = per_axis("output_padding", 0);
  const Expr* padding = given("padding");
  if (padding == nullptr || padding->kind != Expr::Kind::kString) {
    convolution.padding = per_axis("padding", 0);
  } else if (kind != ConvKind::kForward || !is_one_of(padding->text, "same valid")) {
    throw DescriptionError(padding->span, kind == ConvKind::kForward ? R"(padding must be numbers, "same" or "valid")"
                                                                     : "padding must be numbers here");
  } else if (padding->text == "valid") {
    convolution.padding.assign(rank, Size::number(0));
  } else if (std::ranges::any_of(convolution.stride, [](const Size& size) { return size.constant() > 1; })) {
    throw DescriptionError(given("stride")->span, R"(with padding="same", stride must be 1)",
                           "give the padding as numbers");
  }

  const auto is_zero = [](const Size& size) { return size.constant() == 0; };
  for (const auto& [slot, sizes] : {std::pair("stride", convolution.stride),
                                    {"dilation", convolution.dilation},
                                    {"groups", {convolution.groups}}}) {
    if (std::ranges::any_of(sizes, is_zero))
      throw DescriptionError(given(slot)->span, cat(slot, " must be at least 1"));
  }

  const bool reads_image = kind == ConvKind::kForward || kind == ConvKind::kWeightGradient;
  if (reads_image && body_.values[a].kind == Value::Kind::kPad) a = absorb_pad(a, convolution);
  (reads_image ? convolution.image : convolution.output) = shape_of(a).sizes;
  (kind == ConvKind::kWeightGradient ? convolution.output : convolution.filter) = shape_of(b).sizes;
  if (convolution.is_gradient()) {
    (reads_image ? convolution.filter : convolution.image) =
        read_sizes(*given(reads_image ? "weight_size" : "input_size"), rank + 2);
  }
  if (!reads_image && body_.is_gathered(a)) {
    throw DescriptionError(body_.values[a].span, cat(name, " cannot gather its operand"), "gather it before the call");
  }

  const Span span = call.callee->focus;
  check_channels(convolution, span);
  const auto axes = static_cast<int>(rank + 2);
  ShapeRule rule = {.result = result_shape(convolution),
                    .operand_axes = {operand_axes(axes), operand_axes(axes)},
                    .column_axis = kind == ConvKind::kWeightGradient ? 0 : 1};
  convolution.result_axes = same_axes(axes);
  if (body_.product) refuse_second_convolution(span);
  check_operands(a, b, span);
  const ValueId result = add_product({a, b}, std::move(rule), span);
  body_.convolution = std::move(convolution);
  return given("bias") == nullptr ? result : add_channel_bias(result, *given("bias"));
}

ValueId ExpressionChecker::add_channel_bias(ValueId result, const Expr& bias) {
  const ValueId vector = check_tensor(bias);
  ShapeRule rule = {.result = shape_of(vector), .operand_axes = {{0}}};
  if (rule.result.has_leading || rule.result.named_rank() != 1) {
    throw DescriptionError(bias.span, cat("a bias has one dimension, not ", rule.result.text()));
  }
  rule.result.sizes.resize(shape_of(result).named_rank() - 1, Size::one());
  return apply_operator("+", {result, view(vector, std::move(rule), bias.span)}, bias.span);
}

ValueId ExpressionChecker::absorb_pad(ValueId pad, Convolution& convolution) const {
  const Value& value = body_.values[pad];
  const size_t rank = convolution.stride.size();
  if (value.pad_widths.size() > 2 * rank) {
    throw DescriptionError(value.span, "only the spatial dimensions can be padded", "pad the others before the call");
  }
  // PyTorch lists the last dimension first.
  convolution.filled.assign(2 * rank, Size::number(0));
  for (size_t i = 0; i < value.pad_widths.size(); ++i)
    convolution.filled[2 * (rank - 1 - i / 2) + i % 2] = value.pad_widths[i];
  convolution.pad_value = value.operands[1];
  return value.operands[0];
}

std::optional<ValueId> ExpressionChecker::call_pad(const CallSite& call) {
  if (call.callee->text != "pad") return std::nullopt;
  const Span span = call.callee->focus;
  const auto bound = bind_all(call, {{"input"}, {"pad"}, optional_slot("mode"), nullable_slot("value")});
  if (bound[2] != nullptr && syntax::print(*bound[2]) != R"("constant")") {
    throw DescriptionError(bound[2]->span, R"(only mode="constant" can be fused)", "pad before the call");
  }
  const ValueId input = check_tensor(*bound[0]);
  const ValueId fill = bound[3] != nullptr ? check(*bound[3]) : literal(int64_t{0}, span);
  const Value& number = body_.values[fill];
  if (number.is_tensor || (number.kind != Value::Kind::kLiteral && number.kind != Value::Kind::kArgument)) {
    throw DescriptionError(number.span, "pad's value must be a number or a scalar argument");
  }
  std::vector<Size> widths = read_sizes(*bound[1], 0);
  if (widths.size() % 2 != 0) throw DescriptionError(bound[1]->span, "pad takes two widths for each dimension");
  return add({.kind = Value::Kind::kPad,
              .span = span,
              .is_tensor = true,
              .operands = {input, fill},
              .rule = {.result = shape_of(input)},
              .pad_widths = std::move(widths)});
}

ValueId ExpressionChecker::gather(ValueId table, ValueId index, Span span) {
  if (body_.values[index].kind == Value::Kind::kGroupIndex) return by_group(table, index, span);
  for (const ValueId id : {table, index}) {
    const Value& value = body_.values[body_.beneath_views(id)];
    if (value.kind != Value::Kind::kArgument || signature_.parameters[value.parameter].has_default) {
      throw DescriptionError(value.span, "a table and its index must be required arguments");
    }
  }
  if (shape_of(table).has_leading || shape_of(table).named_rank() != 2) {
    throw DescriptionError(span, cat("an indexed table has two dimensions, not ", shape_of(table).text()));
  }
  const int rank = shape_of(index).named_rank();
  if (shape_of(index).has_leading || rank < 1 || rank > 4) {
    throw DescriptionError(span, cat("an index has 1 to 4 named dimensions, not ", shape_of(index).text()));
  }
  ShapeRule rule = {.result = shape_of(index), .operand_axes = {{kIndexedAxis, rank}, same_axes(rank)}};
  rule.result.sizes.push_back(shape_of(table).sizes[1]);
  return add({.kind = Value::Kind::kGather,
              .span = span,
              .is_tensor = true,
              .operands = {table, index},
              .rule = std::move(rule)});
}

}  // namespace opforge::gen
