#include "check/expression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "check/signature.h"
#include "support/limits.h"

namespace opforge::gen {
namespace {

using syntax::Expr;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::string_view kConversionMethods = "float double half bfloat16 short int long bool";
constexpr std::string_view kCompoundReductionNames = "softmax rms_norm layer_norm";

// float("inf") and float("-inf")
std::optional<double> as_infinity(const Expr& call) {
  if (!call.children[0].is_name("float") || call.children.size() != 2 || call.children[1].kind != Expr::Kind::kString ||
      !is_one_of(call.children[1].text, "inf -inf")) {
    return std::nullopt;
  }
  return call.children[1].text == "inf" ? kInfinity : -kInfinity;
}

// Python's integers do not wrap, so a constant too large for int64 carries on as a float.
std::optional<Literal> fold_integers(std::string_view function, std::span<const int64_t> operands) {
  const int64_t a = operands.front();
  const int64_t b = operands.back();
  const auto x = static_cast<double>(a);
  const auto y = static_cast<double>(b);
  int64_t exact = 1;
  const auto unless = [&](bool overflowed, double approximate) {
    return overflowed ? Literal(approximate) : Literal(exact);
  };
  if (function == "add") return unless(__builtin_add_overflow(a, b, &exact), x + y);
  if (function == "sub") return unless(__builtin_sub_overflow(a, b, &exact), x - y);
  if (function == "mul") return unless(__builtin_mul_overflow(a, b, &exact), x * y);
  if (function == "neg") return unless(__builtin_mul_overflow(a, -1, &exact), -x);
  if (function != "pow") return std::nullopt;
  bool inexact = b < 0 || b > kMaxWholeExponent;
  for (int64_t i = 0; i < b && !inexact; ++i) inexact = __builtin_mul_overflow(exact, a, &exact);
  return unless(inexact, std::pow(x, y));
}

std::optional<std::string> alternative_to(std::string_view function) {
  if (function == "split") return "for equal parts, use chunk";
  if (function == "unsqueeze") return "index with None, as in x[..., None]";
  if (function == "squeeze") return "squeeze before or after the call, or reduce without keepdim";
  if (function == "square") return "write x ** 2";
  if (function == "masked_fill") return "write where(mask, value, x)";
  if (is_one_of(function, "addmm baddbmm")) return "write the sum itself, as in c + a @ b";
  if (function == "clip") return "did you mean 'clamp'?";
  if (function == "type_as") return "write .to(x.dtype)";
  if (is_one_of(function, "size shape")) return "use the size's name from the signature";
  return std::nullopt;
}

Strings elementwise_names() {
  Strings names;
  for (const Function& function : all_functions()) {
    if (!function.name.empty() && std::ranges::count(names, function.name) == 0) names.emplace_back(function.name);
  }
  return names;
}

Strings reduction_names() {
  Strings names;
  for (const Function& reduction : all_reductions()) names.emplace_back(reduction.name);
  std::ranges::copy(split(kCompoundReductionNames, ' '), std::back_inserter(names));
  return names;
}

[[noreturn]] void refuse_function(const Expr& callee) {
  const std::string& name = callee.text;
  if (name == "chunk") {
    throw DescriptionError(callee.focus, "chunk gives several tensors", "name them, as in gate, up = y.chunk(2, -1)");
  }
  if (is_one_of(name, "cat stack split view reshape flatten expand squeeze unsqueeze einsum")) {
    throw DescriptionError(callee.focus, cat('\'', name, "' cannot be fused into an op"),
                           alternative_to(name).value_or("apply it before or after the call"));
  }
  if (is_one_of(name, "max min log_softmax logsumexp norm var std cumsum prod argmax argmin")) {
    throw DescriptionError(callee.focus, cat("the reduction '", name, "' cannot be fused into an op"),
                           is_one_of(name, "max min") ? cat("use a", name, ", or the elementwise ", name, "imum")
                                                      : "the reductions are " + join(reduction_names(), ", "));
  }
  Strings known = split(cat(kProductNames, " transpose movedim permute to pad grouped_mm group_index chunk"), ' ');
  std::ranges::copy(convolution_names(), std::back_inserter(known));
  std::ranges::copy(reduction_names(), std::back_inserter(known));
  std::ranges::copy(elementwise_names(), std::back_inserter(known));
  const std::string hint = alternative_to(name).value_or(suggest(name, known));
  throw DescriptionError(callee.focus, cat("unknown function '", name, '\''),
                         hint.empty() ? "the elementwise functions are " + join(elementwise_names(), ", ") : hint);
}

}  // namespace

int64_t read_axis(const Expr& expr) {
  const std::optional<Literal> axis = as_literal(expr);
  if (!axis || !std::holds_alternative<int64_t>(*axis)) {
    throw DescriptionError(expr.span, "this must be a whole number, written out");
  }
  return std::get<int64_t>(*axis);
}

bool picks_rows(std::span<const Expr> items) {
  const Expr& item = items[0];
  return items.size() == 1 && item.kind != Expr::Kind::kWholeSlice && item.kind != Expr::Kind::kEllipsis &&
         !item.is_name("None") && !as_literal(item);
}

ValueId ExpressionChecker::check(const Expr& expr) {
  if (const std::optional<Literal> number = as_literal(expr)) return literal(*number, expr.span);
  switch (expr.kind) {
    case Expr::Kind::kName:
      return check_name(expr);
    case Expr::Kind::kAttribute:
      return check_attribute(expr);
    case Expr::Kind::kIndex:
      return check_index(expr);
    case Expr::Kind::kCall:
      return check_call(expr);
    case Expr::Kind::kUnary:
      return expr.text == "+" ? check(expr.children[0])
                              : apply_operator(expr.text, {check(expr.children[0])}, expr.focus);
    case Expr::Kind::kBinary:
      return apply_operator(expr.text, {check(expr.children[0]), check(expr.children[1])}, expr.focus);
    default:
      throw DescriptionError(expr.span, "expected a tensor or a number");
  }
}

ValueId ExpressionChecker::apply_operator(std::string_view symbol, std::vector<ValueId> operands, Span span) {
  if (symbol == "@") return product(operands[0], operands[1], span);
  const Function* function = find_operator(symbol, operands.size());
  if (function == nullptr) throw DescriptionError(span, cat("a description has no '", symbol, '\''));
  return apply(*function, std::move(operands), span);
}

void ExpressionChecker::assign(const std::string& local, ValueId value) {
  locals_[local] = value;
  if (body_.values[value].name.empty()) body_.values[value].name = local;
}

std::optional<size_t> ExpressionChecker::named_argument(const Expr& expr) const {
  return expr.kind == Expr::Kind::kName && !locals_.contains(expr.text) ? signature_.find(expr.text) : std::nullopt;
}

ValueId ExpressionChecker::check_name(const Expr& name) {
  if (locals_.contains(name.text)) return locals_.at(name.text);
  if (const std::optional<size_t> index = signature_.find(name.text)) {
    const Parameter& parameter = signature_.parameters[*index];
    if (parameter.kind == Parameter::Kind::kIntList || parameter.kind == Parameter::Kind::kDType) {
      throw DescriptionError(
          name.span, cat('\'', name.text, "' is not a number"),
          parameter.has_dtype() ? cat("use it as x.to(", name.text, ')') : cat("pick an item: ", name.text, "[0]"));
    }
    return add({.kind = Value::Kind::kArgument,
                .span = name.span,
                .name = name.text,
                .is_tensor = parameter.is_tensor(),
                .rule = {.result = parameter.shape},
                .parameter = *index});
  }
  if (is_declared(name.text)) return add({.kind = Value::Kind::kSize, .span = name.span, .name = name.text});

  if (name.text == "None" || find_dtype(name.text) != nullptr || variables_.contains(name.text)) {
    throw DescriptionError(name.span, "expected a tensor or a number");
  }
  if (std::ranges::count(signature_.unfixed_sizes, name.text, &syntax::Name::text) > 0) {
    throw DescriptionError(name.span, cat("the size '", name.text, "' has no value before the body runs"),
                           "to read it, make it an int argument, or a dimension of a required tensor");
  }
  Strings known;
  for (const auto& local : locals_) known.push_back(local.first);
  for (const Parameter& parameter : signature_.parameters) known.push_back(parameter.name);
  for (const SizeSource& size : signature_.sizes) known.push_back(size.name);
  throw DescriptionError(name.span, cat("unknown name '", name.text, '\''), suggest(name.text, known));
}

ValueId ExpressionChecker::check_attribute(const Expr& attribute) {
  const std::string& name = attribute.text;
  if (is_module(attribute.children[0])) {
    if (!is_one_of(name, "pi e inf"))
      throw DescriptionError(attribute.span, "expected a tensor or a number", "the constants are pi, e and inf");
    return literal(name == "pi" ? std::numbers::pi : name == "e" ? std::numbers::e : kInfinity, attribute.span);
  }
  const ValueId owner = check_tensor(attribute.children[0]);
  if (name == "T") return transpose(owner, attribute.focus);
  if (name == "mT") return view(owner, swap_axes(shape_of(owner), -2, -1, attribute.focus), attribute.span);
  throw DescriptionError(attribute.focus, cat("unknown attribute '", name, '\''),
                         alternative_to(name).value_or("the attributes are T and mT"));
}

ValueId ExpressionChecker::check_index(const Expr& index) {
  const Expr& owner = index.children[0];
  const auto item_of = [&](size_t count, std::string_view what) {
    const auto length = static_cast<int64_t>(count);
    const int64_t item = read_axis(index.children[1]);
    if (index.children.size() != 2 || item < -length || item >= length) {
      throw DescriptionError(index.span, cat(what, " has items 0 to ", length - 1));
    }
    return static_cast<size_t>((item + length) % length);
  };
  if (const auto chunks = check_chunks(owner)) return (*chunks)[item_of(chunks->size(), "this chunk")];
  const Parameter* list = as_list_argument(owner);
  if (list == nullptr) {
    const ValueId tensor = check_tensor(owner);
    const std::span items = std::span(index.children).subspan(1);
    if (picks_rows(items)) return gather(tensor, check_tensor(items[0]), index.span);
    return view(tensor, index_with(shape_of(tensor), items, index.span), index.span);
  }

  return add({.kind = Value::Kind::kArgument,
              .span = index.span,
              .name = owner.text,
              .parameter = signature_.find(list->name).value(),
              .list_item = item_of(list->list_length, owner.text)});
}

CallSite ExpressionChecker::site_of(const Expr& call) const {
  const Expr& callee = call.children[0];
  if (callee.kind != Expr::Kind::kName && callee.kind != Expr::Kind::kAttribute) {
    throw DescriptionError(callee.span, "this is not a function");
  }
  if (callee.kind == Expr::Kind::kName && is_declared(callee.text)) {
    throw DescriptionError(callee.span,
                           cat('\'', callee.text, "' is a value here, and hides any function of that name"),
                           cat("rename it, or write torch.", callee.text));
  }
  const bool is_method = callee.kind == Expr::Kind::kAttribute && !is_module(callee.children[0]);
  if (is_method) check_is_receiver(callee.children[0]);
  return {&callee, is_method ? callee.children.data() : nullptr, std::span(call.children).subspan(1)};
}

ValueId ExpressionChecker::check_call(const Expr& expr) {
  const CallSite call = site_of(expr);
  if (const std::optional<double> infinity = as_infinity(expr)) return literal(*infinity, expr.span);
  for (const auto attempt :
       {&ExpressionChecker::call_table_function, &ExpressionChecker::call_product, &ExpressionChecker::call_view,
        &ExpressionChecker::call_conversion, &ExpressionChecker::call_convolution, &ExpressionChecker::call_pad,
        &ExpressionChecker::call_reduction, &ExpressionChecker::call_shift, &ExpressionChecker::call_softmax,
        &ExpressionChecker::call_norm, &ExpressionChecker::call_grouped_product,
        &ExpressionChecker::call_group_index}) {
    if (const std::optional<ValueId> value = (this->*attempt)(call)) return *value;
  }
  refuse_function(*call.callee);
}

std::optional<std::vector<ValueId>> ExpressionChecker::check_chunks(const Expr& expr) {
  if (expr.kind != Expr::Kind::kCall || expr.children[0].text != "chunk") return std::nullopt;
  const CallSite call = site_of(expr);
  const Span span = call.callee->focus;
  const auto bound = bind_all(call, {{"input"}, {"chunks"}, optional_slot("dim")});
  const ValueId whole = check_tensor(*bound[0]);
  const Shape shape = shape_of(whole);
  const int64_t count = read_axis(*bound[1]);
  if (count < 1 || count > static_cast<int64_t>(kMaxChunks))
    throw DescriptionError(bound[1]->span, cat("chunks must be 1 to ", kMaxChunks));
  const int axis = named_axis(shape, bound[2] != nullptr ? read_axis(*bound[2]) : 0, span);
  const std::optional<Size> size = shape.sizes[axis].divided(count);
  if (!size) {
    throw DescriptionError(span,
                           cat("dimension ", axis - shape.named_rank(), " of ", shape.text(),
                               " is not certain to have ", count, " equal parts"),
                           cat("declare it as a multiple, as in ", count, " * N"));
  }
  ShapeRule rule = broadcast(std::span(&shape, 1), span);
  rule.result.sizes[axis] = *size;
  std::vector<ValueId> chunks;
  for (int number = 0; number < count; ++number) {
    Value& chunk = body_.values[chunks.emplace_back(view(whole, rule, span))];
    chunk.chunked_axis = axis;
    chunk.part = {number, static_cast<int>(count)};
  }
  return chunks;
}

void ExpressionChecker::check_is_receiver(const Expr& expr) const {
  if (expr.kind == Expr::Kind::kAttribute && !is_one_of(expr.text, "T mT")) {
    throw DescriptionError(expr.span, "this is not a tensor or a known module",
                           "a function's prefix is torch., F. or math.");
  }
  if (expr.kind == Expr::Kind::kName && !is_declared(expr.text)) {
    throw DescriptionError(expr.span, cat("unknown name '", expr.text, '\''),
                           "imports are ignored; a function's prefix is torch., F. or math.");
  }
}

ValueId ExpressionChecker::check_tensor(const Expr& expr) {
  const ValueId id = check(expr);
  if (!body_.values[id].is_tensor) throw DescriptionError(expr.span, "expected a tensor, but this is a number");
  return id;
}

TypeName ExpressionChecker::check_target_type(const Expr& expr) const {
  // x.dtype, or a dtype argument.
  const bool of_tensor = expr.kind == Expr::Kind::kAttribute && expr.text == "dtype";
  const Expr& name = of_tensor ? expr.children[0] : expr;
  if (const std::optional<size_t> index = named_argument(name)) {
    const Parameter& parameter = signature_.parameters[*index];
    if (of_tensor ? parameter.is_tensor() : parameter.kind == Parameter::Kind::kDType) return parameter.type;
  }
  if (of_tensor) throw DescriptionError(expr.span, "only a tensor argument has a .dtype", "name the dtype instead");
  if (name.kind == Expr::Kind::kName && is_declared(name.text)) {
    throw DescriptionError(expr.span, cat('\'', name.text, "' is a value here, not a dtype"));
  }
  TypeName type = check_type_name(expr, variables_);
  check_is_fixed(type, signature_, expr.span);
  return type;
}

std::optional<ValueId> ExpressionChecker::call_table_function(const CallSite& call) {
  std::optional<DescriptionError> first_misfit;
  for (const Function& function : all_functions()) {
    if (function.name != call.callee->text) continue;
    const std::vector<const Expr*> bound = bind_arguments(call, function.slots);
    if (const std::optional<DescriptionError> misfit = find_misfit(call, function.slots, bound)) {
      if (!first_misfit) first_misfit = misfit;
      continue;
    }
    std::vector<ValueId> operands;
    for (size_t i = 0; i < bound.size(); ++i) {
      const Slot& slot = function.slots[i];
      if (!slot.setting.empty()) continue;
      operands.push_back(bound[i] != nullptr ? check(*bound[i])
                                             : literal(slot.default_number.value(), call.callee->focus));
    }
    return apply(function, std::move(operands), call.callee->focus);
  }
  if (first_misfit) throw DescriptionError(*first_misfit);
  return std::nullopt;
}

std::optional<ValueId> ExpressionChecker::call_view(const CallSite& call) {
  const std::string& name = call.callee->text;
  const Span span = call.callee->focus;
  if (name == "contiguous") {
    body_.asks_for_contiguous = true;
    return check_tensor(*bind_all(call, {{"input"}})[0]);
  }
  if (name == "t") return transpose(check_tensor(*bind_all(call, {{"input"}})[0]), span);
  if (name == "permute") {
    // The method takes its dimensions one by one too.
    const bool spread = call.receiver != nullptr && !call.arguments.empty() && as_literal(call.arguments[0]);
    const auto bound = spread ? std::vector{call.receiver} : bind_all(call, {{"input"}, {"dims"}});
    const ValueId tensor = check_tensor(*bound[0]);
    if (!spread && !bound[1]->is_sequence())
      throw DescriptionError(bound[1]->span, "dims must be whole numbers, written out", "as in (0, 2, 1)");
    std::vector<int64_t> order;
    for (const Expr& axis : spread ? call.arguments : bound[1]->children) order.push_back(read_axis(axis));
    return view(tensor, permute_axes(shape_of(tensor), order, span), span);
  }
  if (name != "transpose" && name != "movedim") return std::nullopt;
  const bool swaps = name == "transpose";
  const auto bound = bind_all(call, {{"input"}, {swaps ? "dim0" : "source"}, {swaps ? "dim1" : "destination"}});
  const ValueId tensor = check_tensor(*bound[0]);
  return view(tensor,
              (swaps ? swap_axes : move_axis)(shape_of(tensor), read_axis(*bound[1]), read_axis(*bound[2]), span),
              span);
}

std::optional<ValueId> ExpressionChecker::call_conversion(const CallSite& call) {
  const std::string& name = call.callee->text;
  if (name != "to" && !is_one_of(name, kConversionMethods)) return std::nullopt;
  if (call.receiver == nullptr) {
    const std::string_view of_numbers =
        name == "float" ? R"(; a number needs no conversion, and the only strings are "inf" and "-inf")"
        : name == "int" ? "; it does not apply to a number"
                        : "";
    throw DescriptionError(call.callee->focus, cat('\'', name, "' is a tensor's method, not a function"),
                           cat("write x.", name, name == "to" ? "(dtype)" : "()", of_numbers));
  }
  const auto bound = name == "to" ? bind_all(call, {{"input"}, {"dtype"}}) : bind_all(call, {{"input"}});
  const ValueId tensor = check_tensor(*bound[0]);
  return add({.kind = Value::Kind::kConversion,
              .span = call.callee->focus,
              .is_tensor = true,
              .operands = {tensor},
              .rule = broadcast(std::array{shape_of(tensor)}, call.callee->focus),
              .target = name == "to" ? check_target_type(*bound[1]) : TypeName{.dtype = find_dtype(name)}});
}

ValueId ExpressionChecker::apply(const Function& function, std::vector<ValueId> operands, Span span) {
  std::vector<int64_t> integers;
  for (const ValueId operand : operands) {
    const Value& known = body_.values[operand];
    const int64_t* integer = std::get_if<int64_t>(&known.literal);
    if (known.kind == Value::Kind::kLiteral && integer != nullptr) integers.push_back(*integer);
  }
  if (integers.size() == operands.size()) {
    if (const std::optional<Literal> folded = fold_integers(function.name, integers)) return literal(*folded, span);
  }

  const Value& last = body_.values[operands.back()];
  const double* real = last.kind == Value::Kind::kLiteral ? std::get_if<double>(&last.literal) : nullptr;
  if (function.name == "neg" && real != nullptr) return literal(-*real, span);  // so -math.inf is a number too

  Value value = {.kind = Value::Kind::kFunction, .span = span, .function = &function};
  const int64_t* whole = last.kind == Value::Kind::kLiteral ? std::get_if<int64_t>(&last.literal) : nullptr;
  if (function.name == "pow" && whole != nullptr && *whole >= 0 && *whole <= kMaxWholeExponent) {
    value.function = &whole_power();
    value.literal = *whole;
    operands.pop_back();
  }

  std::vector<Shape> shapes;
  for (const ValueId operand : operands) {
    shapes.push_back(shape_of(operand));
    value.is_tensor = value.is_tensor || body_.values[operand].is_tensor;
  }
  if (function.rule == TypeRule::kSizes && (value.is_tensor || whole == nullptr || *whole <= 0)) {
    throw DescriptionError(span, "in a body, // divides a size or an int by a positive whole number",
                           "for tensors, write floor(a / b)");
  }
  try {
    value.rule = broadcast(shapes, span);
  } catch (DescriptionError& error) {
    if (mixes_rows_and_groups(shapes)) error.hint = "table[group_index(offs)] gives each row its group's item";
    throw;
  }
  value.operands = std::move(operands);
  return add(std::move(value));
}

ValueId ExpressionChecker::transpose(ValueId matrix, Span span) {
  const Shape& shape = shape_of(matrix);
  if (shape.has_leading || shape.named_rank() > 2) {
    throw DescriptionError(span, cat("this transposes a matrix, but the tensor is ", shape.text()),
                           ".mT swaps the last two dimensions");
  }
  return shape.named_rank() < 2 ? matrix : view(matrix, swap_axes(shape, 0, 1, span), span);
}

ValueId ExpressionChecker::view(ValueId operand, ShapeRule rule, Span span) {
  return add(
      {.kind = Value::Kind::kView, .span = span, .is_tensor = true, .operands = {operand}, .rule = std::move(rule)});
}

ValueId ExpressionChecker::literal(Literal number, Span span) { return add({.span = span, .literal = number}); }

ValueId ExpressionChecker::add(Value value) {
  if (body_.values.size() == kMaxBodyValues) {
    throw DescriptionError(value.span, cat("a body may have at most ", kMaxBodyValues, " values"), "split the op");
  }
  std::ranges::copy(value.rule.matched, std::back_inserter(body_.matched_sizes));
  body_.values.push_back(std::move(value));
  return body_.values.size() - 1;
}

const Parameter* ExpressionChecker::as_list_argument(const Expr& expr) const {
  const std::optional<size_t> index = named_argument(expr);
  return index && signature_.parameters[*index].kind == Parameter::Kind::kIntList ? &signature_.parameters[*index]
                                                                                  : nullptr;
}

bool ExpressionChecker::is_declared(const std::string& name) const {
  return locals_.contains(name) || signature_.gives_value_to(name);
}

// A size may be called F, as in a filter's depth; F.relu is still the module, since a size has no methods.
bool ExpressionChecker::is_module(const Expr& expr) const {
  if (expr.kind == Expr::Kind::kName) {
    return is_one_of(expr.text, "torch F math nn") && !locals_.contains(expr.text) && !signature_.find(expr.text);
  }
  return expr.kind == Expr::Kind::kAttribute && is_one_of(expr.text, "nn functional special grad") &&
         is_module(expr.children[0]);
}

}  // namespace opforge::gen
