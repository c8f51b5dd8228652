#include "syntax/tree.h"

#include "support/text.h"

namespace opforge::gen::syntax {
namespace {

constexpr int kAtomPrecedence = 8;

int precedence_of(const Expr& expr) {
  if (expr.kind == Expr::Kind::kUnary) return kUnaryPrecedence;
  return expr.kind == Expr::Kind::kBinary ? syntax::precedence_of(expr.text) : kAtomPrecedence;
}

std::string print_within(const Expr& expr, int least_precedence) {
  return precedence_of(expr) < least_precedence ? cat('(', print(expr), ')') : print(expr);
}

std::string print_children(const Expr& expr, size_t first) {
  Strings items;
  for (size_t i = first; i < expr.children.size(); ++i) items.push_back(print(expr.children[i]));
  return join(items, ", ");
}

std::string print_binary(const Expr& expr) {
  const int own = precedence_of(expr);
  const bool groups_right = expr.text == "**";
  // People read (a @ b) * c more easily than a @ b * c.
  const bool product_first =
      expr.children[0].kind == Expr::Kind::kBinary && expr.children[0].text == "@" && own == syntax::precedence_of("@");
  const int left = groups_right || product_first || own == kComparisonPrecedence ? own + 1 : own;
  return cat(print_within(expr.children[0], left), ' ', expr.text, ' ',
             print_within(expr.children[1], groups_right ? kUnaryPrecedence : own + 1));
}

}  // namespace

int precedence_of(std::string_view symbol) {
  if (is_one_of(symbol, "< <= > >= == !=")) return kComparisonPrecedence;
  if (symbol == "|") return 2;
  if (symbol == "&") return 3;
  if (is_one_of(symbol, "+ -")) return 4;
  if (is_one_of(symbol, "* / // % @")) return 5;
  return symbol == "**" ? kUnaryPrecedence + 1 : 0;
}

std::string print(const Expr& expr) {
  switch (expr.kind) {
    case Expr::Kind::kString:
      return quote(expr.text);
    case Expr::Kind::kTuple:
      return cat('(', print_children(expr, 0), expr.children.size() == 1 ? ",)" : ")");
    case Expr::Kind::kList:
      return cat('[', print_children(expr, 0), ']');
    case Expr::Kind::kUnary:
      return expr.text + print_within(expr.children[0], kUnaryPrecedence);
    case Expr::Kind::kBinary:
      return print_binary(expr);
    case Expr::Kind::kAttribute: {
      const Expr& owner = expr.children[0];
      const bool is_number = owner.kind == Expr::Kind::kInteger || owner.kind == Expr::Kind::kFloat;
      return cat(print_within(owner, kAtomPrecedence + (is_number ? 1 : 0)), '.', expr.text);
    }
    case Expr::Kind::kIndex:
      return cat(print_within(expr.children[0], kAtomPrecedence), '[', print_children(expr, 1), ']');
    case Expr::Kind::kCall:
      return cat(print_within(expr.children[0], kAtomPrecedence), '(', print_children(expr, 1), ')');
    case Expr::Kind::kKeyword:
      return cat(expr.text, '=', print(expr.children[0]));
    default:
      return expr.text;
  }
}

std::string print(const Statement& statement) {
  const std::string value = statement.value ? " " + print(*statement.value) : "";
  return statement.target ? cat(print(*statement.target), ' ', statement.update, '=', value) : "return" + value;
}

std::string print_signature(const Function& function) {
  const std::string parameters = list_parameters(function.parameters, [](const Parameter& parameter) {
    return cat(parameter.name.text, ": ", print(parameter.annotation),
               parameter.default_value ? " = " + print(*parameter.default_value) : "");
  });
  return cat("def ", function.name.text, '(', parameters, ") -> ", print(function.result));
}

}  // namespace opforge::gen::syntax
