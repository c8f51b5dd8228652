#include "check/functions.h"

namespace opforge::gen {
namespace {

using enum TypeRule;

constexpr Slot kInput = {"input"};
constexpr Slot kOther = {"other"};

constexpr Slot left_as(std::string_view name, std::string_view value) { return {name, std::nullopt, value, true}; }
constexpr Slot set_to(std::string_view name, std::string_view value) { return {name, std::nullopt, value, false}; }

constexpr Slot kNotInPlace = left_as("inplace", "False");

}  // namespace

std::span<const Function> all_functions() {
  // clang-format off
  static const std::vector<Function> table = {
    {"add",          "+",  {kInput, kOther},                                  kKeep,    "+", {"g", "g"}},
    {"sub",          "-",  {kInput, kOther},                                  kKeep,    "-", {"g", "-g"}},
    {"mul",          "*",  {kInput, kOther},                                  kKeep,    "*", {"g * b", "g * a"}},
    {"div",          "/",  {kInput, kOther},                                  kFloat,   "/",
     {"g / b", "-g * y / b"}},
    {"neg",          "-",  {kInput},                                          kKeep,    "-", {"-g"}},
    {"pow",          "**", {kInput, {"exponent"}},                            kFloat,   "pow",
     {"where(b == 0, 0, g * b * a ** (b - 1))", "where((a == 0) & (b >= 0), 0, g * y * log(a))"}},
    {"",             "//", {kInput, kOther},                                  kSizes,   "floor_divide"},
    {"lt",           "<",  {kInput, kOther},                                  kCompare, "<"},
    {"le",           "<=", {kInput, kOther},                                  kCompare, "<="},
    {"gt",           ">",  {kInput, kOther},                                  kCompare, ">"},
    {"ge",           ">=", {kInput, kOther},                                  kCompare, ">="},
    {"eq",           "==", {kInput, kOther},                                  kCompare, "=="},
    {"ne",           "!=", {kInput, kOther},                                  kCompare, "!="},
    {"",             "&",  {kInput, kOther},                                  kLogic,   "&&"},
    {"",             "|",  {kInput, kOther},                                  kLogic,   "||"},
    {"",             "~",  {kInput},                                          kLogic,   "!"},
    {"where",        "",   {{"condition"}, kInput, kOther},                   kSelect,  "where",
     {"", "where(a, g, 0)", "where(a, 0, g)"}},
    {"clamp",        "",   {kInput, {"min"}, {"max"}},                        kKeep,    "clamp",
     {"where((a >= b) & (a <= c), g, 0)", "where((a < b) & (b < c), g, 0)", "where((a > c) | (c < b), g, 0)"}},
    {"clamp",        "",   {kInput, {"min"}, left_as("max", "None")},         kKeep,    "maximum",
     {"where(a >= b, g, 0)", "where(a < b, g, 0)"}},
    {"clamp",        "",   {kInput, left_as("min", "None"), {"max"}},         kKeep,    "minimum",
     {"where(a <= b, g, 0)", "where(a > b, g, 0)"}},
    {"minimum",      "",   {kInput, kOther},                                  kKeep,    "minimum",
     {"where(a == b, g / 2, where(a > b, 0, g))", "where(a == b, g / 2, where(a < b, 0, g))"}},
    {"maximum",      "",   {kInput, kOther},                                  kKeep,    "maximum",
     {"where(a == b, g / 2, where(a < b, 0, g))", "where(a == b, g / 2, where(a > b, 0, g))"}},
    {"abs",          "",   {kInput},                                          kKeep,    "abs",
     {"where(a > 0, g, where(a < 0, -g, 0))"}},
    {"round",        "",   {kInput},                                          kKeep,    "round"},
    {"floor",        "",   {kInput},                                          kKeep,    "floor"},
    {"ceil",         "",   {kInput},                                          kKeep,    "ceil"},
    {"exp",          "",   {kInput},                                          kFloat,   "exp", {"g * y"}},
    {"log",          "",   {kInput},                                          kFloat,   "log", {"g / a"}},
    {"sqrt",         "",   {kInput},                                          kFloat,   "sqrt", {"g / (2 * y)"}},
    {"rsqrt",        "",   {kInput},                                          kFloat,   "rsqrt",
     {"-0.5 * g * y ** 3"}},
    {"erf",          "",   {kInput},                                          kFloat,   "erf",
     {"1.1283791670955126 * g * exp(-a * a)"}},
    {"tanh",         "",   {kInput},                                          kFloat,   "tanh", {"g * (1 - y * y)"}},
    {"sigmoid",      "",   {kInput},                                          kFloat,   "sigmoid",
     {"g * y * (1 - y)"}},
    {"relu",         "",   {kInput, kNotInPlace},                             kKeep,    "relu",
     {"where(a <= 0, 0, g)"}},
    {"relu6",        "",   {kInput, kNotInPlace},                             kKeep,    "relu6",
     {"where((a <= 0) | (a >= 6), 0, g)"}},
    {"leaky_relu",   "",   {kInput, {"negative_slope", 0.01}, kNotInPlace},   kFloat,   "leaky_relu",
     {"where(a > 0, g, g * b)", "where(a > 0, 0, g * a)"}},
    {"elu",          "",   {kInput, {"alpha", 1.0}, kNotInPlace},             kFloat,   "elu",
     {"where(a > 0, g, g * b * exp(a))", "where(a > 0, 0, g * (exp(a) - 1))"}},
    {"gelu",         "",   {kInput, left_as("approximate", "\"none\"")},      kFloat,   "gelu",
     {"g * (0.5 + 0.5 * erf(0.7071067811865476 * a) + 0.3989422804014327 * a * exp(-0.5 * a * a))"}},
    {"gelu",         "",   {kInput, set_to("approximate", "\"tanh\"")},       kFloat,   "gelu_tanh",
     {"g * sigmoid(1.5957691216057308 * (a + 0.044715 * a ** 3)) * (1 + 1.5957691216057308 * "
      "(a + 0.134145 * a ** 3) * (1 - sigmoid(1.5957691216057308 * (a + 0.044715 * a ** 3))))"}},
    {"silu",         "",   {kInput, kNotInPlace},                             kFloat,   "silu",
     {"g * sigmoid(a) * (1 + a * (1 - sigmoid(a)))"}},
    {"mish",         "",   {kInput, kNotInPlace},                             kFloat,   "mish",
     {"g * (tanh(softplus(a)) + a * sigmoid(a) * (1 - tanh(softplus(a)) ** 2))"}},
    {"softplus",     "",   {kInput, {"beta", 1.0}, {"threshold", 20.0}},      kFloat,   "softplus",
     {"where(a * b > c, g, g * sigmoid(a * b))", "where(a * b > c, 0, g * (a * sigmoid(a * b) - y) / b)"}},
    {"hardswish",    "",   {kInput, kNotInPlace},                             kFloat,   "hardswish",
     {"where(a <= -3, 0, where(a < 3, g * (a / 3 + 0.5), g))"}},
    {"hardsigmoid",  "",   {kInput, kNotInPlace},                             kFloat,   "hardsigmoid",
     {"where((a > -3) & (a < 3), g / 6, 0)"}},
  };
  // clang-format on
  return table;
}

const Function* find_operator(std::string_view symbol, size_t operand_count) {
  for (const Function& function : all_functions()) {
    if (function.symbol == symbol && function.slots.size() == operand_count) return &function;
  }
  return nullptr;
}

std::span<const Function> all_reductions() {
  constexpr std::string_view kSharedAmongTies = "where(a == y, g / sum(a == y, -1, keepdim=True), 0)";
  static const std::vector<Function> table = {
      {"sum", "", {kInput}, kKeep, "row_sum", {"g"}},
      {"mean", "", {kInput}, kFloat, "row_mean", {"g / n"}},
      {"amax", "", {kInput}, kPick, "row_amax", {kSharedAmongTies}},
      {"amin", "", {kInput}, kPick, "row_amin", {kSharedAmongTies}},
  };
  return table;
}

const Function& unfused_subtraction() {
  // Softmax and layer_norm do not change with what is subtracted, so that gets no gradient.
  static const Function function = {"_shift", "", {kInput, kOther}, kKeep, "subtract_unfused", {"g"}};
  return function;
}

const Function& weighting() {
  static const Function function = {"", "*", {kInput, kOther}, kKeep, "*", {"g * b", "g * a"}};
  return function;
}

const Function& machine_epsilon() {
  static const Function function = {"", "", {kInput}, kFloat, "epsilon_of"};
  return function;
}

const Function& whole_power() {
  static const Function function = {"pow", "", {kInput}, kKeep, "power", {"where(b == 0, 0, g * b * a ** (b - 1))"}};
  return function;
}

}  // namespace opforge::gen
