// Pieces of C++ expressions, with their types and how tightly they bind.
#pragma once

#include <optional>
#include <string>

#include "check/model.h"

namespace opforge::gen {

constexpr int kAtom = 100;

// A C++ expression. A literal waits to be spelled until the type that it meets is known.
struct Code {
  std::string text;
  std::string type;
  int precedence = kAtom;
  std::optional<Literal> literal = std::nullopt;
};

std::string cpp_type(Number number);
int precedence_of(std::string_view cpp_operator);
Code spell(const Literal& literal, const std::string& type);
Code convert(const Code& code, const std::string& type);
std::string enclose(const Code& code, int least_precedence);

}  // namespace opforge::gen
