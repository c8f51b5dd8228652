#include "emit/code.h"

#include <cmath>
#include <limits>

namespace opforge::gen {

std::string cpp_type(Number number) {
  return number == Number::kBool      ? "bool"
         : number == Number::kInteger ? "int64_t"
         : number == Number::kFloat32 ? "float"
                                      : "double";
}

int precedence_of(std::string_view cpp_operator) {
  return syntax::precedence_of(cpp_operator == "&&" ? "&" : cpp_operator == "||" ? "|" : cpp_operator);
}

Code spell(const Literal& literal, const std::string& type) {
  const double real = as_double(literal);
  if (type == "bool") return {real != 0 ? "true" : "false", type};
  if (type == "int64_t") {
    const int64_t* whole = std::get_if<int64_t>(&literal);
    if (whole != nullptr && *whole == std::numeric_limits<int64_t>::min())
      return {"int64_t{-9223372036854775807 - 1}", type};
    return {cat("int64_t{", whole != nullptr ? *whole : static_cast<int64_t>(real), '}'), type};
  }
  if (std::isinf(real)) return {cat("static_cast<", type, ">(", real < 0 ? "-" : "", "infinity())"), type};
  const double magnitude = std::abs(real);
  const bool fits_float =
      real == 0 || (magnitude >= std::numeric_limits<float>::min() && magnitude <= std::numeric_limits<float>::max());
  if (type == "float" && !fits_float) return {cat("static_cast<float>(", spell_float(real), ')'), type};
  return {spell_float(real) + (type == "float" ? "f" : ""), type,
          std::signbit(real) ? syntax::kUnaryPrecedence : kAtom};
}

Code convert(const Code& code, const std::string& type) {
  if (code.literal) return spell(*code.literal, type);
  return code.type == type ? code : Code{cat("static_cast<", type, ">(", code.text, ')'), type};
}

std::string enclose(const Code& code, int least_precedence) {
  return code.precedence < least_precedence ? cat('(', code.text, ')') : code.text;
}

}  // namespace opforge::gen
