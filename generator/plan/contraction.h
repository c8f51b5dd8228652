// What one kernel multiplies: a product, or two that share an operand, as they lie over the result.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "plan/place.h"

namespace opforge::gen {

struct Contraction {
  const Value* product;
  std::vector<Access> operands;  // A, and one B or two
  std::optional<Access> gather;  // the index into A
  std::optional<Access> offsets;
  int row_axis = kUnitAxis;
  int column_axis = kUnitAxis;
  int group_axis = kUnitAxis;
  std::array<bool, 2> has_leading = {};  // of each operand
  AxisMap axes;                          // the result's for each of the product's own
};

Contraction place_product(const Body& body, const Value& product, const Place& place);

// Adds the second's own operand to the first, or refuses.
void pair_products(Contraction& first, const Contraction& second);

}  // namespace opforge::gen
