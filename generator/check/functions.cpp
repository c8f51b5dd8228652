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
    {"add",          "+",  {kInput, kOther},                                  kKeep,    "+"},
    {"sub",          "-",  {kInput, kOther},                                  kKeep,    "-"},
    {"mul",          "*",  {kInput, kOther},                                  kKeep,    "*"},
    {"div",          "/",  {kInput, kOther},                                  kFloat,   "/"},
    {"neg",          "-",  {kInput},                                          kKeep,    "-"},
    {"pow",          "**", {kInput, {"exponent"}},                            kFloat,   "pow"},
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
    {"where",        "",   {{"condition"}, kInput, kOther},                   kSelect,  "where"},
    {"clamp",        "",   {kInput, {"min"}, {"max"}},                        kKeep,    "clamp"},
    {"clamp",        "",   {kInput, {"min"}, left_as("max", "None")},         kKeep,    "maximum"},
    {"clamp",        "",   {kInput, left_as("min", "None"), {"max"}},         kKeep,    "minimum"},
    {"minimum",      "",   {kInput, kOther},                                  kKeep,    "minimum"},
    {"maximum",      "",   {kInput, kOther},                                  kKeep,    "maximum"},
    {"abs",          "",   {kInput},                                          kKeep,    "abs"},
    {"round",        "",   {kInput},                                          kKeep,    "round"},
    {"floor",        "",   {kInput},                                          kKeep,    "floor"},
    {"ceil",         "",   {kInput},                                          kKeep,    "ceil"},
    {"exp",          "",   {kInput},                                          kFloat,   "exp"},
    {"log",          "",   {kInput},                                          kFloat,   "log"},
    {"sqrt",         "",   {kInput},                                          kFloat,   "sqrt"},
    {"rsqrt",        "",   {kInput},                                          kFloat,   "rsqrt"},
    {"erf",          "",   {kInput},                                          kFloat,   "erf"},
    {"tanh",         "",   {kInput},                                          kFloat,   "tanh"},
    {"sigmoid",      "",   {kInput},                                          kFloat,   "sigmoid"},
    {"relu",         "",   {kInput, kNotInPlace},                             kKeep,    "relu"},
    {"relu6",        "",   {kInput, kNotInPlace},                             kKeep,    "relu6"},
    {"leaky_relu",   "",   {kInput, {"negative_slope", 0.01}, kNotInPlace},   kFloat,   "leaky_relu"},
    {"elu",          "",   {kInput, {"alpha", 1.0}, kNotInPlace},             kFloat,   "elu"},
    {"gelu",         "",   {kInput, left_as("approximate", "\"none\"")},      kFloat,   "gelu"},
    {"gelu",         "",   {kInput, set_to("approximate", "\"tanh\"")},       kFloat,   "gelu_tanh"},
    {"silu",         "",   {kInput, kNotInPlace},                             kFloat,   "silu"},
    {"mish",         "",   {kInput, kNotInPlace},                             kFloat,   "mish"},
    {"softplus",     "",   {kInput, {"beta", 1.0}, {"threshold", 20.0}},      kFloat,   "softplus"},
    {"hardswish",    "",   {kInput, kNotInPlace},                             kFloat,   "hardswish"},
    {"hardsigmoid",  "",   {kInput, kNotInPlace},                             kFloat,   "hardsigmoid"},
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
  static const std::vector<Function> table = {
      {"sum", "", {kInput}, kKeep, "row_sum"},
      {"mean", "", {kInput}, kFloat, "row_mean"},
      {"amax", "", {kInput}, kPick, "row_amax"},
      {"amin", "", {kInput}, kPick, "row_amin"},
  };
  return table;
}

const Function& unfused_subtraction() {
  static const Function function = {"", "", {kInput, kOther}, kKeep, "subtract_unfused"};
  return function;
}

const Function& weighting() {
  static const Function function = {"", "", {kInput, kOther}, kKeep, "*"};
  return function;
}

const Function& machine_epsilon() {
  static const Function function = {"", "", {kInput}, kFloat, "epsilon_of"};
  return function;
}

const Function& whole_power() {
  static const Function function = {"pow", "", {kInput}, kKeep, "power"};
  return function;
}

}  // namespace opforge::gen
