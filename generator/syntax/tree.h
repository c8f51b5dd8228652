// A description as it was written, before any name has a meaning.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/source.h"
#include "support/text.h"

namespace opforge::gen::syntax {

struct Expr {
  enum class Kind {
    kName,  // None, True and False too
    kInteger,
    kFloat,
    kString,
    kEllipsis,
    kWholeSlice,  // the : of an index
    kTuple,
    kList,
    kUnary,
    kBinary,
    kAttribute,  // children[0].text
    kIndex,      // children[0][children[1:]]
    kCall,       // children[0](children[1:])
    kKeyword,    // text=children[0], in a call
  };

  Kind kind = Kind::kName;
  Span span;
  Span focus;        // the operator or attribute name, where there is one
  std::string text;  // a name, an operator, a number's spelling or a string's contents
  int64_t integer = 0;
  double real = 0;
  std::vector<Expr> children;
  size_t height = 1;

  bool is_name(std::string_view name) const { return kind == Kind::kName && text == name; }
  bool is_sequence() const { return kind == Kind::kTuple || kind == Kind::kList; }
};

struct Name {
  std::string text;
  Span span;
};

struct Statement {
  enum class Kind { kAssign, kReturn };
  Kind kind = Kind::kReturn;
  Span span;
  std::optional<Expr> target;
  std::string update;  // "+" for +=
  std::optional<Expr> value;
};

struct Parameter {
  Name name;
  Expr annotation;
  std::optional<Expr> default_value;
  bool keyword_only = false;
};

struct Function {
  Name name;
  std::vector<Expr> decorators;
  std::vector<Parameter> parameters;
  Expr result;
  std::string docstring;
  std::vector<Statement> body;
};

// T = float16 | bfloat16
struct Alias {
  Name name;
  Expr value;
};

struct File {
  std::vector<Alias> aliases;
  std::vector<Function> functions;
};

// How tightly a binary operator binds, or 0 for any other symbol.
int precedence_of(std::string_view symbol);
constexpr int kComparisonPrecedence = 1;
constexpr int kUnaryPrecedence = 6;

// A parameter list as Python and schemas both write it, with * before the first that is keyword-only.
template <typename Parameters, typename Spell>
std::string list_parameters(const Parameters& parameters, const Spell& spell) {
  Strings items;
  bool starred = false;
  for (const auto& parameter : parameters) {
    if (parameter.keyword_only && !starred) items.emplace_back("*");
    starred = parameter.keyword_only;
    items.push_back(spell(parameter));
  }
  return join(items, ", ");
}

// The tree as tidy text, whatever its spacing and comments were. Emitted files quote this.
std::string print(const Expr& expr);
std::string print(const Statement& statement);
std::string print_signature(const Function& function);

}  // namespace opforge::gen::syntax
