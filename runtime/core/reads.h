// The memory that a call reads, and the checks that keep a write away from it.
#pragma once

#include "definition.h"
#include "overlap.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// As much of an argument as a Read covers.
class ReadView : public TensorView {
 public:
  ReadView(const Read& read, const Argument* arguments) : TensorView(arguments[read.tensor].tensor) {
    if (read.parts.empty()) return;
    own_sizes_.assign(sizes, sizes + rank);
    sizes = own_sizes_.data();
    for (const Part& part : read.parts) {
      const size_t axis = rank - read.axes.size() + part.axis;
      own_sizes_[axis] /= part.count;
      if (data != nullptr) data += part.number * own_sizes_[axis] * strides[axis] * element_bytes;
    }
  }
  ReadView(const ReadView&) = delete;
  ReadView& operator=(const ReadView&) = delete;

 private:
  std::vector<int64_t> own_sizes_;
};

// The kernels would take a tensor whose storage was freed for one that was left out.
inline void check_has_memory(const Definition& definition, const Argument* arguments, size_t parameter) {
  if (arguments[parameter].tensor.data != nullptr || is_empty(arguments[parameter].tensor)) return;
  fail({definition.parameters[parameter].name, " has no memory: its storage was freed"});
}

// `moves_with_result` says whether an input of the epilogue has the result's strides.
template <typename MovesWithResult>
void check_write(const Definition& definition, const Argument* arguments, const MovesWithResult& moves_with_result) {
  check_has_memory(definition, arguments, *definition.written);
  const std::string_view name = definition.parameters[*definition.written].name;
  const TensorView& out = arguments[*definition.written].tensor;
  if (overlaps_itself(out)) {
    fail({name, " has elements that share memory, as an expanded tensor does, so it cannot be written"});
  }
  const auto check_operand = [&](const Read& operand) {
    if (!overlap(out, ReadView(operand, arguments))) return;
    fail({name, " shares memory with ", definition.parameters[operand.tensor].name,
          ", which the product still reads while ", name, " is written; pass a copy"});
  };
  for (const Read& operand : definition.operands) check_operand(operand);
  for (const std::optional<Read>* index : {&definition.gather, &definition.scatter, &definition.offsets}) {
    if (*index) check_operand(**index);
  }
  for (size_t i = 0; i < definition.inputs.size(); ++i) {
    const Read& input = definition.inputs[i];
    if (!arguments[input.tensor].present) continue;
    const ReadView view(input, arguments);
    const bool same_view = view.data == out.data && view.element_bytes == out.element_bytes && moves_with_result(i);
    if (same_view || !overlap(out, view)) continue;
    fail({name, " shares memory with ", definition.parameters[input.tensor].name,
          " without being read at the very element that is written; pass a copy"});
  }
}

}  // namespace detail
}  // namespace opforge
