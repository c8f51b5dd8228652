// What the cost models are told of a product, and the terms that they share.
#pragma once

#include "dot_layout.h"
#include "kernel_choice.h"

#include <array>
#include <initializer_list>

namespace opforge OPFORGE_HIDDEN {

// All that the choice of a kernel depends on, besides the op and the GPU.
struct Workload {
  GemmShape shape;
  Family family = Family::kSimt;
  int64_t repacked_rows = 0;  // of all operands, for that family
  bool transposes_a = false;
  bool transposes_b = false;
  int a_alignment = kLineBytes;  // the most bytes, up to a cache line's, that divide its pitch
  int b_alignment = kLineBytes;
  dot::Spacing spacing = dot::Spacing::kStrided;
  InnerAxes inner_axes = {};
  GemmShape unpadded = shape;  // a tuning file's: how a convolution's terms are padded is no part of its format
  int result_pitch = shape.n;  // of the whole result, even where the shape is a body's or a tail's
  bool may_flip = false;
  bool has_wide_results = false;  // of four bytes or more; convolutions and lists do not say
  bool is_tail = false;           // whose blocks start one by one

  // Every field that a caller sets. Only the cost model changes `result_pitch` and `is_tail`.
  using Key = std::array<int64_t, 18>;
  Key key() const {
    return {shape.m,
            shape.n,
            shape.k,
            shape.outer_batches,
            shape.inner_batches,
            static_cast<int>(family),
            repacked_rows,
            transposes_a,
            transposes_b,
            a_alignment,
            b_alignment,
            static_cast<int>(spacing),
            inner_axes.of_a,
            inner_axes.of_b,
            unpadded.m,
            unpadded.k,
            may_flip,
            has_wide_results};
  }

  // For a step of Hopper's. A transposed B comes in square boxes, which are slower where they start within a line.
  double weigh_lines_of_b(const ProductKind& kind, int columns) const {
    const int in_line = kind.step_elements(Family::kSm90);
    return transposes_b && columns % in_line != 0 ? 1.5 * round_up(columns, in_line) : columns;
  }
};

namespace detail {

// Limits that are close to each other cost more than either alone.
inline double soft_maximum(std::initializer_list<double> limits) {
  double sum = 0;
  for (const double limit : limits) sum += limit * limit * limit * limit;
  return std::sqrt(std::sqrt(sum));
}

// A step of so many sums of Hopper's tile.
inline double estimate_multiplying(const ProductKind& kind, TileShape tile, double area) {
  const bool promotes_alone = kind.promotes && tile.rows == kGroupRows;
  return area / 32 + 56 + (promotes_alone ? 160 * ceil_div(tile.columns, kMostPromotedColumns) : 0);
}

}  // namespace detail
}  // namespace opforge
