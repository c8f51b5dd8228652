// Lays every tensor of a matched call over the result's axes, so that nothing later needs to know about
// broadcasting, transposition or leading dimensions.
#pragma once

#include "match.h"
#include "problem.h"
#include "reads.h"

#include <array>

namespace opforge OPFORGE_HIDDEN {

// The tensors of a space, in order: the result, what the product reads, the epilogue's inputs, further results.
constexpr int kOutSlot = 0;
constexpr int kASlot = 1;
constexpr int kBSlot = 2;
constexpr int kSecondBSlot = 3;
constexpr int kIndexSlot = 4;
constexpr int kOffsetsSlot = 5;
constexpr int kFirstInputSlot = 6;
constexpr int kMaxSlots = kFirstInputSlot + kMaxFurtherTensors;

struct Axis {
  enum class Role { kBatch, kRow, kColumn };  // of a product: b does not vary along a row axis
  int64_t size = 1;
  Role role = Role::kRow;
  std::array<int64_t, kMaxSlots> strides = {};
};

struct Space {
  int slots = kFirstInputSlot;
  std::array<char*, kMaxSlots> data = {};
  std::array<int, kMaxSlots> element_bytes = {};
  SmallVector<Axis, 4> axes;  // none of size 1; the result's densest first
  Axis k;                     // summed, or along the rows
  std::optional<Axis> groups;
  int64_t table_rows = 0;  // of a gathered A
  int64_t table_stride = 0;

  bool empty() const {
    return std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.size == 0; });
  }
};

namespace detail {

// Joins axes that every tensor steps through as one.
inline void coalesce(Space& space) {
  auto& axes = space.axes;
  axes.erase(std::remove_if(axes.begin(), axes.end(), [](const Axis& axis) { return axis.size == 1; }), axes.end());
  for (size_t i = 0; i < axes.size(); ++i) {
    for (size_t j = i + 1; j < axes.size(); ++j) {
      if (axes[j].strides[kOutSlot] < axes[i].strides[kOutSlot]) std::swap(axes[i], axes[j]);
    }
  }
  for (size_t outer = axes.size(); outer-- > 1;) {
    Axis& inner = axes[outer - 1];
    bool joins = inner.role == axes[outer].role;
    for (int slot = 0; joins && slot < space.slots; ++slot) {
      joins = axes[outer].strides[slot] == inner.strides[slot] * inner.size;
    }
    if (!joins) continue;
    inner.size *= axes[outer].size;
    axes.erase(&axes[outer]);
  }
}

}  // namespace detail

// `outs` are the new results, or the argument that the op writes.
inline Space lay_out(const Match& match, const Argument* arguments, const TensorView* outs) {
  const Definition& definition = *match.definition;
  const ResultPattern& result = definition.results[0];
  const TensorView& out = outs[0];
  const int leading = result.shape.has_leading ? match.shapes.leading_rank() : 0;
  const int rank = leading + result.shape.named_rank();

  Space space;
  space.slots += static_cast<int>(definition.inputs.size());
  space.data[kOutSlot] = out.data;
  space.element_bytes[kOutSlot] = out.element_bytes;
  space.axes.extend(rank);
  // Last first, so that they seldom need sorting.
  const auto result_axis = [&](size_t number) -> Axis& { return space.axes[rank - 1 - number]; };
  for (int axis = 0; axis < rank; ++axis) {
    result_axis(axis).size = out.sizes[out.rank - rank + axis];
    result_axis(axis).strides[kOutSlot] = out.strides[out.rank - rank + axis];
  }
  if (definition.offsets) {
    const size_t along_groups = result.axes.find('#');
    space.groups.emplace();
    if (along_groups != std::string_view::npos) std::swap(*space.groups, result_axis(along_groups));
  }
  if (definition.row_length) {
    const size_t along_rows = result.axes.find('k');
    if (along_rows != std::string_view::npos) std::swap(space.k, result_axis(leading + along_rows));
    space.k.size = match.shapes.evaluate(*definition.row_length);
  }

  const auto place_tensor = [&](int slot, const TensorView& tensor, std::string_view letters) {
    const int own_leading = tensor.rank - static_cast<int>(letters.size());
    const int padding = larger(own_leading - leading, 0);
    space.data[slot] = tensor.data;
    space.element_bytes[slot] = tensor.element_bytes;
    for (int own = padding; own < tensor.rank; ++own) {
      const char letter = own < own_leading ? '.' : letters[own - own_leading];
      if (letter == '1') continue;
      if (letter == '@') {
        space.table_rows = tensor.sizes[own];
        space.table_stride = tensor.strides[own];
        continue;
      }
      Axis& axis = letter == '.'   ? result_axis(own - padding)
                   : letter == 'k' ? space.k
                   : letter == '#' ? space.groups.value()
                                   : result_axis(leading + result.axes.find(letter));
      axis.strides[slot] = tensor.strides[own];
      if (letter == 'k' || letter == '#') axis.size = tensor.sizes[own];
      if (slot == kBSlot) axis.role = letter == 'n' ? Axis::Role::kColumn : Axis::Role::kBatch;
    }
  };
  const auto place = [&](int slot, const Read& read) {
    if (!arguments[read.tensor].present) return;
    detail::check_has_memory(definition, arguments, read.tensor);
    place_tensor(slot, detail::ReadView(read, arguments), read.axes);
  };
  for (size_t i = 0; i < definition.operands.size(); ++i) place(kASlot + static_cast<int>(i), definition.operands[i]);
  if (definition.gather) place(kIndexSlot, *definition.gather);
  if (definition.offsets) place(kOffsetsSlot, *definition.offsets);
  for (int slot = kFirstInputSlot; slot < space.slots; ++slot) place(slot, definition.inputs[slot - kFirstInputSlot]);
  for (size_t i = 1; i < definition.results.size(); ++i)
    place_tensor(space.slots++, outs[i], definition.results[i].axes);

  if (space.groups && space.groups->size == 1) space.groups->strides = {};
  if (space.empty()) return space;
  detail::coalesce(space);
  if (!definition.written) return space;
  detail::check_write(definition, arguments, [&](size_t input) {
    const auto agrees = [&](const Axis& axis) {
      return axis.strides[kFirstInputSlot + input] == axis.strides[kOutSlot];
    };
    return std::all_of(space.axes.begin(), space.axes.end(), agrees) && (!space.groups || agrees(*space.groups)) &&
           (!definition.row_length || space.k.size <= 1 || agrees(space.k));
  });
  return space;
}

}  // namespace opforge
