#include "check/shape.h"

#include <algorithm>
#include <numeric>

#include "support/limits.h"

namespace opforge::gen {
namespace {

using syntax::Expr;

void check_rank(const Shape& shape, Span span) {
  if (shape.sizes.size() <= kMaxRank) return;
  throw DescriptionError(span, cat("a shape may name at most ", kMaxRank, " dimensions"),
                         "use ... for the leading ones");
}

bool sizes_agree(const Size& a, const Size& b, std::vector<MatchedSize>& matched) {
  if (a == b) return true;
  const std::optional<int> axis = a.derived_axis() ? a.derived_axis() : b.derived_axis();
  if (axis) matched.push_back({a.derived_axis() ? b : a, *axis});
  return axis.has_value();
}

// `order` has the old axis for each new one.
ShapeRule reorder(const Shape& shape, const AxisMap& order) {
  ShapeRule rule = {.result = shape, .operand_axes = {order}};
  for (int axis = 0; axis < shape.named_rank(); ++axis) {
    rule.result.sizes[axis] = shape.sizes[order[axis]];
    rule.operand_axes[0][order[axis]] = axis;
  }
  return rule;
}

Shape broadcast_pair(const Shape& a, const Shape& b, std::vector<MatchedSize>& matched, Span span) {
  const auto refuse = [&](const std::string& reason, std::string hint) {
    return DescriptionError(span, cat(a.text(), " and ", b.text(), " do not broadcast: ", reason), std::move(hint));
  };
  if (a.has_leading && b.has_leading && a.named_rank() != b.named_rank()) {
    throw refuse("their ... do not line up", "add a dimension to the shorter, as in x[..., None]");
  }

  const bool a_leads = a.has_leading != b.has_leading ? a.has_leading : a.named_rank() >= b.named_rank();
  Shape result = a_leads ? a : b;
  const Shape& other = a_leads ? b : a;
  const int shift = result.named_rank() - other.named_rank();
  result.least_leading_rank = std::max({result.least_leading_rank, other.least_leading_rank, -shift});
  for (int axis = 0; axis < other.named_rank(); ++axis) {
    const Size& size = other.sizes[axis];
    if (size.is_one()) continue;
    if (axis + shift < 0) {
      throw refuse(cat(size.text(), " meets ..., which may have any size"), "name that dimension in both");
    }
    Size& own = result.sizes[axis + shift];
    if (!own.is_one() && !sizes_agree(own, size, matched)) {
      throw refuse(cat((a_leads ? own : size).text(), " is not ", (a_leads ? size : own).text()),
                   "use one name for equal sizes; x[:, None] turns a vector into a column");
    }
    if (!own.derived_axis()) own = size;
  }
  return result;
}

AxisMap align_right(const Shape& operand, const Shape& result) {
  AxisMap axes;
  for (int axis = 0; axis < operand.named_rank(); ++axis) {
    axes.push_back(std::max(axis + result.named_rank() - operand.named_rank(), kUnitAxis));
  }
  return axes;
}

Shape without_last(Shape shape, int count) {
  shape.sizes.resize(shape.named_rank() - count);
  return shape;
}

}  // namespace

std::string Shape::text() const {
  Strings items;
  if (has_leading) items.emplace_back("...");
  for (const Size& size : sizes) items.push_back(size.derived_axis() ? "(derived)" : size.text());
  return cat('[', items.empty() ? "()" : join(items, ", "), ']');
}

AxisMap same_axes(int rank) {
  AxisMap axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

bool agree(const Shape& inferred, const Shape& declared, std::vector<MatchedSize>& matched) {
  const auto sizes = [&](const Size& a, const Size& b) { return sizes_agree(a, b, matched); };
  return inferred.has_leading == declared.has_leading && std::ranges::equal(inferred.sizes, declared.sizes, sizes);
}

int named_axis(const Shape& shape, int64_t axis, Span span) {
  if (axis >= -shape.named_rank() && axis < (shape.has_leading ? 0 : shape.named_rank())) {
    return static_cast<int>(axis < 0 ? axis + shape.named_rank() : axis);
  }
  throw DescriptionError(span, cat(shape.text(), " has no named dimension ", axis),
                         shape.has_leading ? "after ..., count from the end: -1 is the last" : "");
}

Shape parse_shape(std::span<const Expr> items, Span span) {
  Shape shape;
  if (items.size() == 1 && items[0].kind == Expr::Kind::kTuple) items = items[0].children;
  for (const Expr& item : items) {
    if (item.kind == Expr::Kind::kEllipsis && &item == items.data()) {
      shape.has_leading = true;
    } else {
      shape.sizes.push_back(Size::parse(item));
      check_rank(shape, span);
    }
  }
  return shape;
}

ShapeRule broadcast(std::span<const Shape> shapes, Span span) {
  ShapeRule rule = {.result = shapes[0]};
  for (const Shape& shape : shapes.subspan(1)) rule.result = broadcast_pair(rule.result, shape, rule.matched, span);
  for (const Shape& shape : shapes) rule.operand_axes.push_back(align_right(shape, rule.result));
  return rule;
}

ShapeRule multiply(const Shape& a, const Shape& b, Span span) {
  const auto refuse = [&](const std::string& reason, std::string hint = "") {
    return DescriptionError(span, cat("cannot multiply ", a.text(), " by ", b.text(), ": ", reason), std::move(hint));
  };
  if (a.sizes.empty() || b.sizes.empty()) throw refuse("the summed dimension needs a name", "as in [..., K]");
  const int a_rank = std::min(a.named_rank(), 2);
  const int b_rank = std::min(b.named_rank(), 2);
  const std::vector batches = {without_last(a, a_rank), without_last(b, b_rank)};
  const bool b_is_batched = b.has_leading || b.named_rank() > 2;
  if ((b.has_leading && b_rank == 1) || (a.has_leading && a_rank == 1 && b_is_batched)) {
    throw refuse("it is unclear which dimensions are batches", "name the last two, as in [..., M, K]");
  }
  const Size& b_summed = b.sizes[b.named_rank() - b_rank];
  if (a.sizes.back() != b_summed) {
    throw refuse(cat(a.sizes.back().text(), " is not ", b_summed.text()),
                 a.sizes.back() == b.sizes.back() ? "the second operand would fit if it were transposed" : "");
  }

  ShapeRule rule = broadcast(batches, span);
  if (a_rank == 2) {
    rule.row_axis = rule.result.named_rank();
    rule.operand_axes[0].push_back(rule.row_axis);
    rule.result.sizes.push_back(a.sizes[a.named_rank() - 2]);
  }
  rule.operand_axes[0].push_back(kSummedAxis);
  rule.operand_axes[1].push_back(kSummedAxis);
  if (b_rank == 2) {
    rule.column_axis = rule.result.named_rank();
    rule.operand_axes[1].push_back(rule.column_axis);
    rule.result.sizes.push_back(b.sizes.back());
  }
  return rule;
}

ShapeRule swap_axes(const Shape& shape, int64_t first, int64_t second, Span span) {
  AxisMap order = same_axes(shape.named_rank());
  std::swap(order[named_axis(shape, first, span)], order[named_axis(shape, second, span)]);
  return reorder(shape, order);
}

ShapeRule move_axis(const Shape& shape, int64_t source, int64_t destination, Span span) {
  const int moved = named_axis(shape, source, span);
  AxisMap order = same_axes(shape.named_rank());
  std::erase(order, moved);
  order.insert(order.begin() + named_axis(shape, destination, span), moved);
  return reorder(shape, order);
}

ShapeRule permute_axes(const Shape& shape, std::span<const int64_t> order, Span span) {
  AxisMap axes;
  for (const int64_t axis : order) axes.push_back(named_axis(shape, axis, span));
  if (shape.has_leading || !std::ranges::is_permutation(axes, same_axes(shape.named_rank()))) {
    throw DescriptionError(span, cat("permute must name each dimension of ", shape.text(), " once"));
  }
  return reorder(shape, axes);
}

ShapeRule index_with(const Shape& shape, std::span<const Expr> items, Span span) {
  const auto count = [&](Expr::Kind kind) { return std::ranges::count(items, kind, &Expr::kind); };
  for (const Expr& item : items) {
    if (item.kind == Expr::Kind::kWholeSlice || item.kind == Expr::Kind::kEllipsis || item.is_name("None")) continue;
    const bool may_pick_rows =
        &item == items.data() && (item.kind == Expr::Kind::kName || item.kind == Expr::Kind::kCall);
    throw DescriptionError(
        item.span, "an index is one tensor, or any of :, ... and None",
        may_pick_rows ? "index in two steps, as in table[rows][:, None]" : "index the tensor before the call");
  }
  if (count(Expr::Kind::kEllipsis) > 1) throw DescriptionError(span, "an index may have one ... only");
  if (shape.has_leading && items[0].kind != Expr::Kind::kEllipsis) {
    throw DescriptionError(span, cat("an index into ", shape.text(), " must start with ..."));
  }
  const int64_t unmentioned = shape.named_rank() - count(Expr::Kind::kWholeSlice);
  if (unmentioned < 0) throw DescriptionError(span, cat("too many : for ", shape.text()));

  ShapeRule rule = {.result = without_last(shape, shape.named_rank()), .operand_axes = {{}}};
  AxisMap& axes = rule.operand_axes[0];
  const auto keep = [&](int64_t how_many) {
    for (; how_many > 0; --how_many) {
      rule.result.sizes.push_back(shape.sizes[axes.size()]);
      axes.push_back(rule.result.named_rank() - 1);
    }
  };
  for (const Expr& item : items) {
    if (item.is_name("None")) {
      rule.result.sizes.push_back(Size::one());
    } else {
      keep(item.kind == Expr::Kind::kEllipsis ? unmentioned : 1);
    }
    check_rank(rule.result, span);
  }
  keep(shape.named_rank() - static_cast<int64_t>(axes.size()));
  check_rank(rule.result, span);
  return rule;
}

}  // namespace opforge::gen
