// Lays every tensor of a matched call over the result's axes, so that nothing later needs to know about
// broadcasting, transposition or leading dimensions.
#pragma once

#include "match.h"
#include "overlap.h"
#include "problem.h"

#include <array>

namespace opforge OPFORGE_HIDDEN {

// The tensors of a space, in order: the result, the product's operands, the epilogue's inputs, further results.
constexpr int kOutSlot = 0;
constexpr int kASlot = 1;
constexpr int kBSlot = 2;
constexpr int kFirstInputSlot = 3;
constexpr int kMaxSlots = kFirstInputSlot + kMaxInputs + kMaxResults - 1;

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
  std::vector<Axis> axes;  // none of size 1; the result's densest first
  Axis k;                  // summed, or along the rows

  bool empty() const {
    return std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.size == 0; });
  }
};

namespace detail {

// Joins axes that every tensor steps through as one.
inline void coalesce(Space& space) {
  std::vector<Axis>& axes = space.axes;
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
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(outer));
  }
}

// The kernels would take a tensor whose storage was freed for one that was left out.
inline void check_has_memory(const Definition& definition, const Argument* arguments, size_t parameter) {
  if (arguments[parameter].tensor.data != nullptr || is_empty(arguments[parameter].tensor)) return;
  fail({definition.parameters[parameter].name, " has no memory: its storage was freed"});
}

// `moves_with_result` says whether an input of the epilogue has the result's strides.
template <typename MovesWithResult>
void check_write(const Definition& definition, const Argument* arguments, const std::vector<Read>& operands,
                 const MovesWithResult& moves_with_result) {
  check_has_memory(definition, arguments, *definition.written);
  const std::string_view name = definition.parameters[*definition.written].name;
  const TensorView& out = arguments[*definition.written].tensor;
  if (overlaps_itself(out)) {
    fail({name, " has elements that share memory, as an expanded tensor does, so it cannot be written"});
  }
  for (const Read& operand : operands) {
    if (!overlap(out, arguments[operand.tensor].tensor)) continue;
    fail({name, " shares memory with ", definition.parameters[operand.tensor].name,
          ", which the product still reads while ", name, " is written; pass a copy"});
  }
  for (size_t i = 0; i < definition.inputs.size(); ++i) {
    const size_t input = definition.inputs[i].tensor;
    const TensorView& view = arguments[input].tensor;
    const bool same_view = view.data == out.data && view.element_bytes == out.element_bytes && moves_with_result(i);
    if (same_view || !arguments[input].present || !overlap(out, view)) continue;
    fail({name, " shares memory with ", definition.parameters[input].name,
          " without being read at the very element that is written; pass a copy"});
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
  space.axes.resize(rank);
  for (int axis = 0; axis < rank; ++axis) {
    space.axes[axis].size = out.sizes[out.rank - rank + axis];
    space.axes[axis].strides[kOutSlot] = out.strides[out.rank - rank + axis];
  }
  if (definition.row_length) {
    const size_t along_rows = result.axes.find('k');
    if (along_rows != std::string_view::npos) std::swap(space.k, space.axes[leading + along_rows]);
    space.k.size = definition.row_length->evaluate(match.shapes.named()).value();
    if (space.k.size < 0)
      fail({"the size ", definition.row_length->text(), " cannot be negative, got ", std::to_string(space.k.size)});
  }

  const auto place_tensor = [&](int slot, const TensorView& tensor, std::string_view letters) {
    const int own_leading = tensor.rank - static_cast<int>(letters.size());
    const int padding = larger(own_leading - leading, 0);
    space.data[slot] = tensor.data;
    space.element_bytes[slot] = tensor.element_bytes;
    for (int own = padding; own < tensor.rank; ++own) {
      const char letter = own < own_leading ? '.' : letters[own - own_leading];
      if (letter == '1') continue;
      Axis& axis = letter == '.'   ? space.axes[own - padding]
                   : letter == 'k' ? space.k
                                   : space.axes[leading + result.axes.find(letter)];
      axis.strides[slot] = tensor.strides[own];
      if (letter == 'k') axis.size = tensor.sizes[own];
      if (slot == kBSlot) axis.role = letter == 'n' ? Axis::Role::kColumn : Axis::Role::kBatch;
    }
  };
  const auto place = [&](int slot, const Read& read) {
    if (!arguments[read.tensor].present) return;
    detail::check_has_memory(definition, arguments, read.tensor);
    place_tensor(slot, arguments[read.tensor].tensor, read.axes);
  };
  for (size_t i = 0; i < definition.operands.size(); ++i) place(kASlot + static_cast<int>(i), definition.operands[i]);
  for (int slot = kFirstInputSlot; slot < space.slots; ++slot) place(slot, definition.inputs[slot - kFirstInputSlot]);
  for (size_t i = 1; i < definition.results.size(); ++i)
    place_tensor(space.slots++, outs[i], definition.results[i].axes);

  if (space.empty()) return space;
  detail::coalesce(space);
  if (!definition.written) return space;
  detail::check_write(definition, arguments, definition.operands, [&](size_t input) {
    const auto agrees = [&](const Axis& axis) {
      return axis.strides[kFirstInputSlot + input] == axis.strides[kOutSlot];
    };
    return std::all_of(space.axes.begin(), space.axes.end(), agrees) &&
           (!definition.row_length || space.k.size <= 1 || agrees(space.k));
  });
  return space;
}

}  // namespace opforge
