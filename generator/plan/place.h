// Where a value lies over the kernel's axes, and how that carries down through views to an argument.
#pragma once

#include <vector>

#include "check/model.h"

namespace opforge::gen {

// For each of a value's named axes: the kernel's axis that it runs along, and the part of it that is read.
struct Place {
  AxisMap axes;
  std::vector<Part> parts;

  explicit Place(AxisMap whole_axes) : axes(std::move(whole_axes)), parts(axes.size()) {}
  bool operator==(const Place&) const = default;
  bool operator<(const Place& other) const { return axes != other.axes ? axes < other.axes : parts < other.parts; }
};

struct Access {
  size_t parameter;
  Place place;

  bool operator==(const Access&) const = default;
};

// Carries a value's place over to something that lies on the value's axes.
Place compose(const AxisMap& operand_to_value, const Shape& operand, const Place& of_value);

Place place_of_operand(const Body& body, const Value& value, size_t operand, const Place& of_value);

// Moves `id` and `place` down to what the views show.
void skip_views(const Body& body, ValueId& id, Place& place);

// For an operand that is an argument, or a view of one.
Access access_through(const Body& body, const Value& value, size_t operand, const Place& of_value);

}  // namespace opforge::gen
