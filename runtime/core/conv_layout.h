// Turns a matched call of a convolution into dense problems: one, or for a strided input gradient one for each phase.
#pragma once

#include "conv_problem.h"
#include "space.h"

#include <numeric>

namespace opforge OPFORGE_HIDDEN {

// A tensor's strides along a convolution's five axes: two, then depth, height and width.
struct ConvView {
  char* data = nullptr;
  int element_bytes = 0;
  std::array<int64_t, 5> strides = {};
  RowIndex index;  // where there is one, all strides but the channels' are the index tensor's

  void advance(int axis, int64_t steps) {
    if (data != nullptr) data += steps * strides[axis] * element_bytes;
  }
};

struct ConvCall {
  Geometry geometry;
  ConvView a;
  ConvView b;
  SmallVector<ConvView, 4> results;  // the result, the epilogue's inputs, further results
};

namespace detail {

constexpr std::string_view kOperandLetters = "ABCDE";
constexpr char kIndexedLetter = '@';

// `letters` has one for each of the convolution's own axes. An axis of size 1 gets stride 0, so that none is unaligned.
inline void take_strides(ConvView& view, const TensorView& tensor, std::string_view axes, std::string_view letters) {
  for (int own = 0; own < tensor.rank; ++own) {
    const size_t axis = axes[own] == '1' ? std::string_view::npos : letters.find(axes[own]);
    if (axis == std::string_view::npos || tensor.sizes[own] == 1) continue;
    view.strides[axis < 2 ? axis : axis + 5 - letters.size()] = tensor.strides[own];
  }
}

inline ConvView conv_view(const TensorView& tensor, std::string_view axes, std::string_view letters,
                          const std::optional<Read>& index, const Argument* arguments) {
  ConvView view = {tensor.data, tensor.element_bytes};
  take_strides(view, tensor, axes, letters);
  if (!index) return view;
  const TensorView& indices = arguments[index->tensor].tensor;
  const size_t row_axis = axes.find(kIndexedLetter);
  take_strides(view, indices, index->axes, letters);
  view.index = {indices.data, indices.element_bytes == 8, tensor.sizes[row_axis], tensor.strides[row_axis]};
  return view;
}

inline void check_conv_write(const Definition& definition, const Argument* arguments, const ConvCall& call) {
  check_write(definition, arguments, [&](size_t input) {
    return !definition.scatter && call.results[input + 1].strides == call.results[0].strides;
  });
}

// Along the positions, with a group's channels as the columns.
inline Laid along_positions(const ConvView& view, int64_t group_channels, int64_t groups) {
  const auto& s = view.strides;
  return {view.data, {s[0], s[2], s[3], s[4]}, s[1], groups > 1 ? s[1] * group_channels : 0};
}

// Along the terms of a filter-shaped tensor, whose axis `summed` holds the terms' channels.
inline Laid along_terms(const ConvView& view, int summed, int64_t group_filters, int64_t groups) {
  const auto& s = view.strides;
  return {view.data, {s[2], s[3], s[4], s[summed]}, s[1 - summed], groups > 1 ? s[0] * group_filters : 0};
}

// The pixels phase, phase + stride, ... of an input gradient are reached by the same taps, and so are a plain
// convolution of the output gradient with those taps in reverse.
inline void select_phase(ConvCall& call, ConvProblem& problem, int axis, int64_t phase) {
  const Geometry::Axis& own = call.geometry.axes[axis];
  const int64_t common = std::gcd(own.stride, own.dilation);
  const int64_t tap_step = own.stride / common;
  const auto distance = [&](int64_t tap) { return phase + own.padding_before - tap * own.dilation; };
  int64_t last = own.filter - 1;
  while (last >= 0 && distance(last) % own.stride != 0) --last;

  problem.positions[axis + 1] = static_cast<int>(ceil_div(own.image - phase, own.stride));
  problem.terms[axis] = last < 0 ? 0 : static_cast<int>(last / tap_step + 1);
  problem.slides[axis] = {static_cast<int>(own.output), 1, static_cast<int>(own.dilation / common),
                          last < 0 ? 0 : static_cast<int>(-distance(last) / own.stride)};
  call.b.advance(axis + 2, larger<int64_t>(last, 0));
  call.b.strides[axis + 2] *= -tap_step;
  for (ConvView& view : call.results) {
    view.advance(axis + 2, phase);
    view.strides[axis + 2] *= own.stride;
  }
}

inline void finish_problem(const ConvCall& call, ConvProblem& problem) {
  const Geometry& geometry = call.geometry;
  const int64_t groups = geometry.groups;
  const int64_t group_channels = geometry.channels / groups;
  const int64_t group_filters = geometry.filters / groups;
  const bool gives_filter = geometry.kind == ConvKind::kWeightGradient;
  const bool gives_image = geometry.gives_image();

  problem.groups = static_cast<int>(groups);
  problem.positions[0] = static_cast<int>(geometry.batch);
  problem.terms[3] = static_cast<int>(gives_image ? group_filters : group_channels);
  problem.columns = static_cast<int>(gives_image ? group_channels : group_filters);
  check_filter_size(problem.terms);
  problem.image = along_positions(call.a, problem.terms[3], groups);
  problem.gather = call.a.index;
  problem.scatter = call.results[0].index;
  problem.b = gives_filter ? along_positions(call.b, group_filters, groups)
                           : along_terms(call.b, gives_image ? 0 : 1, group_filters, groups);
  for (size_t i = 0; i < call.results.size(); ++i) {
    (i == 0 ? problem.out : problem.further[i - 1]) = gives_filter
                                                          ? along_terms(call.results[i], 1, group_filters, groups)
                                                          : along_positions(call.results[i], problem.columns, groups);
  }
}

// Where filters lie side by side along the width, each tap there is a phase. If channels are innermost everywhere, the
// taps' channels can pass for the columns of a single phase.
inline bool can_join_phases(const ConvCall& call) {
  const Geometry& geometry = call.geometry;
  const Geometry::Axis& width = geometry.axes[kSpatialAxes - 1];
  const auto has_dense_pixels = [&](const ConvView& view) {
    return view.data == nullptr || view.strides[4] == geometry.channels * view.strides[1];
  };
  return width.filter == width.stride && width.dilation == 1 && width.padding_before == 0 &&
         width.image == width.output * width.stride && geometry.groups == 1 &&
         geometry.channels <= kMaxSpatialSize / width.stride && has_dense_pixels(call.b) &&
         std::all_of(call.results.begin(), call.results.end(), has_dense_pixels);
}

template <typename Visit>
void for_each_phase(const ConvCall& call, const ConvProblem& problem, int axis, const Visit& visit) {
  if (axis == kSpatialAxes) {
    ConvProblem whole = problem;
    finish_problem(call, whole);
    return visit(whole);
  }
  const Geometry::Axis& own = call.geometry.axes[axis];
  const bool joins = axis == kSpatialAxes - 1 && can_join_phases(call);
  for (int64_t phase = 0; phase < (joins ? 1 : smaller(own.stride, own.image)); ++phase) {
    ConvCall part = call;
    if (joins) part.geometry.channels *= own.stride;
    ConvProblem narrowed = problem;
    narrowed.is_later_phase |= phase > 0;
    select_phase(part, narrowed, axis, phase);
    for_each_phase(part, narrowed, axis + 1, visit);
  }
}

}  // namespace detail

// PyTorch's own test of whether a convolution's operand asks for a channels-last result.
inline bool suggests_channels_last(const TensorView& tensor, std::string_view axes) {
  if (axes.find(detail::kIndexedLetter) != std::string_view::npos) return true;
  int64_t least = 0;
  int64_t channel_stride = 0;
  for (const char letter : std::string_view("BEDCA")) {
    const size_t own = axes.find(letter);
    if (own == std::string_view::npos) continue;
    const int64_t stride = tensor.strides[own];
    if (letter == 'B') channel_stride = stride;
    if (channel_stride == 0 || tensor.sizes[own] == 0 || stride < least || (letter == 'A' && least == channel_stride)) {
      return false;
    }
    least = stride * tensor.sizes[own];
  }
  return true;
}

// `outs` are the new results, or the argument that the op writes.
inline ConvCall lay_out_convolution(const Match& match, const Argument* arguments, const TensorView* outs) {
  const Definition& definition = *match.definition;
  const std::string_view result_letters = definition.convolution.value().result_axes;
  const std::string_view operand_letters = detail::kOperandLetters.substr(0, result_letters.size());
  const auto view_of = [&](const Read& read, std::string_view letters, const std::optional<Read>& index) {
    if (!arguments[read.tensor].present) return ConvView();
    detail::check_has_memory(definition, arguments, read.tensor);
    return detail::conv_view(arguments[read.tensor].tensor, read.axes, letters, index, arguments);
  };

  ConvCall call = {match.geometry.value(), view_of(definition.operands[0], operand_letters, definition.gather),
                   view_of(definition.operands[1], operand_letters, std::nullopt)};
  call.results.push_back(
      detail::conv_view(outs[0], definition.results[0].axes, result_letters, definition.scatter, arguments));
  for (const Read& input : definition.inputs) call.results.push_back(view_of(input, result_letters, std::nullopt));
  for (size_t i = 1; i < definition.results.size(); ++i)
    call.results.push_back(detail::conv_view(outs[i], definition.results[i].axes, result_letters, {}, arguments));
  for (const std::optional<Read>& index : {definition.gather, definition.scatter}) {
    if (index) detail::check_has_memory(definition, arguments, index->tensor);
  }
  if (definition.written) detail::check_conv_write(definition, arguments, call);
  return call;
}

template <typename Visit>
void for_each_conv(const ConvCall& call, double fill, const Visit& visit, int64_t max_positions = int64_t{1} << 29) {
  const Geometry& geometry = call.geometry;
  const Extents sizes = geometry.result_sizes();
  if (std::count(sizes.begin(), sizes.end(), 0) > 0) return;

  // A kernel counts positions in an int. Images are independent, unless they are summed or share a table.
  const bool gives_image = geometry.gives_image();
  auto positions = static_cast<double>(geometry.batch);
  for (const Geometry::Axis& axis : geometry.axes)
    positions *= static_cast<double>(gives_image ? axis.image : axis.output);
  if (positions > static_cast<double>(max_positions)) {
    if (geometry.batch == 1 || geometry.kind == ConvKind::kWeightGradient || call.a.index.data != nullptr ||
        call.results[0].index.data != nullptr) {
      fail({"one image, a weight gradient's batch or an index may have at most 2**29 positions"});
    }
    ConvCall half = call;
    half.geometry.batch = geometry.batch / 2;
    for_each_conv(half, fill, visit, max_positions);
    half.a.advance(0, half.geometry.batch);
    for (ConvView& view : half.results) view.advance(0, half.geometry.batch);
    half.geometry.batch = geometry.batch - half.geometry.batch;
    return for_each_conv(half, fill, visit, max_positions);
  }

  ConvProblem problem;
  problem.fill = fill;
  if (gives_image) return detail::for_each_phase(call, problem, 0, visit);
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    const Geometry::Axis& own = geometry.axes[axis];
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    problem.positions[axis + 1] = narrow(own.output);
    problem.terms[axis] = narrow(own.filter);
    problem.slides[axis] = {narrow(own.image),         narrow(own.stride),
                            narrow(own.dilation),      narrow(own.padding_before + own.filled_before),
                            narrow(own.filled_before), narrow(own.filled_after)};
  }
  detail::finish_problem(call, problem);
  visit(problem);
}

}  // namespace opforge
