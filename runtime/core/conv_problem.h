// One dense convolution, or one scattered product, as the host describes it to a kernel.
#pragma once

#include "error.h"
#include "gemm_output.h"
#include "panels.h"
#include "problem.h"

namespace opforge OPFORGE_HIDDEN {

struct ConvProblem {
  Laid image;
  RowIndex gather;
  Slide slides[kSpatialAxes];
  double fill = 0;
  int positions[4] = {1, 1, 1, 1};  // image, depth, height, width
  int terms[4] = {1, 1, 1, 1};      // three taps, and the channels of a group
  int groups = 1;
  int columns = 1;  // of a group

  Laid b;  // its strides follow what is summed, and its channels are the product's columns
  Laid out;
  RowIndex scatter;
  Laid further[kMaxFurtherTensors];
  int paired_rows = 0;  // see RowMap
  bool is_later_phase = false;

  // Along an axis of `positions`.
  int image_size(int axis) const { return axis == 0 ? positions[0] : slides[axis - 1].size; }

  // Under a run of positions along a spatial axis, or more than a block's shared memory could hold.
  int count_pixels(int axis, int run) const {
    const int64_t reach = int64_t{run - 1} * slides[axis].stride + int64_t{terms[axis] - 1} * slides[axis].dilation;
    return static_cast<int>(smaller<int64_t>(reach + 1, kPortableSharedBytes));
  }

  bool has_fill() const {
    bool padded = false;
    for (const Slide& slide : slides) padded = padded || slide.filled_before > 0 || slide.filled_after > 0;
    return padded && fill != 0;
  }
};

// Takes each `count` groups for one, as if their filters had each other's channels too.
inline ConvProblem merge_groups(ConvProblem problem, int count) {
  problem.groups /= count;
  problem.terms[3] *= count;
  problem.columns *= count;
  const int64_t factor = problem.groups > 1 ? count : 0;
  for (Laid* tensor : {&problem.image, &problem.b, &problem.out}) tensor->group_stride *= factor;
  for (Laid& tensor : problem.further) tensor.group_stride *= factor;
  return problem;
}

// The product of four extents.
inline int64_t count_of(const int* extents) { return int64_t{extents[0]} * extents[1] * extents[2] * extents[3]; }

inline void check_filter_size(const int* extents) {
  if (1.0 * extents[0] * extents[1] * extents[2] * extents[3] > (1 << 30))
    fail({"a filter may have at most 2**30 elements for each output channel"});
}

// Whether one stride steps through all four axes; if so, it is left in `stride`.
inline bool find_single_stride(const int64_t (&strides)[4], const int* extents, int64_t& stride) {
  stride = 0;
  int64_t steps = 1;
  for (int axis = 3; axis >= 0; --axis) {
    if (extents[axis] <= 1) continue;
    if (steps == 1) stride = strides[axis];
    if (strides[axis] != stride * steps) return false;
    steps *= extents[axis];
  }
  return true;
}

// `channel_pitch` is the terms that each tap takes up, the group's channels and then zeros.
inline Patches patches_of(const ConvProblem& problem, int channel_pitch) {
  const int extents[4] = {problem.terms[0], problem.terms[1], problem.terms[2], channel_pitch};
  return {problem.image,
          problem.gather,
          {problem.slides[0], problem.slides[1], problem.slides[2]},
          Odometer(problem.positions, problem.positions),
          Odometer(extents, problem.terms),
          problem.terms[3],
          problem.has_fill()};
}

// `term_extents` is `terms` with its padding.
inline GemmShape shape_of(const ConvProblem& problem, const int* term_extents, bool sums_positions) {
  const int64_t positions = count_of(problem.positions);
  const int64_t terms = count_of(term_extents);
  return {static_cast<int>(sums_positions ? terms : positions), problem.columns, sums_positions ? positions : terms, 1,
          problem.groups};
}

template <typename Epilogue>
GemmOutput<Epilogue> output_of(const Epilogue& epilogue, const ConvProblem& problem, const int* term_extents,
                               const int* last_writers) {
  constexpr bool kRowsAreTerms = Epilogue::Product::kSumsPositions;
  const int* extents = kRowsAreTerms ? term_extents : problem.positions;
  const int* limits = kRowsAreTerms ? problem.terms : problem.positions;

  GemmOutput<Epilogue> output(epilogue);
  output.map = {Odometer(extents, limits),
                {},
                problem.scatter,
                last_writers,
                problem.scatter.data == nullptr && problem.paired_rows == 0 && count_of(extents) == count_of(limits),
                problem.paired_rows};
  for (int tensor = 0; tensor <= Epilogue::Inputs::kCount; ++tensor) {
    const Laid& laid = tensor == 0 ? problem.out : problem.further[tensor - 1];
    Matrix& matrix = tensor == 0 ? output.results[0] : output.inputs[tensor - 1];
    matrix = {laid.data, 0, laid.channel_stride, 0, laid.group_stride};
    output.map.is_linear &= find_single_stride(laid.strides, extents, matrix.row_stride);
    for (int axis = 0; axis < 4; ++axis) output.map.strides[tensor][axis] = laid.strides[axis];
  }
  for (int i = 1; i < kResultCount<Epilogue>; ++i) {
    output.results[i] = output.results[0];
    output.results[i].data = problem.further[Epilogue::Inputs::kCount + i - 1].data;
  }
  return output;
}

}  // namespace opforge
