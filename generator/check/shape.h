// PyTorch's shape rules, on shapes whose sizes are names.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "check/size.h"

namespace opforge::gen {

struct Shape {
  bool has_leading = false;    // it starts with ...
  int least_leading_rank = 0;  // [...] * [1] has a dimension even where ... has none
  std::vector<Size> sizes;     // of the named axes, which follow the leading ones

  int named_rank() const { return static_cast<int>(sizes.size()); }
  bool same_as(const Shape& other) const { return has_leading == other.has_leading && sizes == other.sizes; }
  std::string text() const;
};

// For each named axis of an operand: the named axis of the result that it becomes, or one of these.
using AxisMap = std::vector<int>;
constexpr int kUnitAxis = -1;
constexpr int kSummedAxis = -2;
constexpr int kIndexedAxis = -3;                            // the rows of a table
constexpr int kGroupAxis = -4;                              // counts the groups of a product with ragged rows
constexpr int operand_axis(int axis) { return -5 - axis; }  // a convolution's; its own inverse

// Each axis stays where it is.
AxisMap same_axes(int rank);

// A size that each call must find equal to an axis of the convolution's result.
struct MatchedSize {
  Size size;
  int axis = 0;

  bool operator==(const MatchedSize&) const = default;
};

struct ShapeRule {
  Shape result;
  std::vector<AxisMap> operand_axes;
  int row_axis = kUnitAxis;  // of a product
  int column_axis = kUnitAxis;
  int group_axis = kUnitAxis;
  std::vector<MatchedSize> matched;
};

// Whether the shapes are equal, given what it adds to `matched`.
bool agree(const Shape& inferred, const Shape& declared, std::vector<MatchedSize>& matched);

// Each of these reports a mistake at `span`.
int named_axis(const Shape& shape, int64_t axis, Span span);
Shape parse_shape(std::span<const syntax::Expr> items, Span span);
ShapeRule broadcast(std::span<const Shape> shapes, Span span);
ShapeRule multiply(const Shape& a, const Shape& b, Span span);
ShapeRule swap_axes(const Shape& shape, int64_t first, int64_t second, Span span);
ShapeRule move_axis(const Shape& shape, int64_t source, int64_t destination, Span span);
ShapeRule permute_axes(const Shape& shape, std::span<const int64_t> order, Span span);
ShapeRule index_with(const Shape& shape, std::span<const syntax::Expr> items, Span span);

}  // namespace opforge::gen
