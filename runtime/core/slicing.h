// Cuts a call's space into problems that a kernel can take: few axes, and indices that fit an int.
// Nearly every call is one problem.
#pragma once

#include "space.h"

#include <functional>

namespace opforge OPFORGE_HIDDEN {

constexpr int64_t kMaxExtent = int64_t{1} << 29;
constexpr int64_t kLeastTileSide = 32;  // of the tiles that a large product may take

namespace detail {

inline Space take_part(Space space, size_t axis, int64_t first, int64_t size) {
  space.axes[axis].size = size;
  for (int slot = 0; slot < space.slots; ++slot) {
    if (space.data[slot] != nullptr)
      space.data[slot] += first * space.axes[axis].strides[slot] * space.element_bytes[slot];
  }
  return space;
}

template <typename Visit>
void for_each_half(const Space& space, size_t axis, const Visit& visit) {
  // A round cut keeps the second half as well aligned as the first.
  const int64_t size = space.axes[axis].size;
  const int64_t cut = size > 2048 ? size / 2048 * 1024 : size / 2;
  for (const bool second : {false, true}) {
    Space half = take_part(space, axis, second ? cut : 0, second ? size - cut : cut);
    if (half.axes[axis].size == 1) half.axes.erase(&half.axes[axis]);
    visit(half);
  }
}

inline bool is_shorter(const Axis& a, const Axis& b) { return a.size < b.size; }

inline size_t longest_axis(const Space& space) {
  return std::max_element(space.axes.begin(), space.axes.end(), is_shorter) - space.axes.begin();
}

inline constexpr Axis kUnitAxis;

// The longest row axis is M; any other counts as a batch axis.
struct GemmAxes {
  const Axis* m = &kUnitAxis;
  const Axis* n = &kUnitAxis;
  const Axis* inner = &kUnitAxis;
  const Axis* outer = &kUnitAxis;
  const Axis* shortest_batch = nullptr;
  int batch_axes = 0;

  explicit GemmAxes(const Space& space) {
    for (const Axis& axis : space.axes) {
      if (axis.role == Axis::Role::kColumn) n = &axis;
      if (axis.role == Axis::Role::kRow && axis.size > m->size) m = &axis;
    }
    for (const Axis& axis : space.axes) {
      if (&axis == m || &axis == n) continue;
      (batch_axes++ == 0 ? inner : outer) = &axis;
      if (shortest_batch == nullptr || axis.size < shortest_batch->size) shortest_batch = &axis;
    }
    if (space.groups) inner = &*space.groups;  // a grouped product has no other batch axis
  }
};

// Only the device knows the offsets, so a grouped product cannot be cut.
inline void check_fits_whole(const Space& space, const GemmAxes& axes, int64_t max_extent) {
  const auto groups = static_cast<double>(axes.inner->size);
  const auto down = static_cast<double>(ceil_div(axes.m->size, kLeastTileSide));
  const bool has_ragged_rows = axes.inner->strides[kOutSlot] == 0;
  const double tiles =
      (has_ragged_rows ? down + groups : down * groups) * static_cast<double>(ceil_div(axes.n->size, kLeastTileSide));
  if (std::max({axes.m->size, axes.n->size, space.k.size}) <= max_extent && tiles <= static_cast<double>(max_extent))
    return;
  fail({"a grouped product is too large: M, N, K and its count of 32 x 32 tiles may each be 2**29 at most"});
}

}  // namespace detail

// Not a template, so that an op's dtype combinations share one copy.
inline void for_each_gemm(const Space& space, const std::function<void(const GemmProblem&)>& visit,
                          int64_t max_extent = kMaxExtent) {
  const auto recurse = [&](const Space& half) { for_each_gemm(half, visit, max_extent); };
  const detail::GemmAxes axes(space);
  if (axes.batch_axes > 2) return detail::for_each_half(space, axes.shortest_batch - space.axes.data(), recurse);

  const int64_t most_tiles = ceil_div(axes.m->size, kLeastTileSide) * ceil_div(axes.n->size, kLeastTileSide) *
                             axes.inner->size * axes.outer->size;
  if (space.groups) {
    detail::check_fits_whole(space, axes, max_extent);
  } else if (larger(most_tiles, larger(axes.m->size, axes.n->size)) > max_extent) {
    return detail::for_each_half(space, detail::longest_axis(space), recurse);
  }
  if (space.k.size > int64_t{1} << 34)
    fail({"the summed size is ", std::to_string(space.k.size), "; the limit is 2**34"});

  const auto matrix = [&](int slot, const Axis& rows, const Axis& columns) {
    return Matrix{space.data[slot], rows.strides[slot], columns.strides[slot], axes.outer->strides[slot],
                  axes.inner->strides[slot]};
  };
  GemmProblem problem;
  problem.shape = {static_cast<int>(axes.m->size), static_cast<int>(axes.n->size), space.k.size,
                   static_cast<int>(axes.outer->size), static_cast<int>(axes.inner->size)};
  problem.a = matrix(kASlot, *axes.m, space.k);
  problem.b = matrix(kBSlot, *axes.n, space.k);
  problem.out = matrix(kOutSlot, *axes.m, *axes.n);
  for (int slot = kFirstInputSlot; slot < space.slots; ++slot) {
    problem.further[slot - kFirstInputSlot] = matrix(slot, *axes.m, *axes.n);
  }
  problem.second_b = matrix(kSecondBSlot, *axes.n, space.k);
  if (space.element_bytes[kIndexSlot] != 0) {
    problem.a.row_stride = space.table_stride;
    problem.gathered = {problem.a, space.table_rows, matrix(kIndexSlot, *axes.m, detail::kUnitAxis),
                        space.element_bytes[kIndexSlot] == 8};
  }
  problem.offsets = {space.data[kOffsetsSlot], space.element_bytes[kOffsetsSlot] == 8,
                     axes.inner->strides[kOffsetsSlot]};
  visit(problem);
}

template <typename Visit>
void for_each_elementwise(const Space& space, const Visit& visit, int64_t max_extent = kMaxExtent) {
  const auto recurse = [&](const Space& half) { for_each_elementwise(half, visit, max_extent); };
  if (space.axes.size() > kMaxElementwiseRank) {
    const auto shortest = std::min_element(space.axes.begin() + 1, space.axes.end(), detail::is_shorter);
    return detail::for_each_half(space, shortest - space.axes.begin(), recurse);
  }
  int64_t elements = 1;
  for (const Axis& axis : space.axes) elements *= axis.size;
  if (elements > max_extent) return detail::for_each_half(space, detail::longest_axis(space), recurse);

  const auto strided = [&](int slot) {
    Strided tensor = {space.data[slot]};
    for (size_t axis = 0; axis < space.axes.size(); ++axis) tensor.strides[axis] = space.axes[axis].strides[slot];
    return tensor;
  };
  ElementwiseProblem problem;
  problem.rank = larger(static_cast<int>(space.axes.size()), 1);
  for (size_t axis = 0; axis < space.axes.size(); ++axis) problem.sizes[axis] = static_cast<int>(space.axes[axis].size);
  problem.out = strided(kOutSlot);
  for (int slot = kFirstInputSlot; slot < space.slots; ++slot) problem.inputs[slot - kFirstInputSlot] = strided(slot);
  visit(problem);
}

template <typename Visit>
void for_each_rows(const Space& space, int inputs, const Visit& visit, int64_t max_extent = kMaxExtent) {
  const auto recurse = [&](const Space& half) { for_each_rows(half, inputs, visit, max_extent); };
  if (space.axes.size() > 4) {
    const auto shortest = std::min_element(space.axes.begin(), space.axes.end(), detail::is_shorter);
    return detail::for_each_half(space, shortest - space.axes.begin(), recurse);
  }
  int64_t rows = 1;
  for (const Axis& axis : space.axes) rows *= axis.size;
  if (rows > max_extent) return detail::for_each_half(space, detail::longest_axis(space), recurse);

  const auto laid = [&](int slot) {
    Laid tensor = {space.data[slot], {}, space.k.strides[slot]};
    for (size_t axis = 0; axis < space.axes.size(); ++axis) tensor.strides[3 - axis] = space.axes[axis].strides[slot];
    return tensor;
  };
  RowProblem problem;
  problem.length = space.k.size;
  for (size_t axis = 0; axis < space.axes.size(); ++axis)
    problem.sizes[3 - axis] = static_cast<int>(space.axes[axis].size);
  problem.results[0] = laid(kOutSlot);
  for (int i = 0; i < space.slots - kFirstInputSlot; ++i)
    (i < inputs ? problem.inputs[i] : problem.results[i - inputs + 1]) = laid(kFirstInputSlot + i);
  visit(problem);
}

// Several results without a reduction have no rows of their own, so the densest axis is cut into some.
template <typename Visit>
void for_each_made_up_rows(const Space& space, int inputs, const Visit& visit) {
  constexpr int64_t kLength = 2048;
  if (space.axes.empty()) return for_each_rows(space, inputs, visit);
  const int64_t size = space.axes[0].size;
  const int64_t whole = size / kLength * kLength;
  for (const auto& [first, length, count] :
       {std::array<int64_t, 3>{0, kLength, size / kLength}, {whole, size - whole, 1}}) {
    if (length * count == 0) continue;
    Space part = detail::take_part(space, 0, first, length);
    part.k = part.axes[0];
    part.axes[0].size = count;
    for (int64_t& stride : part.axes[0].strides) stride *= kLength;
    if (count == 1) part.axes.erase(part.axes.begin());
    for_each_rows(part, inputs, visit);
  }
}

}  // namespace opforge
