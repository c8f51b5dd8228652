#include "plan/fusion.h"

#include <algorithm>
#include <map>

#include "plan/domain.h"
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
      : parameters_(definition.signature.parameters),
        body_(definition.body),
        domain_(find_domain(body_)),
        result_(domain_.shape) {}

  Fusion run() {
    AxisMap identity(result_.named_rank());
    for (int axis = 0; axis < result_.named_rank(); ++axis) identity[axis] = axis;
    for (size_t i = 0; i < body_.results.size(); ++i) {
      const Result& result = body_.results[i];
      const AxisMap axes =
          compose(result.placement.operand_axes[0], body_.values[result.value].shape(), domain_.result_axes[i]);
      fusion_.results.push_back({.step = visit(result.value, axes)});
    }
    if (body_.row_length) check_each_row_is_reduced(compose(identity, result_, identity));
    if (body_.product && operands_.empty()) {
      throw DescriptionError(body_.values[*body_.product].span, "this product is never used");
    }

    name_result_axes();
    for (const Access& operand : operands_) fusion_.operands.push_back(to_read(operand));
    for (const Access& input : inputs_) fusion_.inputs.push_back(to_read(input));
    if (body_.convolution) finish_convolution(identity);
    if (!body_.product && !body_.row_length && !body_.written && !body_.asks_for_contiguous)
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
    } else if (value.kind == Value::Kind::kReduction) {
      step.operands.push_back(visit_rows(value, axes));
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

  size_t visit_rows(const Value& reduction, AxisMap axes) {
    const int along_rows = result_.named_rank() - 1;
    if (std::ranges::count(axes, along_rows) > 0) {
      throw DescriptionError(reduction.span, "this reduction is used along the rows of another",
                             "reduce with keepdim=True, or split it into two ops");
    }
    axes.back() = along_rows;
    reduced_.push_back({&reduction, axes});
    return visit(reduction.operands[0], operand_axes(reduction, 0, axes));
  }

  // Otherwise the work would grow with the product of two sizes.
  void check_each_row_is_reduced(const AxisMap& needed) const {
    const auto numbers_rows = [&](const auto& reduced) {
      const auto has = [&](int axis) { return axis < 0 || std::ranges::count(reduced.second, axis) > 0; };
      return std::ranges::all_of(needed, has) && reduced.first->shape().has_leading == result_.has_leading;
    };
    const auto spans_rows = [&](const AxisMap& axes) { return std::ranges::count(axes, result_.named_rank() - 1) > 0; };
    if (reduced_.empty()) {
      throw DescriptionError(std::ranges::find(body_.values, Value::Kind::kReduction, &Value::kind)->span,
                             "this reduction is never used");
    }
    if (std::ranges::any_of(domain_.result_axes, spans_rows) || std::ranges::any_of(reduced_, numbers_rows)) return;
    throw DescriptionError(reduced_[0].first->span,
                           cat("this would be computed again for each element of ", body_.results[0].shape().text()),
                           "return it, and use it in a second op");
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
    fusion_.results[0].axes = to_read(access_through(target, 0, identity)).axes;
  }

  char letter_of(int axis) const {
    if (axis >= 0) return letters_[axis];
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
      letters_ += axis == column_axis_ ? 'n' : axis == row_axis_ ? 'm' : kLetters[axis];
    }
    if (body_.row_length) letters_.back() = 'k';
    for (size_t i = 0; i < fusion_.results.size(); ++i) {
      FusedResult& result = fusion_.results[i];
      for (const int axis : domain_.result_axes[i]) result.axes += letter_of(axis);
      result.by_column = !body_.row_length || result.axes.find('k') != std::string::npos;
    }
  }

  Read to_read(const Access& access) const {
    Read read = {.parameter = access.parameter};
    for (const int axis : access.axes) read.axes += letter_of(axis);
    if (body_.row_length) {
      read.by_column = read.axes.find('k') != std::string::npos;
      read.by_row = parameters_[access.parameter].shape.has_leading ||
                    read.axes.find_first_not_of("k1") != std::string::npos ||
                    (letters_.size() == 1 && !result_.has_leading);
    }
    if (body_.runs_by_rows()) return read;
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
  Domain domain_;
  const Shape& result_;
  std::string letters_;  // of its axes
  Fusion fusion_;
  std::map<std::pair<ValueId, AxisMap>, size_t> steps_;
  std::vector<Access> operands_;
  std::vector<Access> inputs_;
  std::vector<std::pair<const Value*, AxisMap>> reduced_;
  std::optional<Access> gather_;
  AxisMap convolution_axes_;
  int row_axis_ = kUnitAxis;
  int column_axis_ = kUnitAxis;
};

}  // namespace

Fusion fuse(const Definition& definition) { return Fuser(definition).run(); }

}  // namespace opforge::gen
