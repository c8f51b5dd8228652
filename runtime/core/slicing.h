// Cuts a call's space into problems that a kernel can take: few axes, and indices that fit an int.
// Nearly every call is one problem.
#pragma once

#include "space.h"

namespace opforge OPFORGE_HIDDEN {

constexpr int64_t kMaxExtent = int64_t{1} << 29;

namespace detail {

template <typename Visit>
void for_each_half(const Space& space, size_t axis, const Visit& visit) {
  // A round cut keeps the second half as well aligned as the first.
  const int64_t size = space.axes[axis].size;
  const int64_t cut = size > 2048 ? size / 2048 * 1024 : size / 2;
  for (const bool second : {false, true}) {
    Space half = space;
    half.axes[axis].size = second ? size - cut : cut;
    for (int slot = 0; second && slot < space.slots; ++slot) {
      if (half.data[slot] != nullptr)
        half.data[slot] += cut * space.axes[axis].strides[slot] * space.element_bytes[slot];
    }
    if (half.axes[axis].size == 1) half.axes.erase(half.axes.begin() + static_cast<std::ptrdiff_t>(axis));
    visit(half);
  }
}

inline bool is_shorter(const Axis& a, const Axis& b) { return a.size < b.size; }

inline size_t longest_axis(const Space& space) {
  return std::max_element(space.axes.begin(), space.axes.end(), is_shorter) - space.axes.begin();
}

// The longest row axis is M; any other counts as a batch axis.
struct GemmAxes {
  const Axis* m;
  const Axis* n;
  const Axis* inner;
  const Axis* outer;
  const Axis* shortest_batch = nullptr;
  int batch_axes = 0;

  GemmAxes(const Space& space, const Axis& unit) : m(&unit), n(&unit), inner(&unit), outer(&unit) {
    for (const Axis& axis : space.axes) {
      if (axis.role == Axis::Role::kColumn) n = &axis;
      if (axis.role == Axis::Role::kRow && axis.size > m->size) m = &axis;
    }
    for (const Axis& axis : space.axes) {
      if (&axis == m || &axis == n) continue;
      (batch_axes++ == 0 ? inner : outer) = &axis;
      if (shortest_batch == nullptr || axis.size < shortest_batch->size) shortest_batch = &axis;
    }
  }
};

}  // namespace detail

template <typename Visit>
void for_each_gemm(const Space& space, const Visit& visit, int64_t max_extent = kMaxExtent) {
  const auto recurse = [&](const Space& half) { for_each_gemm(half, visit, max_extent); };
  const Axis unit;
  const detail::GemmAxes axes(space, unit);
  if (axes.batch_axes > 2) return detail::for_each_half(space, axes.shortest_batch - space.axes.data(), recurse);

  const int64_t most_tiles =
      ceil_div<int64_t>(axes.m->size, 32) * ceil_div<int64_t>(axes.n->size, 128) * axes.inner->size * axes.outer->size;
  if (larger(most_tiles, larger(axes.m->size, axes.n->size)) > max_extent) {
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
    problem.inputs[slot - kFirstInputSlot] = matrix(slot, *axes.m, *axes.n);
  }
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

}  // namespace opforge
