#include "plan/domain.h"

#include <set>

#include "support/limits.h"

namespace opforge::gen {
namespace {

using Axes = std::set<int>;

Axes carry(const Axes& axes, const AxisMap& map) {
  Axes carried;
  for (const int axis : axes) {
    if (map[axis] >= 0) carried.insert(map[axis]);
  }
  return carried;
}

// For each value, the axes along which a reduction inside it gives different totals.
std::vector<Axes> find_row_numbering_axes(const Body& body) {
  std::vector<Axes> found;
  for (const Value& value : body.values) {
    Axes axes;
    for (size_t i = 0; i < value.rule.operand_axes.size(); ++i)
      axes.merge(carry(found[value.operands[i]], value.rule.operand_axes[i]));
    for (int axis = 0; value.kind == Value::Kind::kReduction && axis < value.shape().named_rank(); ++axis) {
      if (!value.shape().sizes[axis].is_one()) axes.insert(axis);
    }
    found.push_back(std::move(axes));
  }
  return found;
}

// The last axis that can run along the rows, or kUnitAxis.
int find_row_axis(const Shape& shape, const Size& length, const Axes& numbering) {
  int axis = shape.named_rank() - 1;
  while (axis >= 0 && (shape.sizes[axis] != length || numbering.contains(axis))) --axis;
  return axis >= 0 && !length.is_one() ? axis : kUnitAxis;
}

// The result's other axes, and where each of its axes lies once the row's is put after them.
std::pair<Shape, AxisMap> set_row_apart(const Shape& shape, int row_axis) {
  Shape rows = {.has_leading = shape.has_leading};
  AxisMap axes;
  for (int axis = 0; axis < shape.named_rank(); ++axis) {
    const bool numbers_rows = axis != row_axis && !shape.sizes[axis].is_one();
    axes.push_back(numbers_rows ? rows.named_rank() : kUnitAxis);
    if (numbers_rows) rows.sizes.push_back(shape.sizes[axis]);
  }
  if (row_axis >= 0) axes[row_axis] = rows.named_rank();
  return {rows, axes};
}

Domain find_rows(const Body& body, const Size& length) {
  const std::vector<Axes> numbering = find_row_numbering_axes(body);
  Domain domain;
  for (const Result& result : body.results) {
    const Shape& shape = result.shape();
    const bool is_first = domain.result_axes.empty();
    const bool is_per_row = !is_first && set_row_apart(shape, kUnitAxis).first.same_as(domain.shape);
    const auto [rows, axes] = set_row_apart(
        shape, is_per_row
                   ? kUnitAxis
                   : find_row_axis(shape, length, carry(numbering[result.value], result.placement.operand_axes[0])));
    if (rows.sizes.size() >= kMaxRank)
      throw DescriptionError(result.span, cat("with its rows, this has over ", kMaxRank, " dimensions"));
    if (is_first) domain.shape = rows;
    domain.result_axes.push_back(axes);
    if (rows.same_as(domain.shape)) continue;
    throw DescriptionError(result.span,
                           cat("this is ", shape.text(), ", whose rows are not those of the first result, ",
                               body.results[0].shape().text()),
                           "write an op for each");
  }
  domain.shape.sizes.push_back(length);
  return domain;
}

}  // namespace

Domain find_domain(const Body& body) {
  if (body.row_length) return find_rows(body, *body.row_length);
  const Shape& shape = body.results[0].shape();
  for (const Result& result : body.results) {
    if (result.shape().same_as(shape) && result.shape().least_leading_rank == shape.least_leading_rank) continue;
    throw DescriptionError(result.span,
                           cat("this is ", result.shape().text(), ", but the first result is ", shape.text()),
                           "without a reduction, results have one shape; write an op for each");
  }
  return {shape, std::vector(body.results.size(), same_axes(shape.named_rank()))};
}

}  // namespace opforge::gen
