// The one table of elementwise operators and functions.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace opforge::gen {

enum class TypeRule {
  kKeep,     // the operands' common type; bool counts as an integer
  kPick,     // the operand's type, bool too
  kFloat,    // their common type, but at least a float
  kCompare,  // bool, from operands in their common type
  kSelect,   // a bool, then two values in their common type
  kLogic,    // bool from bools
  kSizes,    // an integer from integers that are not tensors
};

struct Slot {
  std::string_view name;
  std::optional<double> default_number = std::nullopt;
  // A setting is not an operand: it chooses the row. It must be spelled as `setting`, or left out if `implied`.
  std::string_view setting = {};
  bool implied = false;
  bool takes_none = false;  // as another way to leave it out
};

constexpr Slot optional_slot(std::string_view name) { return {.name = name, .implied = true}; }
constexpr Slot nullable_slot(std::string_view name) { return {.name = name, .implied = true, .takes_none = true}; }

struct Function {
  std::string_view name;
  std::string_view symbol;  // its operator in a description, if it has one
  std::vector<Slot> slots;
  TypeRule rule;
  std::string_view code;  // a function of runtime/core/functions.h, or a C++ operator
  // What each operand's gradient gets, as a description would say it, where a, b and c are the operands, y is the
  // value, g its gradient and n a row's length. Those that are left out get nothing.
  std::vector<std::string_view> derivatives = {};
};

// Rows may share a name; a call takes the first whose slots it fits.
std::span<const Function> all_functions();

const Function* find_operator(std::string_view symbol, size_t operand_count);

// Over the last dimension. Their code is in runtime/core/reductions.h.
std::span<const Function> all_reductions();

// A subtraction that is never fused with a multiplication before it, so that a row's largest value gives exactly 0.
const Function& unfused_subtraction();

// A multiplication by a norm's weight. Unlike *, it refuses a tensor that is `= None`, which would count as 0.
const Function& weighting();

// The spacing at 1 of its operand's kind of float, which is rms_norm's default eps.
const Function& machine_epsilon();

// x ** 3: by multiplying, and so exact for integers. The value holds the exponent.
const Function& whole_power();
constexpr int kMaxWholeExponent = 64;

}  // namespace opforge::gen
