#include "syntax/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/limits.h"
#include "support/text.h"

namespace opforge::gen {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_name(char c) { return starts_name(c) || is_digit(c); }

// Longest first.
constexpr std::array<std::string_view, 38> kSymbols = {
    "...", "**=", "//=", "->", "**", "//", "==", "!=", "<=", ">=", "+=", "-=", "*=", "/=", "@=", "<<", ">>", "(", ")",
    "[",   "]",   "{",   "}",  ",",  ":",  ".",  "=",  "+",  "-",  "*",  "/",  "@",  "<",  ">",  "|",  "&",  "~", "%"};

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) {}

  std::vector<Token> run() {
    while (at_ < text_.size()) {
      const char c = peek();
      if (c == ' ' || c == '\t') {
        ++at_;
      } else if (c == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (c == '\\' && peek(1) == '\n') {
        at_ += 2;
      } else if (c == '\n') {
        end_line();
      } else {
        read_token();
      }
    }
    if (!open_.empty()) fail(open_.back(), open_.back() + 1, cat("this '", text_[open_.back()], "' is never closed"));
    end_line();
    tokens_.push_back({.kind = Token::Kind::kFileEnd, .span = {text_.size(), text_.size()}});
    return std::move(tokens_);
  }

 private:
  [[noreturn]] static void fail(size_t begin, size_t end, const std::string& message, std::string hint = "") {
    throw DescriptionError(Span{begin, end}, message, std::move(hint));
  }

  char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  bool starts_line() const { return tokens_.empty() || tokens_.back().kind == Token::Kind::kLineEnd; }

  void end_line() {
    if (open_.empty() && !starts_line()) {
      const size_t end = tokens_.back().span.end;
      tokens_.push_back({.kind = Token::Kind::kLineEnd, .span = {end, end}});
    }
    line_begin_ = ++at_;
  }

  void read_token() {
    const size_t begin = at_;
    const char c = peek();
    const bool raw = (c == 'r' || c == 'R') && (peek(1) == '"' || peek(1) == '\'');
    Token token = raw || c == '"' || c == '\''                     ? read_string(raw)
                  : starts_name(c)                                 ? read_name()
                  : is_digit(c) || (c == '.' && is_digit(peek(1))) ? read_number()
                                                                   : read_symbol();
    token.span = {begin, at_};
    if (starts_line()) token.indent = text_.substr(line_begin_, begin - line_begin_);
    tokens_.push_back(std::move(token));
  }

  Token read_name() {
    const size_t begin = at_;
    while (continues_name(peek())) ++at_;
    if (at_ - begin > kMaxNameLength) fail(begin, at_, cat("a name may have at most ", kMaxNameLength, " characters"));
    return {.kind = Token::Kind::kName, .text = std::string(text_.substr(begin, at_ - begin))};
  }

  Token read_number() {
    const size_t begin = at_;
    const auto is_exponent_sign = [&] {
      return (peek() == '+' || peek() == '-') && (text_[at_ - 1] == 'e' || text_[at_ - 1] == 'E');
    };
    ++at_;
    while (continues_name(peek()) || peek() == '.' || is_exponent_sign()) ++at_;
    Token token = {.text = std::string(text_.substr(begin, at_ - begin))};

    std::string digits;
    for (size_t i = begin; i < at_; ++i) {
      const bool separator = text_[i] == '_' && is_digit(text_[i - 1]) && i + 1 < at_ && is_digit(text_[i + 1]);
      if (!separator) digits += text_[i];
    }
    const bool whole = std::ranges::all_of(digits, is_digit);
    token.kind = whole ? Token::Kind::kInteger : Token::Kind::kFloat;
    const char* end = digits.data() + digits.size();
    const std::from_chars_result parsed =
        whole ? std::from_chars(digits.data(), end, token.integer) : std::from_chars(digits.data(), end, token.real);
    if (parsed.ptr != end) fail(begin, at_, "this is not a number", "write numbers as 12, 0.5 or 1e-3");
    if (parsed.ec != std::errc()) fail(begin, at_, cat("this number does not fit in ", whole ? "int64" : "float64"));
    if (whole && digits[0] == '0' && token.integer != 0) fail(begin, at_, "an integer may not start with 0");
    return token;
  }

  Token read_string(bool raw) {
    const size_t begin = at_;
    if (raw) ++at_;
    const std::string triple(3, peek());
    const std::string closer = text_.substr(at_, 3) == triple ? triple : triple.substr(0, 1);
    at_ += closer.size();

    Token token = {.kind = Token::Kind::kString};
    while (text_.substr(at_, closer.size()) != closer) {
      if (at_ >= text_.size() || (peek() == '\n' && closer.size() == 1)) {
        fail(begin, begin + 1, "this string is never closed");
      }
      if (peek() == '\\' && read_escape(token.text, raw)) continue;
      const size_t length = utf8_length(text_.substr(at_));
      if (length == 0) fail(at_, at_ + 1, "this string is not valid UTF-8", "save the file as UTF-8");
      token.text += text_.substr(at_, length);
      at_ += length;
    }
    at_ += closer.size();
    return token;
  }

  // Any other backslash stays as it is written.
  bool read_escape(std::string& contents, bool raw) {
    const char next = peek(1);
    if (std::string_view("\\'\"nt\n").find(next) == std::string_view::npos) return false;
    if (raw) {
      contents += {'\\', next};
    } else if (next != '\n') {
      contents += next == 'n' ? '\n' : next == 't' ? '\t' : next;
    }
    at_ += 2;
    return true;
  }

  Token read_symbol() {
    const std::string_view rest = text_.substr(at_);
    const auto* symbol = std::ranges::find_if(kSymbols, [&](std::string_view s) { return rest.starts_with(s); });
    if (symbol == kSymbols.end()) refuse_character(rest);
    if (is_one_of(*symbol, "( [ {")) open_bracket();
    if (is_one_of(*symbol, ") ] }")) close_bracket();
    at_ += symbol->size();
    return {.kind = Token::Kind::kSymbol, .text = std::string(*symbol)};
  }

  [[noreturn]] void refuse_character(std::string_view rest) const {
    const size_t length = utf8_length(rest);
    if (length == 0) fail(at_, at_ + 1, "this is not valid UTF-8", "save the file as UTF-8");
    if (rest.starts_with("\xc2\xa0")) fail(at_, at_ + length, "this is a no-break space", "use a plain space");
    fail(at_, at_ + length, cat("unexpected character '", rest.substr(0, length), "'"),
         length > 1       ? "outside comments and docstrings, only ASCII is allowed"
         : rest[0] == '^' ? "a power is written **"
         : rest[0] == ';' ? "put each statement on its own line"
                          : "");
  }

  void open_bracket() {
    if (open_.size() == kMaxNesting) fail(at_, at_ + 1, cat("nested more than ", kMaxNesting, " levels deep"));
    open_.push_back(at_);
  }

  void close_bracket() {
    const char opener = peek() == ')' ? '(' : peek() == ']' ? '[' : '{';
    if (open_.empty()) fail(at_, at_ + 1, cat("this '", peek(), "' closes nothing"));
    if (text_[open_.back()] != opener) {
      fail(at_, at_ + 1, cat("this '", peek(), "' does not match the '", text_[open_.back()], "' before it"));
    }
    open_.pop_back();
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t line_begin_ = 0;
  std::vector<size_t> open_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(const Source& source) {
  const std::string& text = source.text();
  if (source.size_on_disk() > kMaxFileBytes) throw DescriptionError(std::nullopt, "a description may be at most 1 MiB");
  if (text.find('\0') != std::string::npos) {
    throw DescriptionError(std::nullopt, "this is UTF-16 or binary, not UTF-8 text", "save the file as UTF-8");
  }
  return Lexer(text).run();
}

bool is_identifier(std::string_view text) {
  return !text.empty() && starts_name(text[0]) && std::ranges::all_of(text, continues_name);
}

bool is_python_keyword(std::string_view name) {
  return is_one_of(name,
                   "False None True and as assert async await break class continue def del elif else except finally "
                   "for from global if import in is lambda nonlocal not or pass raise return try while with yield");
}

}  // namespace opforge::gen
