// Text to tokens, by Python's rules for the part of Python that descriptions use.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/source.h"

namespace opforge::gen {

struct Token {
  enum class Kind { kName, kInteger, kFloat, kString, kSymbol, kLineEnd, kFileEnd };
  Kind kind = Kind::kFileEnd;
  Span span;
  std::string text;  // a string's contents; otherwise the spelling
  int64_t integer = 0;
  double real = 0;
  std::string_view indent;  // of the line, on its first token
};

// Blank lines, comments and line breaks inside brackets leave no token. The last token is kFileEnd.
std::vector<Token> tokenize(const Source& source);

bool is_identifier(std::string_view text);
bool is_python_keyword(std::string_view name);

}  // namespace opforge::gen
