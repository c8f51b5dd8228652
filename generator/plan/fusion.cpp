#include "plan/fusion.h"

#include <algorithm>
#include <map>

#include "support/limits.h"

namespace opforge::gen {
namespace {

// An argument, with the result axis that each of its named axes runs along.
struct Access {
  size_t parameter;
  AxisMap axes;
};

// Carries a value's place in the result over to one of its operands.
AxisMap compose(const AxisMap& operand_to_value, const Shape& operand, const AxisMap& value_to_result) {
  AxisMap axes;
  for (size_t axis = 0; axis < operand_to_value.size(); ++axis) {
    const int own = operand_to_value[axis];
    const int place = own < 0 ? own : value_to_result[own];
    axes.push_back(place >= 0 && operand.sizes[axis].is_one() ? kUnitAxis : place);
  }
  return axes;
}

class Fuser {
 public:
  explicit Fuser(const Definition& definition)
      : parameters_(definition.signature.parameters), body_(definition.body), result_(body_.placement.result) {}

  Fusion run() {
    AxisMap identity(result_.named_rank());
    for (int axis = 0; axis < result_.named_rank(); ++axis) identity[axis] = axis;
    fusion_.result_step =
        visit(body_.result, compose(body_.placement.operand_axes[0], body_.values[body_.result].shape(), identity));
    if (body_.product && operands_.empty()) {
      throw DescriptionError(body_.values[*body_.product].span, "this product is never used");
    }

    name_result_axes();
    for (const Access& operand : operands_) fusion_.operands.push_back(to_read(operand));
    for (const Access& input : inputs_) fusion_.inputs.push_back(to_read(input));
    if (body_.convolution) finish_convolution(identity);
    if (!body_.product && !body_.written && !body_.asks_for_contiguous)
      choose_layout_source(compose(identity, result_, identity));
    return std::move(fusion_);
  }

 private:
  AxisMap operand_axes(const Value& value, size_t operand, const AxisMap& axes) const {
    return compose(value.rule.operand_axes[operand], body_.values[value.operands[operand]].shape(), axes);
  }

  // Moves `id` and `axes` down to what the views show.
  void skip_views(ValueId& id, AxisMap& axes) const {
    for (; body_.values[id].kind == Value::Kind::kView; id = body_.values[id].operands[0]) {
      axes = operand_axes(body_.values[id], 0, axes);
    }
  }

  size_t visit(ValueId id, AxisMap axes) {
    skip_views(id, axes);
    if (const auto known = steps_.find({id, axes}); known != steps_.end()) return known->second;

    const Value& value = body_.values[id];
    Step step = {.value = id};
    if (value.kind == Value::Kind::kProduct) {
      place_product(value, axes);
    } else if (value.kind == Value::Kind::kPad) {
      refuse_stray_pad(value);
    } else if (value.kind == Value::Kind::kGather) {
      throw DescriptionError(value.span,
                             "a gather can be fused only as the first operand of a product or a convolution",
                             "gather it before the call");
    } else if (value.kind == Value::Kind::kArgument && value.is_tensor) {
      step.input = add_input({value.parameter, axes}, value.span);
    } else {
      for (size_t i = 0; i < value.operands.size(); ++i) {
        step.operands.push_back(visit(value.operands[i], operand_axes(value, i, axes)));
      }
    }
    if (fusion_.steps.size() == kMaxBodyValues) {
      throw DescriptionError(value.span, cat("with its views applied, this body has over ", kMaxBodyValues, " values"),
                             "split the op");
    }
    fusion_.steps.push_back(std::move(step));
    return steps_[{id, axes}] = fusion_.steps.size() - 1;
  }

  void place_product(const Value& product, const AxisMap& axes) {
    if (!operands_.empty()) {
      throw DescriptionError(product.span, "this product is used in two orientations, which one kernel cannot do",
                             "return it, and combine the two in a second op");
    }
    for (size_t side = 0; side < 2; ++side) {
      ValueId operand = product.operands[side];
      AxisMap own = operand_axes(product, side, axes);
      skip_views(operand, own);
      const Value& value = body_.values[operand];
      if (value.kind != Value::Kind::kGather) {
        operands_.push_back({value.parameter, own});
        continue;
      }
      if (own.back() != operand_axis(1)) {
        throw DescriptionError(value.span, "a table's rows must be what is summed, the channels",
                               "use .movedim(-1, 1)");
      }
      operands_.push_back(access_through(value, 0, own));
      gather_ = access_through(value, 1, own);
    }
    for (const int axis : body_.convolution ? body_.convolution->result_axes : AxisMap())
      convolution_axes_.push_back(axes[axis]);
    if (product.rule.row_axis >= 0) row_axis_ = axes[product.rule.row_axis];
    if (product.rule.column_axis >= 0) column_axis_ = axes[product.rule.column_axis];
  }

  // The table (0) or the index (1) of a gather.
  Access access_through(const Value& gather, size_t operand, const AxisMap& axes) const {
    ValueId id = gather.operands[operand];
    AxisMap own = operand_axes(gather, operand, axes);
    skip_views(id, own);
    return {body_.values[id].parameter, own};
  }

  void finish_convolution(const AxisMap& identity) {
    const auto is_computed = [&](int axis) {
      return result_.sizes[axis].is_one() || std::ranges::count(convolution_axes_, axis) > 0;
    };
    if (result_.has_leading || !std::ranges::all_of(identity, is_computed)) {
      throw DescriptionError(body_.values[body_.product.value()].span,
                             cat("this cannot be broadcast to ", result_.text()), "broadcast it in a second op");
    }
    fusion_.convolution_axes = to_read({0, convolution_axes_}).axes;
    if (gather_) fusion_.gather = to_read(*gather_);
    fusion_.follows_operand_layout = !body_.written && !body_.asks_for_contiguous && !body_.convolution->is_product &&
                                     identity.size() >= 4 && convolution_axes_ == compose(identity, result_, identity);
    if (!body_.scatter) return;

    const Value& target = body_.values[*body_.scatter];
    if (column_axis_ != (result_.sizes.back().is_one() ? kUnitAxis : identity.back())) {
      throw DescriptionError(target.span, "a scattered table's rows must be the result's channels",
                             "use .movedim(1, -1)");
    }
    fusion_.scatter = to_read(access_through(target, 1, identity));
    fusion_.result_axes = to_read(access_through(target, 0, identity)).axes;
  }

  char letter_of(int axis) const {
    if (axis >= 0) return fusion_.result_axes[axis];
    if (axis <= operand_axis(0)) return static_cast<char>('A' + operand_axis(axis));
    return axis == kSummedAxis ? 'k' : axis == kIndexedAxis ? '@' : '1';
  }

  size_t add_input(const Access& access, Span span) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].parameter == access.parameter && inputs_[i].axes == access.axes) return i;
    }
    if (inputs_.size() == kMaxTensorReads) {
      throw DescriptionError(span, cat("an op may read at most ", kMaxTensorReads, " views of its tensors"));
    }
    inputs_.push_back(access);
    return inputs_.size() - 1;
  }

  void name_result_axes() {
    constexpr std::string_view kLetters = "abcdefghijlopqrs";
    static_assert(kLetters.size() == kMaxRank);
    for (int axis = 0; axis < result_.named_rank(); ++axis) {
      fusion_.result_axes += axis == column_axis_ ? 'n' : axis == row_axis_ ? 'm' : kLetters[axis];
    }
  }

  Read to_read(const Access& access) const {
    Read read = {.parameter = access.parameter};
    for (const int axis : access.axes) read.axes += letter_of(axis);
    if (operands_.empty()) {
      read.by_column = result_.sizes.empty() ? parameters_[access.parameter].shape.has_leading
                                             : std::ranges::count(access.axes, result_.named_rank() - 1) > 0;
      return read;
    }

    // Any axis along which the second operand does not vary may serve as the product's rows.
    const Access& b = operands_[1];
    const auto is_row = [&](int axis) {
      return axis >= 0 && axis != column_axis_ && std::ranges::count(b.axes, axis) == 0;
    };
    read.by_row = std::ranges::any_of(access.axes, is_row) ||
                  (parameters_[access.parameter].shape.has_leading && !parameters_[b.parameter].shape.has_leading);
    read.by_column = column_axis_ >= 0 && std::ranges::count(access.axes, column_axis_) > 0;
    return read;
  }

  // As in PyTorch, the first operand of the result's own shape decides.
  void choose_layout_source(const AxisMap& untouched) {
    for (const Access& input : inputs_) {
      const Parameter& parameter = parameters_[input.parameter];
      if (parameter.has_default || !parameter.shape.same_as(result_) || input.axes != untouched) continue;
      if (result_.has_leading || result_.named_rank() >= 4) fusion_.layout_source = input.parameter;
      return;
    }
  }

  const std::vector<Parameter>& parameters_;
  const Body& body_;
  const Shape& result_;
  Fusion fusion_;
  std::map<std::pair<ValueId, AxisMap>, size_t> steps_;
  std::vector<Access> operands_;
  std::vector<Access> inputs_;
  std::optional<Access> gather_;
  AxisMap convolution_axes_;
  int row_axis_ = kUnitAxis;
  int column_axis_ = kUnitAxis;
};

}  // namespace

Fusion fuse(const Definition& definition) { return Fuser(definition).run(); }

}  // namespace opforge::gen
