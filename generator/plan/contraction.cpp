#include "plan/contraction.h"

#include <algorithm>

namespace opforge::gen {
namespace {

void check_is_placed_whole(const Value& product, const Place& place) {
  if (std::ranges::count(place.axes, kGroupAxis) > 0) {
    throw DescriptionError(product.span, "a product cannot be indexed by group_index",
                           "compute it in an op of its own");
  }
  if (product.ragged == Ragged::kNone || place.parts[0].is_whole()) return;
  throw DescriptionError(product.span, "this cannot be chunked along the dimension that its offsets count",
                         "chunk the result after the call");
}

void place_gather(const Body& body, const Value& gather, const Place& place, Contraction& contraction) {
  if (contraction.product->ragged == Ragged::kSum) {
    throw DescriptionError(gather.span, "a grouped product that cuts its sum cannot gather", "gather before the call");
  }
  if (place.axes.back() != (body.convolution ? operand_axis(1) : kSummedAxis)) {
    throw DescriptionError(
        gather.span, "a table's rows must be what is summed, the channels",
        body.convolution && !body.convolution->is_product ? "use .movedim(-1, 1)" : "gather before the call");
  }
  contraction.operands.push_back(access_through(body, gather, 0, place));
  contraction.gather = access_through(body, gather, 1, place);
}

}  // namespace

Contraction place_product(const Body& body, const Value& product, const Place& place) {
  check_is_placed_whole(product, place);
  const auto along = [&](int axis) { return axis >= 0 ? place.axes[axis] : kUnitAxis; };
  Contraction contraction = {.product = &product,
                             .row_axis = along(product.rule.row_axis),
                             .column_axis = along(product.rule.column_axis),
                             .group_axis = along(product.rule.group_axis),
                             .axes = place.axes};
  for (size_t side = 0; side < 2; ++side) {
    ValueId operand = product.operands[side];
    Place own = place_of_operand(body, product, side, place);
    skip_views(body, operand, own);
    contraction.has_leading[side] = body.values[operand].shape().has_leading;
    if (body.values[operand].kind == Value::Kind::kGather) {
      place_gather(body, body.values[operand], own, contraction);
    } else {
      contraction.operands.push_back({body.values[operand].parameter, own});
    }
  }
  if (product.ragged != Ragged::kNone) contraction.offsets = access_through(body, product, 2, place);
  return contraction;
}

void pair_products(Contraction& first, const Contraction& second) {
  const Span span = second.product->span;
  if (first.operands.size() > 2) refuse_third_product(span, "each chunk of a product counts as one");
  if (first.product == second.product && first.axes != second.axes) {
    throw DescriptionError(span, "this product is used in two orientations, which one kernel cannot do",
                           "return it, and combine the two in a second op");
  }
  const auto lie_alike = [&](size_t side) {
    return first.operands[side].place.axes == second.operands[side].place.axes &&
           first.has_leading[side] == second.has_leading[side];
  };
  const auto share = [&](size_t side) { return first.operands[side] == second.operands[side]; };
  if (first.offsets != second.offsets || first.gather != second.gather) {
    throw DescriptionError(span, "an op's two products must have the same offsets and the same index",
                           "split it into two ops");
  }
  const bool can_swap = !first.offsets && !first.gather;
  if (!share(0) && !(can_swap && share(1))) {
    throw DescriptionError(span,
                           cat("an op's two products must share ", can_swap ? "an operand" : "their first operand"),
                           "split it into two ops");
  }
  // Sizes that one product broadcasts and the other has would need two kernels.
  if (!lie_alike(0) || !lie_alike(1) || first.column_axis != second.column_axis || first.row_axis != second.row_axis) {
    throw DescriptionError(span, "an op's two products must have one shape, and lie the same way",
                           "declare both weights with the same dimensions in the same order, or split it into two ops");
  }
  if (share(0)) return first.operands.push_back(second.operands[1]);

  // The kernels share A, so these are computed as their transposes.
  first.operands = {first.operands[1], first.operands[0], second.operands[0]};
  std::swap(first.row_axis, first.column_axis);
}

}  // namespace opforge::gen
