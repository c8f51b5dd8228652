#include "syntax/parser.h"

#include <algorithm>

#include "support/limits.h"
#include "support/text.h"
#include "syntax/lexer.h"

namespace opforge::gen {
namespace {

using syntax::Expr;
using syntax::Statement;

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  syntax::File parse_file() {
    syntax::File file;
    while (peek().kind != Token::Kind::kFileEnd) {
      if (!peek().indent.empty()) fail(peek().span, "unexpected indentation");
      if (skip_import_or_string()) continue;
      if (sees("@") || sees("def")) {
        if (file.functions.size() == kMaxDefinitions) {
          fail(peek().span, cat("a description may have at most ", kMaxDefinitions, " ops"), "split the library");
        }
        file.functions.push_back(parse_function());
      } else if (peek().kind == Token::Kind::kName && sees("=", 1)) {
        syntax::Name name = expect_name("a name");
        take();
        file.aliases.push_back({std::move(name), parse_expression()});
        expect_line_end();
      } else {
        unexpected("'def' or a dtype variable such as T = float16 | bfloat16");
      }
    }
    return file;
  }

 private:
  [[noreturn]] static void fail(Span span, const std::string& message, std::string hint = "") {
    throw DescriptionError(span, message, std::move(hint));
  }

  [[noreturn]] void unexpected(std::string_view expected, std::string hint = "") const {
    const Token& token = peek();
    if (sees("if") || sees("else") || sees("elif")) {
      fail(token.span, "a description has no 'if'", "use where(condition, a, b), or an optional tensor");
    }
    if (sees("and") || sees("or") || sees("not")) {
      fail(token.span, cat("a description has no '", token.text, "'"), "combine conditions with &, | and ~");
    }
    if (sees("for") || sees("while"))
      fail(token.span, "a description has no loops", "write the whole-tensor expression");
    const std::string found = token.kind == Token::Kind::kLineEnd   ? "the end of the line"
                              : token.kind == Token::Kind::kFileEnd ? "the end of the file"
                              : token.kind == Token::Kind::kString
                                  ? "a string"
                                  : cat('\'', token.text.substr(0, kMaxNameLength), '\'');
    fail(token.span, cat("expected ", expected, ", found ", found), std::move(hint));
  }

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }
  const Token& take() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }
  size_t last_end() const { return tokens_[at_ - 1].span.end; }

  bool sees(std::string_view text, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::kSymbol || token.kind == Token::Kind::kName) && token.text == text;
  }

  bool accept(std::string_view text) {
    if (!sees(text)) return false;
    take();
    return true;
  }

  void expect(std::string_view text, std::string hint = "") {
    if (!accept(text)) unexpected(cat('\'', text, '\''), std::move(hint));
  }

  void expect_line_end() {
    if (peek().kind != Token::Kind::kLineEnd) unexpected("the end of the line");
    take();
  }

  syntax::Name expect_name(std::string_view what) {
    if (peek().kind != Token::Kind::kName) unexpected(what);
    const Token& token = take();
    if (is_python_keyword(token.text)) fail(token.span, cat('\'', token.text, "' is a Python keyword, not ", what));
    return {token.text, token.span};
  }

  // Calls `parse_item` for each comma-separated item up to `closer`. A trailing comma is fine.
  template <typename ParseItem>
  void parse_items(std::string_view closer, ParseItem parse_item) {
    while (!accept(closer)) {
      parse_item();
      if (!accept(",") && !sees(closer)) unexpected(cat("',' or '", closer, '\''));
    }
  }

  bool skip_import_or_string() {
    const bool lone_string = peek().kind == Token::Kind::kString && peek(1).kind == Token::Kind::kLineEnd;
    if (!lone_string && !sees("import") && !sees("from")) return false;
    while (take().kind != Token::Kind::kLineEnd) {
    }
    return true;
  }

  syntax::Function parse_function() {
    syntax::Function function;
    while (accept("@")) {
      function.decorators.push_back(parse_expression());
      expect_line_end();
      if (!peek().indent.empty()) fail(peek().span, "unexpected indentation");
    }
    expect("def");
    function.name = expect_name("the op's name");
    expect("(");
    parse_parameters(function);
    expect("->", "give the result's dtype, as in -> float32");
    function.result = parse_expression();
    expect(":");
    parse_body(function);
    return function;
  }

  void parse_parameters(syntax::Function& function) {
    bool keyword_only = false;
    parse_items(")", [&] {
      if (!keyword_only && sees("*") && sees(",", 1) && !sees(")", 2)) {
        take();
        keyword_only = true;
        return;
      }
      if (function.parameters.size() == kMaxArguments) {
        fail(peek().span, cat("an op may have at most ", kMaxArguments, " arguments"));
      }
      syntax::Parameter parameter = {.name = expect_name("an argument's name"), .keyword_only = keyword_only};
      expect(":", cat("give its type, as in ", parameter.name.text, ": float32[M, N]"));
      parameter.annotation = parse_expression();
      if (accept("=")) parameter.default_value = parse_expression();
      function.parameters.push_back(std::move(parameter));
    });
  }

  void parse_body(syntax::Function& function) {
    if (peek().kind != Token::Kind::kLineEnd) return function.body.push_back(parse_statement());
    take();
    const std::string_view indent = peek().indent;
    if (indent.empty()) unexpected("an indented body");
    if (peek().kind == Token::Kind::kString) function.docstring = peek().text;
    while (!peek().indent.empty()) {
      if (peek().indent != indent) {
        fail(peek().span, "this line is not indented as the first of the body is", "use the same tabs or spaces");
      }
      if (!skip_import_or_string()) function.body.push_back(parse_statement());
    }
  }

  Statement parse_statement() {
    Statement statement = {.span = peek().span};
    if (accept("return")) {
      if (peek().kind != Token::Kind::kLineEnd) statement.value = parse_results();
    } else {
      statement.kind = Statement::Kind::kAssign;
      statement.target = parse_results();
      if (peek().kind == Token::Kind::kLineEnd) {
        fail(statement.target->span, "this value is not used", "return it, name it, or write it with out[...] = value");
      }
      if (peek().kind != Token::Kind::kSymbol || !is_one_of(peek().text, "= += -= *= /= **= //= @=")) unexpected("'='");
      statement.update = take().text;
      statement.update.pop_back();
      statement.value = parse_expression();
    }
    if (sees(",")) fail(peek().span, "an assignment takes one value", "write a line for each");
    statement.span.end = last_end();
    expect_line_end();
    return statement;
  }

  // One expression, or a tuple without its parentheses.
  Expr parse_results() {
    Expr first = parse_expression();
    if (!sees(",")) return first;
    Expr tuple = {.kind = Expr::Kind::kTuple, .span = first.span, .focus = first.span};
    adopt(tuple, std::move(first));
    while (accept(",") && peek().kind != Token::Kind::kLineEnd && !sees("=")) adopt(tuple, parse_expression());
    tuple.span.end = last_end();
    return tuple;
  }

  static void check_nesting(size_t levels, Span span) {
    if (levels <= kMaxNesting) return;
    fail(span, cat("nested more than ", kMaxNesting, " levels deep"), "name some of the parts first");
  }

  static void adopt(Expr& parent, Expr child) {
    parent.height = std::max(parent.height, child.height + 1);
    check_nesting(parent.height - 1, parent.focus);
    parent.children.push_back(std::move(child));
  }

  static Expr start_node(Expr::Kind kind, const Token& token) {
    return {.kind = kind, .span = token.span, .focus = token.span, .text = token.text};
  }

  // Precedence climbing. Every recursion passes through here, so the depth is counted here.
  Expr parse_expression(int least_precedence = syntax::kComparisonPrecedence) {
    check_nesting(depth_++ / 2, peek().span);  // a level is at most a bracket and an operator
    Expr left = parse_operand();
    bool compared = false;
    while (peek().kind == Token::Kind::kSymbol && syntax::precedence_of(peek().text) >= least_precedence) {
      const int precedence = syntax::precedence_of(peek().text);
      if (compared) fail(peek().span, "comparisons cannot be chained", "write (a < b) & (b < c)");
      compared = precedence == syntax::kComparisonPrecedence;

      Expr node = start_node(Expr::Kind::kBinary, take());
      node.span.begin = left.span.begin;
      adopt(node, std::move(left));
      adopt(node, parse_expression(node.text == "**" ? syntax::kUnaryPrecedence : precedence + 1));
      node.span.end = last_end();
      left = std::move(node);
    }
    --depth_;
    return left;
  }

  Expr parse_operand() {
    if (sees("-") || sees("+") || sees("~")) {
      Expr node = start_node(Expr::Kind::kUnary, take());
      adopt(node, parse_expression(syntax::kUnaryPrecedence));
      node.span.end = last_end();
      return node;
    }
    Expr operand = parse_atom();
    while (sees(".") || sees("(") || sees("[")) operand = parse_suffix(std::move(operand));
    return operand;
  }

  Expr parse_suffix(Expr owner) {
    const Expr::Kind kind = sees(".") ? Expr::Kind::kAttribute : sees("(") ? Expr::Kind::kCall : Expr::Kind::kIndex;
    Expr node = start_node(kind, take());
    node.span.begin = owner.span.begin;
    adopt(node, std::move(owner));
    if (kind == Expr::Kind::kAttribute) {
      const syntax::Name name = expect_name("an attribute's name");
      node.text = name.text;
      node.focus = name.span;
    } else if (kind == Expr::Kind::kCall) {
      parse_items(")", [&] { adopt(node, parse_argument(node.children.back().kind == Expr::Kind::kKeyword)); });
    } else {
      if (sees("]")) unexpected("a size or an index", "a tensor with no dimensions is written [()]");
      parse_items("]", [&] { adopt(node, parse_index_item()); });
    }
    node.span.end = last_end();
    return node;
  }

  Expr parse_argument(bool after_keyword) {
    if (peek().kind != Token::Kind::kName || !sees("=", 1)) {
      if (after_keyword) fail(peek().span, "a positional argument follows a keyword argument");
      return parse_expression();
    }
    Expr node = start_node(Expr::Kind::kKeyword, take());
    take();
    adopt(node, parse_expression());
    node.span.end = last_end();
    return node;
  }

  Expr parse_index_item() {
    if (sees(":") && (sees(",", 1) || sees("]", 1))) return start_node(Expr::Kind::kWholeSlice, take());
    const size_t begin = peek().span.begin;
    if (!sees(":")) {
      Expr item = parse_expression();
      if (!sees(":")) return item;
    }
    fail({begin, peek().span.end}, "a body cannot slice a tensor", "slice it before the call: any view is accepted");
  }

  Expr parse_atom() {
    const Token& token = peek();
    if (sees("(") || sees("[")) return parse_bracketed();
    if (sees("...")) return start_node(Expr::Kind::kEllipsis, take());
    const bool is_name = token.kind == Token::Kind::kName &&
                         (!is_python_keyword(token.text) || is_one_of(token.text, "None True False"));
    if (is_name) return start_node(Expr::Kind::kName, take());
    if (token.kind == Token::Kind::kString) return start_node(Expr::Kind::kString, take());
    if (token.kind != Token::Kind::kInteger && token.kind != Token::Kind::kFloat) unexpected("a value");

    Expr number = start_node(token.kind == Token::Kind::kInteger ? Expr::Kind::kInteger : Expr::Kind::kFloat, take());
    number.integer = token.integer;
    number.real = token.real;
    return number;
  }

  Expr parse_bracketed() {
    const bool round = sees("(");
    Expr node = start_node(round ? Expr::Kind::kTuple : Expr::Kind::kList, take());
    if (round && !sees(")")) {
      Expr first = parse_expression();
      if (accept(")")) {
        first.span = {node.span.begin, last_end()};
        return first;
      }
      if (!accept(",")) unexpected("')'");
      adopt(node, std::move(first));
    }
    parse_items(round ? ")" : "]", [&] { adopt(node, parse_expression()); });
    node.span.end = last_end();
    return node;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  size_t depth_ = 0;
};

}  // namespace

syntax::File parse(const Source& source) { return Parser(tokenize(source)).parse_file(); }

}  // namespace opforge::gen
