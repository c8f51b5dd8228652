#include "plan/fusion.h"

#include <algorithm>
#include <map>

#include "plan/contraction.h"
#include "plan/domain.h"
#include "support/limits.h"

namespace opforge::gen {
namespace {

class Fuser {
 public:
  explicit Fuser(const Definition& definition)
      : parameters_(definition.signature.parameters),
        body_(definition.body),
        is_derived_(definition.signature.is_derived),
        domain_(find_domain(body_)),
        result_(domain_.shape) {}

  Fusion run() {
    const AxisMap identity = same_axes(result_.named_rank());
    const Place whole = compose(identity, result_, Place(identity));
    for (size_t i = 0; i < body_.results.size(); ++i) {
      const Result& result = body_.results[i];
      const Place place =
          compose(result.placement.operand_axes[0], body_.values[result.value].shape(), Place(domain_.result_axes[i]));
      fusion_.results.push_back({.step = visit(result.value, place)});
    }
    if (body_.row_length) check_each_row_is_reduced(whole.axes);
    for (const std::optional<ValueId>& product : {body_.product, body_.second_product}) {
      if (!product || std::ranges::count(fusion_.steps, *product, &Step::value) > 0) continue;
      throw DescriptionError(body_.values[*product].span, "this product is never used");
    }
    for (const auto& [value, axis] : by_group_) check_follows_groups(*value, axis);

    name_result_axes();
    for (const Access& input : inputs_) fusion_.inputs.push_back(to_read(input));
    if (contraction_) finish_contraction(*contraction_, whole);
    if (!body_.product && !body_.row_length && !body_.written && !body_.asks_for_contiguous)
      choose_layout_source(whole);
    return std::move(fusion_);
  }

 private:
  size_t visit(ValueId id, Place place) {
    const Value& outermost = body_.values[id];
    skip_views(body_, id, place);
    if (const auto known = steps_.find({id, place}); known != steps_.end()) return known->second;

    const Value& value = body_.values[id];
    if (value.kind == Value::Kind::kByGroup) {
      by_group_.emplace_back(&value, place.parts[0].is_whole() ? place.axes[0] : kSummedAxis);
      const size_t step = visit(value.operands[0], place_of_operand(body_, value, 0, place));
      return steps_[{id, place}] = step;
    }
    Step step = {.value = id, .name = outermost.part.is_whole() ? value.name : outermost.name};
    if (value.kind == Value::Kind::kProduct) {
      step.product = add_product(value, place);
    } else if (value.kind == Value::Kind::kReduction) {
      step.operands.push_back(visit_rows(value, place));
    } else if (value.kind == Value::Kind::kArgument && value.is_tensor) {
      step.input = add_input({value.parameter, place}, value.span);
    } else {
      check_stands_alone(value);
      for (size_t i = 0; i < value.operands.size(); ++i)
        step.operands.push_back(visit(value.operands[i], place_of_operand(body_, value, i, place)));
    }
    if (fusion_.steps.size() == kMaxBodyValues) {
      throw DescriptionError(value.span, cat("with its views applied, this body has over ", kMaxBodyValues, " values"),
                             "split the op");
    }
    fusion_.steps.push_back(std::move(step));
    return steps_[{id, place}] = fusion_.steps.size() - 1;
  }

  static void check_stands_alone(const Value& value) {
    if (value.kind == Value::Kind::kPad) refuse_stray_pad(value);
    if (value.kind == Value::Kind::kGather) {
      throw DescriptionError(value.span,
                             "a gather can be fused only as the first operand of a product or a convolution",
                             "gather it before the call");
    }
    if (value.kind == Value::Kind::kGroupIndex)
      throw DescriptionError(value.span, "group_index can only index a tensor", "as in scale[group_index(offs)]");
  }

  size_t visit_rows(const Value& reduction, Place place) {
    const int along_rows = result_.named_rank() - 1;
    if (std::ranges::count(place.axes, along_rows) > 0) {
      throw DescriptionError(reduction.span, "this reduction is used along the rows of another",
                             "reduce with keepdim=True, or split it into two ops");
    }
    place.axes.back() = along_rows;
    reduced_.emplace_back(&reduction, place.axes);
    return visit(reduction.operands[0], place_of_operand(body_, reduction, 0, place));
  }

  // Otherwise the work would grow with the product of two sizes. A derived op's is no more than its forward op's.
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
    if (is_derived_) return;
    if (std::ranges::any_of(domain_.result_axes, spans_rows) || std::ranges::any_of(reduced_, numbers_rows)) return;
    throw DescriptionError(reduced_[0].first->span,
                           cat("this would be computed again for each element of ", body_.results[0].shape().text()),
                           "return it, and use it in a second op");
  }

  size_t add_product(const Value& product, const Place& place) {
    if (!contraction_) {
      contraction_ = place_product(body_, product, place);
      return 0;
    }
    pair_products(*contraction_, place_product(body_, product, place));
    if (body_.convolution) refuse_second_convolution(product.span);
    return 1;
  }

  void check_follows_groups(const Value& by_group, int axis) const {
    const Value& index = body_.values[by_group.operands[1]];
    if (!contraction_ || contraction_->product->ragged != Ragged::kRows ||
        contraction_->offsets.value().parameter != body_.values[index.operands[0]].parameter) {
      throw DescriptionError(index.span, "group_index needs a grouped_mm whose rows the same offsets cut");
    }
    if (axis == contraction_->row_axis) return;
    throw DescriptionError(by_group.span, "this must run along the grouped rows",
                           "[:, None] turns a vector into a column");
  }

  void finish_contraction(const Contraction& contraction, const Place& whole) {
    for (const Access& operand : contraction.operands) fusion_.operands.push_back(to_read(operand));
    if (contraction.gather) fusion_.gather = to_read(*contraction.gather);
    if (contraction.offsets) fusion_.offsets = to_read(*contraction.offsets);
    fusion_.ragged = contraction.product->ragged;
    if (!body_.convolution && !contraction.offsets) return;

    const auto is_computed = [&](int axis) { return axis < 0 || std::ranges::count(contraction.axes, axis) > 0; };
    if (result_.has_leading || !std::ranges::all_of(whole.axes, is_computed)) {
      throw DescriptionError(contraction.product->span, cat("this cannot be broadcast to ", result_.text()),
                             "broadcast it in a second op");
    }
    if (body_.convolution) finish_convolution(*body_.convolution, contraction, whole);
  }

  void finish_convolution(const Convolution& convolution, const Contraction& contraction, const Place& whole) {
    AxisMap axes;
    for (const int axis : convolution.result_axes) axes.push_back(contraction.axes[axis]);
    fusion_.convolution_axes = to_read({0, Place(axes)}).axes;
    fusion_.follows_operand_layout = !body_.written && !body_.asks_for_contiguous && !convolution.is_product &&
                                     axes.size() >= 4 && axes == whole.axes;
    if (!body_.scatter) return;

    const Value& target = body_.values[*body_.scatter];
    if (contraction.column_axis != whole.axes.back()) {
      throw DescriptionError(target.span, "a scattered table's rows must be the result's channels",
                             "use .movedim(1, -1)");
    }
    fusion_.scatter = to_read(access_through(body_, target, 1, whole));
    fusion_.results[0].axes = to_read(access_through(body_, target, 0, whole)).axes;
  }

  char letter_of(int axis) const {
    if (axis >= 0) return letters_[axis];
    if (axis <= operand_axis(0)) return static_cast<char>('A' + operand_axis(axis));
    return axis == kSummedAxis ? 'k' : axis == kGroupAxis ? '#' : axis == kIndexedAxis ? '@' : '1';
  }

  size_t add_input(const Access& access, Span span) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i] == access) return i;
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
    letters_ = kLetters.substr(0, result_.named_rank());
    if (contraction_) {
      for (const auto& [axis, letter] : {std::pair(contraction_->row_axis, 'm'),
                                         {contraction_->column_axis, 'n'},
                                         {contraction_->group_axis, '#'}}) {
        if (axis >= 0) letters_[axis] = letter;
      }
    }
    if (body_.row_length) letters_.back() = 'k';
    for (size_t i = 0; i < fusion_.results.size(); ++i) {
      FusedResult& result = fusion_.results[i];
      for (const int axis : domain_.result_axes[i]) result.axes += letter_of(axis);
      result.by_column = !body_.row_length || result.axes.find('k') != std::string::npos;
    }
  }

  Read to_read(const Access& access) const {
    Read read = {.parameter = access.parameter, .parts = access.place.parts};
    const AxisMap& axes = access.place.axes;
    for (const int axis : axes) read.axes += letter_of(axis);
    if (body_.row_length) {
      read.by_column = read.axes.find('k') != std::string::npos;
      read.by_row = parameters_[access.parameter].shape.has_leading ||
                    read.axes.find_first_not_of("k1") != std::string::npos ||
                    (letters_.size() == 1 && !result_.has_leading);
    }
    if (body_.runs_by_rows()) return read;
    if (!contraction_) {
      read.by_column = result_.sizes.empty() ? parameters_[access.parameter].shape.has_leading
                                             : std::ranges::count(axes, result_.named_rank() - 1) > 0;
      return read;
    }

    // Any axis along which the second operand does not vary may serve as the product's rows.
    const Access& b = contraction_->operands[1];
    const int column_axis = contraction_->column_axis;
    const auto is_row = [&](int axis) {
      return axis >= 0 && axis != column_axis && axis != contraction_->group_axis &&
             std::ranges::count(b.place.axes, axis) == 0;
    };
    read.by_row = std::ranges::any_of(axes, is_row) ||
                  (parameters_[access.parameter].shape.has_leading && !parameters_[b.parameter].shape.has_leading);
    read.by_column = column_axis >= 0 && std::ranges::count(axes, column_axis) > 0;
    return read;
  }

  // As in PyTorch, the first operand of the result's own shape decides.
  void choose_layout_source(const Place& untouched) {
    for (const Access& input : inputs_) {
      const Parameter& parameter = parameters_[input.parameter];
      if (parameter.has_default || !parameter.shape.same_as(result_) || input.place != untouched) continue;
      if (result_.has_leading || result_.named_rank() >= 4) fusion_.layout_source = input.parameter;
      return;
    }
  }

  const std::vector<Parameter>& parameters_;
  const Body& body_;
  bool is_derived_;
  Domain domain_;
  const Shape& result_;
  std::string letters_;  // of its axes
  Fusion fusion_;
  std::map<std::pair<ValueId, Place>, size_t> steps_;
  std::optional<Contraction> contraction_;
  std::vector<Access> inputs_;
  std::vector<std::pair<const Value*, AxisMap>> reduced_;
  std::vector<std::pair<const Value*, int>> by_group_;  // with the axis that its rows run along
};

}  // namespace

Fusion fuse(const Definition& definition) { return Fuser(definition).run(); }

}  // namespace opforge::gen
