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
  BodyChecker(const Signature& signature, const DTypeVariables& variables)
      : signature_(signature), variables_(variables), expressions_(signature, variables, body_) {}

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
        return_value(statement.value.value());
      }
    }
    if (!has_result_) {
      throw signature_.result_type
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
    if (target.kind != Expr::Kind::kName || is_python_keyword(target.text) || variables_.contains(target.text)) {
      throw DescriptionError(target.span, "this cannot be assigned to");
    }
    check_new_name({target.text, target.span});
    if (!statement.update.empty()) check_update_is_private(target);
    expressions_.assign(target.text, assigned_value(statement, target));
  }

  // In PyTorch `y += 1` also changes whatever shares y's memory. Here it would not, so that case is refused.
  void check_update_is_private(const Expr& target) {
    const ValueId storage = body_.beneath_views(expressions_.check(target));
    const auto shares = [&](const auto& local) {
      return local.first != target.text && body_.beneath_views(local.second) == storage;
    };
    const Value& value = body_.values[storage];
    if (value.is_tensor &&
        (value.kind == Value::Kind::kArgument || std::ranges::any_of(expressions_.locals(), shares))) {
      throw DescriptionError(
          target.span, "in PyTorch this would also change an argument or another name",
          cat("write ", target.text, " = ", target.text, " + ...; to change an argument, out[...] += ..."));
    }
  }

  void write(const Statement& statement, const Expr& target) {
    const Expr& name = target.children[0];
    const bool names_argument = name.kind == Expr::Kind::kName && !expressions_.locals().contains(name.text);
    const std::optional<size_t> index = names_argument ? signature_.find(name.text) : std::nullopt;
    if (!index || !signature_.parameters[*index].is_required_tensor()) {
      throw DescriptionError(name.span, "only a required tensor argument can be written");
    }
    for (const Expr& item : std::span(target.children).subspan(1)) {
      if (item.kind == Expr::Kind::kEllipsis || item.kind == Expr::Kind::kWholeSlice) continue;
      throw DescriptionError(item.span, "a write covers the whole argument",
                             "write out[...], and pass a view for a part");
    }
    if (signature_.result_type) {
      throw DescriptionError(signature_.result_span, "an op that writes into an argument returns nothing",
                             "write -> None");
    }

    const Shape out = body_.values[expressions_.check(target)].shape();
    body_.written = index;
    place_result(assigned_value(statement, target), out, statement.span);
    if (!body_.placement.result.same_as(out)) {
      throw DescriptionError(statement.value->span, cat("this is ", body_.values[body_.result].shape().text(),
                                                        ", which does not fit into ", name.text, out.text()));
    }
    body_.placement.result = out;
  }

  void return_value(const Expr& expr) {
    if (!signature_.result_type) {
      throw DescriptionError(expr.span, "this op is declared to return None", "give the result's dtype after ->");
    }
    const ValueId id = expressions_.check(expr);
    const Value& value = body_.values[id];
    if (!value.is_tensor) throw DescriptionError(expr.span, "an op returns a tensor, but this is a number");
    if (signature_.result_shape && !signature_.result_shape->same_as(value.shape())) {
      throw DescriptionError(expr.span, cat("this is ", value.shape().text(), ", but the op is declared to return ",
                                            signature_.result_shape->text()));
    }
    place_result(id, value.shape(), expr.span);
  }

  void place_result(ValueId id, const Shape& within, Span span) {
    has_result_ = true;
    body_.result = id;
    body_.placement = broadcast(std::array{body_.values[id].shape(), within}, span);
  }

  const Signature& signature_;
  const DTypeVariables& variables_;
  Body body_;
  ExpressionChecker expressions_;
  bool has_result_ = false;
};

// `= None` counts as 0, which is only what the user means where the tensor ends up as a term of a sum.
void check_absent_tensors_are_terms(const Signature& signature, const Body& body) {
  std::vector<const Value*> pending(body.values.size());  // the `= None` argument that each value is a multiple of
  const auto refuse = [](const Value& argument, Span span) {
    return DescriptionError(span, cat('\'', argument.name, "' may be None, so it can only be added or subtracted"),
                            "give it a number as its default instead, as in = 1");
  };
  for (ValueId id = 0; id < body.values.size(); ++id) {
    const Value& value = body.values[id];
    if (value.kind == Value::Kind::kArgument && value.is_tensor) {
      const Parameter& parameter = signature.parameters[value.parameter];
      if (parameter.has_default && parameter.default_numbers.empty()) pending[id] = &value;
    }
    const std::string_view name = value.function != nullptr ? value.function->name : "";
    for (size_t i = 0; i < value.operands.size(); ++i) {
      const Value* argument = pending[value.operands[i]];
      if (argument == nullptr || is_one_of(name, "add sub")) continue;
      const bool scales = value.function == nullptr || is_one_of(name, "mul neg") || (name == "div" && i == 0);
      if (!scales || pending[id] != nullptr) throw refuse(*argument, value.span);
      pending[id] = argument;
    }
  }
  if (const Value* argument = pending[body.result]) throw refuse(*argument, argument->span);
}

}  // namespace

Body check_body(const syntax::Function& function, const Signature& signature, const DTypeVariables& variables) {
  Body body = BodyChecker(signature, variables).run(function);
  check_absent_tensors_are_terms(signature, body);
  return body;
}

}  // namespace opforge::gen
