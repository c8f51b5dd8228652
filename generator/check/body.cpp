#include "check/body.h"

#include <algorithm>
#include <array>

#include "check/expression.h"
#include "check/signature.h"
#include "syntax/lexer.h"

namespace opforge::gen {
namespace {

using syntax::Expr;
using syntax::Statement;

class BodyChecker {
 public:
  BodyChecker(const Signature& signature, const DTypeVariables& variables, std::optional<Size> grouped_rows)
      : signature_(signature),
        variables_(variables),
        body_{.grouped_rows = std::move(grouped_rows)},
        expressions_(signature, variables, body_) {}

  // group_index may come before the product that gives it its length, so a first pass looks for that alone.
  std::optional<Size> find_grouped_rows(const syntax::Function& function) {
    try {
      return run(function).grouped_rows;
    } catch (const DescriptionError&) {
      return body_.grouped_rows;
    }
  }

  Body run(const syntax::Function& function) {
    bool returned = false;
    for (const Statement& statement : function.body) {
      const bool returns_nothing =
          statement.kind == Statement::Kind::kReturn && (!statement.value || statement.value->is_name("None"));
      if (returned) throw DescriptionError(statement.span, "this comes after the return");
      if (body_.written && !returns_nothing) {
        throw DescriptionError(statement.span, "writing into an argument must be an op's last step");
      }
      returned = statement.kind == Statement::Kind::kReturn;
      if (!returned) {
        assign(statement);
      } else if (!returns_nothing) {
        return_values(statement.value.value());
      }
    }
    if (body_.results.empty()) {
      throw !signature_.results.empty()
          ? DescriptionError(function.name.span, "this op never returns its result", "end it with a return")
          : DescriptionError(function.name.span, "this op has no effect", "write into an argument: out[...] = value");
    }
    return std::move(body_);
  }

 private:
  ValueId assigned_value(const Statement& statement, const Expr& target) {
    if (statement.update.empty()) return expressions_.check(statement.value.value());
    return expressions_.apply_operator(
        statement.update, {expressions_.check(target), expressions_.check(statement.value.value())}, statement.span);
  }

  void assign(const Statement& statement) {
    const Expr& target = statement.target.value();
    if (target.kind == Expr::Kind::kIndex) return write(statement, target);
    if (target.kind == Expr::Kind::kTuple && statement.update.empty()) return unpack(target, statement.value.value());
    check_is_local(target);
    if (!statement.update.empty()) check_update_is_private(target, statement.update);
    expressions_.assign(target.text, assigned_value(statement, target));
  }

  void check_is_local(const Expr& target) const {
    if (target.kind != Expr::Kind::kName || is_python_keyword(target.text) || variables_.contains(target.text)) {
      throw DescriptionError(target.span, "this cannot be assigned to");
    }
    check_new_name({target.text, target.span});
  }

  // As in Python, _ takes a part that is not wanted.
  void unpack(const Expr& targets, const Expr& value) {
    const std::optional<std::vector<ValueId>> chunks = expressions_.check_chunks(value);
    if (!chunks) {
      if (value.kind == Expr::Kind::kCall) expressions_.check(value);  // split and max have errors that say more
      throw DescriptionError(value.span, "only chunk gives several values", "write a line for each");
    }
    if (chunks->size() != targets.children.size()) {
      throw DescriptionError(targets.span,
                             cat("these are ", targets.children.size(), " names for ", chunks->size(), " chunks"));
    }
    for (size_t i = 0; i < chunks->size(); ++i) {
      if (targets.children[i].is_name("_")) continue;
      check_is_local(targets.children[i]);
      expressions_.assign(targets.children[i].text, (*chunks)[i]);
    }
  }

  // Of a computed value, any dtype is possible until the variants are typed.
  bool may_have_dtype(const Value& value, const TypeName& type) const {
    if (value.kind != Value::Kind::kArgument && value.kind != Value::Kind::kConversion) return true;
    const TypeName& own =
        value.kind == Value::Kind::kArgument ? signature_.parameters[value.parameter].type : value.target;
    const std::vector<const DType*> dtypes = possible_dtypes(own, variables_);
    return std::ranges::find_first_of(dtypes, possible_dtypes(type, variables_)) != dtypes.end();
  }

  // PyTorch's conversion to the dtype that a tensor has already is no copy.
  ValueId storage_of(ValueId id) const {
    id = body_.beneath_views(id);
    const Value& value = body_.values[id];
    if (value.kind != Value::Kind::kConversion) return id;
    const ValueId source = body_.beneath_views(value.operands[0]);
    return may_have_dtype(body_.values[source], value.target) ? storage_of(source) : id;
  }

  // In PyTorch `y += 1` also changes whatever shares y's memory. Here it would not, so that case is refused.
  void check_update_is_private(const Expr& target, const std::string& operation) {
    const ValueId storage = storage_of(expressions_.check(target));
    const auto shares = [&](const auto& local) {
      return local.first != target.text && storage_of(local.second) == storage;
    };
    const Value& value = body_.values[storage];
    if (value.is_tensor &&
        (value.kind == Value::Kind::kArgument || std::ranges::any_of(expressions_.locals(), shares))) {
      throw DescriptionError(target.span, "in PyTorch this would also change an argument or another name",
                             cat("write ", target.text, " = ", target.text, ' ', operation,
                                 " ...; to change an argument, out[...] ", operation, "= ..."));
    }
  }

  void write(const Statement& statement, const Expr& target) {
    const Expr& name = target.children[0];
    const std::optional<size_t> index = expressions_.named_argument(name);
    if (!index || !signature_.parameters[*index].is_required_tensor()) {
      throw DescriptionError(name.span, "only a required tensor argument can be written");
    }
    const bool scatters = picks_rows(std::span(target.children).subspan(1));
    if (scatters && !statement.update.empty()) {
      throw DescriptionError(statement.span, "a scatter cannot accumulate, because the sum's order would vary",
                             "return the values, and use index_add_ on them");
    }
    for (const Expr& item : std::span(target.children).subspan(1)) {
      if (scatters || item.kind == Expr::Kind::kEllipsis || item.kind == Expr::Kind::kWholeSlice) continue;
      throw DescriptionError(item.span, "a write covers the whole argument",
                             "write out[...], and pass a view for a part");
    }
    if (!signature_.results.empty()) {
      throw DescriptionError(signature_.result_span, "an op that writes into an argument returns nothing",
                             "write -> None");
    }

    const ValueId place = expressions_.check(target);
    const Shape out = body_.values[place].shape();
    if (body_.values[place].kind == Value::Kind::kByGroup)
      throw DescriptionError(target.span, "group_index cannot pick the rows that are written");
    if (scatters) body_.scatter = place;
    body_.written = index;
    place_result(assigned_value(statement, target), out, statement.span);
    Result& result = body_.results.back();
    if (!agree(result.shape(), out, body_.matched_sizes)) {
      throw DescriptionError(statement.value->span, cat("this is ", body_.values[result.value].shape().text(),
                                                        ", which does not fit into ", name.text, out.text()));
    }
    result.placement.result = out;
  }

  void return_values(const Expr& expr) {
    if (signature_.results.empty()) {
      throw DescriptionError(expr.span, "this op is declared to return None", "give the result's dtype after ->");
    }
    const bool is_tuple = expr.kind == Expr::Kind::kTuple && expr.children.size() > 1;
    const std::span items = is_tuple ? std::span(expr.children) : std::span(&expr, 1);
    if (items.size() != signature_.results.size()) {
      throw DescriptionError(
          expr.span, cat("this returns ", items.size(), ", but the op declares ", signature_.results.size()),
          items.size() < signature_.results.size() ? "name each result, as in return a, b"
                                                   : "give a dtype for each result, as in -> (int8, float32)");
    }
    for (size_t i = 0; i < items.size(); ++i) return_value(items[i], signature_.results[i].shape);
  }

  void return_value(const Expr& expr, const std::optional<Shape>& declared) {
    const ValueId id = expressions_.check(expr);
    const Value& value = body_.values[id];
    if (!value.is_tensor) throw DescriptionError(expr.span, "an op returns a tensor, but this is a number");
    if (declared && !agree(value.shape(), *declared, body_.matched_sizes)) {
      throw DescriptionError(
          expr.span, cat("this is ", value.shape().text(), ", but the op is declared to return ", declared->text()));
    }
    place_result(id, value.shape(), expr.span);
  }

  void place_result(ValueId id, const Shape& within, Span span) {
    body_.results.push_back({id, broadcast(std::array{body_.values[id].shape(), within}, span), span});
    std::ranges::copy(body_.results.back().placement.matched, std::back_inserter(body_.matched_sizes));
  }

  const Signature& signature_;
  const DTypeVariables& variables_;
  Body body_;
  ExpressionChecker expressions_;
};

// Scattered rows use the convolution's kernels: the row axes are the batch and the pixels.
void restate_scattered_product(Body& body) {
  if (!body.scatter) return;
  if (!body.product) {
    throw DescriptionError(body.values[*body.scatter].span,
                           "only the result of a product or a convolution can be scattered");
  }
  if (body.second_product) refuse_second_convolution(body.values[*body.second_product].span);
  Value& product = body.values[*body.product];
  if (body.convolution) {
    if (body.convolution->kind == ConvKind::kForward) return;
    throw DescriptionError(product.span, "of convolutions, only a forward one can be scattered",
                           "scatter after the call");
  }
  if (product.ragged != Ragged::kNone)
    throw DescriptionError(product.span, "a grouped product cannot be scattered", "scatter after the call");

  const Shape& a = body.values[product.operands[0]].shape();
  const Shape& b = body.values[product.operands[1]].shape();
  if (a.has_leading || a.named_rank() < 2 || a.named_rank() > 5 || b.has_leading || b.named_rank() != 2) {
    throw DescriptionError(product.span, "with scattered rows, the operands must have 2 to 5 named dimensions, and 2");
  }
  const int last = a.named_rank() - 1;
  const std::vector ones(last - 1, Size::one());
  Convolution convolution = {.image = {a.sizes[0], a.sizes[last]},
                             .filter = {b.sizes[1], b.sizes[0]},
                             .stride = ones,
                             .padding = std::vector(last - 1, Size::number(0)),
                             .dilation = ones,
                             .result_axes = {0, last},
                             .is_product = true};
  product.rule.operand_axes = {{operand_axis(0)}, {operand_axis(1), operand_axis(0)}};
  for (int axis = 1; axis < last; ++axis) {
    convolution.image.push_back(a.sizes[axis]);
    convolution.filter.push_back(Size::one());
    convolution.result_axes.push_back(axis);
    product.rule.operand_axes[0].push_back(operand_axis(axis + 1));
  }
  product.rule.operand_axes[0].push_back(operand_axis(1));
  body.convolution = std::move(convolution);
}

void check_product_is_alone(const Body& body) {
  if (!body.product) return;
  if (const auto found = std::ranges::find(body.values, Value::Kind::kReduction, &Value::kind);
      found != body.values.end()) {
    throw DescriptionError(found->span, "a reduction cannot be fused with a matrix product or a convolution",
                           "split it into two ops");
  }
}

void check_lists_have_a_product(const syntax::Function& function, const Body& body) {
  if (!body.product || body.convolution) {
    throw DescriptionError(function.name.span, "an op that takes lists needs a matrix product",
                           "for other work, call an op once for each item");
  }
  for (const Value& value : body.values) {
    if (value.ragged == Ragged::kNone && value.kind != Value::Kind::kGather) continue;
    throw DescriptionError(value.span, "in an op that takes lists, a product cannot be grouped or gathered",
                           "call an op once for each item");
  }
}

void settle_matched_sizes(const Signature& signature, Body& body) {
  std::vector<MatchedSize> distinct;
  for (const MatchedSize& matched : body.matched_sizes) {
    if (std::ranges::count(distinct, matched) == 0) distinct.push_back(matched);
  }
  body.matched_sizes = std::move(distinct);
  for (const syntax::Name& name : signature.unfixed_sizes) {
    const auto fixes = [&](const MatchedSize& matched) { return matched.size.text() == name.text; };
    if (std::ranges::none_of(body.matched_sizes, fixes)) refuse_unfixed_size(name);
  }
}

// `= None` counts as 0, which is only what the user means where the tensor ends up as a term of a sum.
void check_absent_tensors_are_terms(const Signature& signature, const Body& body) {
  std::vector<const Value*> pending(body.values.size());  // the `= None` argument that each value is a multiple of
  const auto refuse = [](const Value& argument, Span span) {
    return DescriptionError(span, cat('\'', argument.name, "' may be None, so it can only be added or subtracted"),
                            "give it a number as its default instead, as in = 1");
  };
  for (ValueId id = 0; id < body.values.size(); ++id) {
    const Value& value = body.values[id];
    if (value.kind == Value::Kind::kArgument && signature.parameters[value.parameter].defaults_to_none())
      pending[id] = &value;
    const std::string_view name = value.function != nullptr ? value.function->name : "";
    for (size_t i = 0; i < value.operands.size(); ++i) {
      const Value* argument = pending[value.operands[i]];
      if (argument == nullptr || is_one_of(name, "add sub")) continue;
      const bool scales = value.function == nullptr || is_one_of(name, "mul neg") || (name == "div" && i == 0);
      if (!scales || pending[id] != nullptr) throw refuse(*argument, value.span);
      pending[id] = argument;
    }
  }
  for (const Result& result : body.results) {
    if (const Value* argument = pending[result.value]) throw refuse(*argument, argument->span);
  }
}

}  // namespace

Body check_body(const syntax::Function& function, const Signature& signature, const DTypeVariables& variables) {
  const std::optional<Size> grouped_rows = BodyChecker(signature, variables, std::nullopt).find_grouped_rows(function);
  Body body = BodyChecker(signature, variables, grouped_rows).run(function);
  check_product_is_alone(body);
  if (signature.has_lists()) check_lists_have_a_product(function, body);
  restate_scattered_product(body);
  settle_matched_sizes(signature, body);
  check_absent_tensors_are_terms(signature, body);
  return body;
}

}  // namespace opforge::gen
