#include "plan/place.h"

#include "support/limits.h"

namespace opforge::gen {

Place compose(const AxisMap& operand_to_value, const Shape& operand, const Place& of_value) {
  Place place(operand_to_value);
  for (size_t axis = 0; axis < operand_to_value.size(); ++axis) {
    const int own = operand_to_value[axis];
    int& target = place.axes[axis];
    if (own >= 0) target = of_value.axes[own];
    if (!operand.sizes[axis].is_one()) {
      if (own >= 0) place.parts[axis] = of_value.parts[own];
    } else if (target >= 0 || target == kGroupAxis) {
      target = kUnitAxis;
    }
  }
  return place;
}

Place place_of_operand(const Body& body, const Value& value, size_t operand, const Place& of_value) {
  Place place = compose(value.rule.operand_axes[operand], body.values[value.operands[operand]].shape(), of_value);
  if (value.part.is_whole()) return place;
  if (body.convolution) {
    throw DescriptionError(value.span, "chunk cannot be fused with a convolution or a scatter",
                           "apply it before or after the call");
  }
  Part& part = place.parts[value.chunked_axis];
  part = {value.part.number * part.count + part.number, value.part.count * part.count};
  if (part.count > static_cast<int>(kMaxChunks))
    throw DescriptionError(value.span, cat("a dimension may be cut into at most ", kMaxChunks, " chunks"));
  return place;
}

void skip_views(const Body& body, ValueId& id, Place& place) {
  for (; body.values[id].kind == Value::Kind::kView; id = body.values[id].operands[0])
    place = place_of_operand(body, body.values[id], 0, place);
}

Access access_through(const Body& body, const Value& value, size_t operand, const Place& of_value) {
  ValueId id = value.operands[operand];
  Place place = place_of_operand(body, value, operand, of_value);
  skip_views(body, id, place);
  return {body.values[id].parameter, place};
}

}  // namespace opforge::gen
