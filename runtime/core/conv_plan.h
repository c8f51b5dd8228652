// Decides how a convolution runs on a GPU, and which tensors are first packed into the form that its kernel reads.
// There is never an im2col buffer: at most, an image of a few channels has its rows repeated for the filter's height.
#pragma once

#include "conv_problem.h"
#include "gemm_plan.h"

#include <utility>

namespace opforge OPFORGE_HIDDEN {

// A copy into a dense array of six axes. Index i of an axis reads index i * step - lead of the source, and 0 outside
// it.
struct PackPlan {
  struct Axis {
    int64_t extent = 1;
    int64_t size = 1;
    int64_t stride = 0;
    int lead = 0;
    int step = 1;
  };

  bool needed = false;
  const void* source = nullptr;
  Axis axes[6];
  int row_step = 0;  // if not 0, axis 4 is a filter's height, and each of its indices moves axis 2 this far
  size_t workspace_offset = 0;

  int64_t stride_of(int axis) const { return axis == 5 ? 1 : axes[axis + 1].extent * stride_of(axis + 1); }
};

// The launches, in order: the packs, the scatter's winners, the main kernel, a reduction if the sum is split.
struct ConvPlan {
  ConvProblem reading;  // the problem as the first operand sees it once packed; only its image and terms matter
  ConvProblem writing;  // and as the others do: folding the height changes the order of the terms
  int channel_pitch = 0;
  int term_extents[4] = {};  // the original terms, with their padding
  GemmShape shape;
  bool is_direct = false;  // each group is too small for a tile, as in a depthwise convolution
  GemmPlan gemm;
  PackPlan image;
  PackPlan b;
  bool b_by_taps = false;  // gemm.b is one tap of the filter where it lies, and its batches are the other taps
  bool reverses_taps = false;
  size_t fill_offset = 0;
  size_t last_writers_offset = 0;
};

namespace detail {

inline size_t reserve(size_t& workspace_bytes, int64_t bytes) {
  const size_t offset = workspace_bytes;
  workspace_bytes += round_up<int64_t>(bytes, 256);
  return offset;
}

inline bool has_aligned_pixels(const ConvProblem& problem, int bytes) {
  const Laid& image = problem.image;
  const auto aligned = [&](int64_t stride) { return stride * bytes % 16 == 0 && stride < (int64_t{1} << 36); };
  bool fits =
      reinterpret_cast<uintptr_t>(image.data) % 16 == 0 && image.channel_stride == 1 && aligned(image.group_stride);
  if (problem.gather.data != nullptr) return fits && aligned(problem.gather.table_stride);
  for (int axis = 0; axis < 4; ++axis) {
    const int size = axis == 0 ? problem.positions[0] : problem.slides[axis - 1].size;
    fits = fits && aligned(image.strides[axis]) && (size == 1 || image.strides[axis] > 0);
  }
  return fits;
}

// With few channels a tap fills little of a line. Once pixels are dense and padded along the width, a whole row
// of the filter is one run of memory, and can pass for the channels of a single tap. With very few, a packed pixel
// also holds the pixels below it, and the whole filter is one run.
struct Fold {
  int channels = 0;  // of each pixel; 0 where nothing is folded
  int rows = 0;      // 0 where the height is not

  int elements() const { return channels * larger(rows, 1); }
};

inline Fold choose_fold(const ConvProblem& problem, int bytes) {
  const Slide& width = problem.slides[2];
  if (problem.groups > 1 || problem.gather.data != nullptr || problem.has_fill() || width.dilation > 1 ||
      problem.terms[2] == 1 || problem.terms[3] > 32 / bytes) {
    return {};
  }
  // Each position must start on a 16-byte boundary.
  const auto is_aligned = [&](const Fold& fold) { return int64_t{width.stride} * fold.elements() * bytes % 16 == 0; };
  if (problem.terms[3] <= 4 && problem.terms[0] == 1 && problem.terms[1] > 1 && problem.terms[1] <= 16 / bytes) {
    Fold fold = {4, problem.terms[1]};
    while (!is_aligned(fold) || fold.elements() * bytes % 8 != 0) ++fold.rows;
    return fold;
  }
  Fold fold = {8 / bytes};
  while (fold.channels < problem.terms[3] || !is_aligned(fold)) fold.channels *= 2;
  return fold;
}

inline void swap_height_and_width(ConvProblem& problem, bool sums_positions) {
  std::swap(problem.terms[1], problem.terms[2]);
  const auto swap = [](Laid& tensor) { std::swap(tensor.strides[1], tensor.strides[2]); };
  if (!sums_positions) return swap(problem.b);
  swap(problem.out);
  for (Laid& input : problem.inputs) swap(input);
}

inline void plan_image(ConvPlan& plan, const ConvProblem& problem, int bytes, const Fold& fold) {
  const bool folds = fold.channels > 0;
  if (!folds && has_aligned_pixels(problem, bytes)) return;
  const Laid& image = problem.image;
  const int channels = problem.terms[3];
  PackPlan& pack = plan.image;
  pack = {true, image.data};
  pack.axes[4] = {problem.groups, problem.groups, image.group_stride};
  pack.axes[5] = {folds ? fold.channels : round_up(channels, 16 / bytes), channels, image.channel_stride};
  plan.reading.image.channel_stride = 1;
  plan.reading.image.group_stride = problem.groups > 1 ? pack.stride_of(4) : 0;
  if (problem.gather.data != nullptr) {
    pack.axes[0] = {problem.gather.table_rows, problem.gather.table_rows, problem.gather.table_stride};
    plan.reading.gather.table_stride = pack.stride_of(0);
    return;
  }

  for (int axis = 0; axis < 4; ++axis) {
    const int size = axis == 0 ? problem.positions[0] : problem.slides[axis - 1].size;
    pack.axes[axis] = {size, size, image.strides[axis]};
  }
  const Slide& width = problem.slides[2];
  if (fold.rows > 0) {
    const Slide& height = problem.slides[1];
    pack.axes[2] = {problem.positions[2], height.size, image.strides[2], height.padding, height.stride};
    pack.axes[4] = {fold.rows, problem.terms[1]};
    pack.row_step = height.dilation;
    plan.reading.slides[1] = {problem.positions[2]};
    plan.reading.terms[1] = 1;
  }
  if (folds) {
    pack.axes[3].extent = round_up<int64_t>(int64_t{problem.positions[3] - 1} * width.stride + problem.terms[2], 2);
    pack.axes[3].lead = width.padding;
  }
  for (int axis = 0; axis < 4; ++axis) plan.reading.image.strides[axis] = pack.stride_of(axis);
  if (folds) {
    plan.reading.image.strides[3] *= width.stride;
    plan.reading.slides[2] = {problem.positions[3]};
    plan.reading.terms[2] = 1;
    plan.reading.terms[3] = problem.terms[2] * fold.elements();
  }
}

// Where the last position starts, from the last pixel: TMA's upper corner.
inline int64_t upper_corner(const Slide& slide, int positions) {
  return int64_t{positions - 1} * slide.stride - slide.padding - (slide.size - 1);
}

// TMA's im2col mode has five-bit corners and tap offsets, and pads with nothing but zeros. It reads whole lines,
// which would reach into the next group's channels.
inline bool suits_im2col_copies(const ConvProblem& problem, int bytes) {
  bool suits = problem.gather.data == nullptr && !problem.has_fill() &&
               (problem.groups == 1 || int64_t{problem.terms[3]} * bytes % kLineBytes == 0);
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    const Slide& slide = problem.slides[axis];
    const auto in_reach = [](int64_t corner) { return corner >= -16 && corner <= 15; };
    suits = suits && slide.stride <= 8 && in_reach(-slide.padding) &&
            in_reach(upper_corner(slide, problem.positions[axis + 1])) &&
            (problem.terms[axis] - 1) * slide.dilation <= 31;
  }
  return suits;
}

// TMA can read a channels-last filter where it lies, tap by tap, and backwards or transposed for an input gradient.
inline bool plan_b_by_taps(ConvPlan& plan, const ConvProblem& problem, int bytes) {
  const Laid& b = problem.b;
  const int64_t down = problem.terms[1] > 1 ? b.strides[1] : 0;
  const int64_t across = problem.terms[2] > 1 ? b.strides[2] : 0;
  if (problem.groups > 1 || problem.terms[0] > 1) return false;
  plan.reverses_taps = down < 0 || across < 0;
  const int64_t sign = plan.reverses_taps ? -1 : 1;
  const int64_t lowest = plan.reverses_taps ? down * (problem.terms[1] - 1) + across * (problem.terms[2] - 1) : 0;
  const Matrix tap = {static_cast<char*>(b.data) + lowest * bytes, b.channel_stride, b.strides[3], sign * down,
                      sign * across};
  plan.gemm.b = examine_operand(tap, problem.columns, problem.terms[3], bytes);
  plan.b_by_taps = !plan.gemm.b.repacked;
  return plan.b_by_taps;
}

// Otherwise the main kernels take B as a plain matrix.
inline void plan_b(ConvPlan& plan, const ConvProblem& problem, int bytes, bool sums_positions, bool on_tensor_cores) {
  const Laid& b = problem.b;
  const int* extents = sums_positions ? problem.positions : plan.term_extents;
  const int* sizes = sums_positions ? problem.positions : problem.terms;
  Matrix matrix = {b.data, b.channel_stride, 0, 0, b.group_stride};
  plan.gemm.b = {matrix};
  if (plan.shape.k == 0) return;
  const bool has_layout = !plan.is_direct || sums_positions;  // the direct kernel wants its columns side by side
  if (has_layout && count_of(extents) == count_of(sizes) &&
      find_single_stride(b.strides, extents, matrix.column_stride)) {
    plan.gemm.b = on_tensor_cores ? examine_operand(matrix, problem.columns, plan.shape.k, bytes) : OperandPlan{matrix};
    if (!plan.gemm.b.repacked) return;
  }

  // Lines that are partly zeros cost TMA double, which outweighs a pack once a block has several tiles to do.
  const bool reloads_often =
      problem.terms[3] * int64_t{bytes} % kLineBytes != 0 && plan.gemm.schedule.count() > 2 * plan.gemm.blocks;
  const bool is_folded = plan.reading.terms[3] != problem.terms[3];
  if (plan.gemm.kernel.family == Family::kSm90 && !sums_positions && !is_folded && !reloads_often &&
      plan_b_by_taps(plan, problem, bytes))
    return;

  // Tiles want a filter's terms innermost; a gradient, like anything for the direct kernel, is packed channels-last.
  const bool columns_last = sums_positions || plan.is_direct;
  PackPlan& pack = plan.b;
  pack = {true, b.data};
  const int first_summed = columns_last ? 0 : 2;
  const int group_axis = columns_last ? 4 : 0;
  for (int axis = 0; axis < 4; ++axis) pack.axes[first_summed + axis] = {extents[axis], sizes[axis], b.strides[axis]};
  pack.axes[group_axis] = {problem.groups, problem.groups, b.group_stride};
  pack.axes[group_axis + 1] = {
      sums_positions && on_tensor_cores ? round_up(problem.columns, 16 / bytes) : problem.columns, problem.columns,
      b.channel_stride};
  plan.gemm.b = {{nullptr, pack.stride_of(group_axis + 1), pack.stride_of(first_summed + 3), 0,
                  problem.groups > 1 ? pack.stride_of(group_axis) : 0},
                 sums_positions};
}

// A filter's gradient is a long sum for few results, and is split until its blocks fill the chip.
inline int direct_splits(const GemmShape& shape, const Gpu& gpu, bool sums_positions) {
  constexpr int64_t kResultsPerBlock = 1024;
  const int64_t wanted =
      sums_positions ? int64_t{gpu.multiprocessors} * 4 / ceil_div(shape.elements(), kResultsPerBlock) : 1;
  return static_cast<int>(larger<int64_t>(smaller<int64_t>(smaller<int64_t>(wanted, shape.k / 64), 128), 1));
}

}  // namespace detail

inline ConvPlan plan_conv(const ConvProblem& problem, const ProductKind& kind, const Gpu& gpu, bool sums_positions) {
  constexpr int kLargestDirectGroup = 16;
  const int bytes = kind.operand_bytes;
  ConvPlan plan = {problem, problem};
  const bool is_empty = count_of(problem.positions) == 0 || count_of(problem.terms) == 0 ||
                        (problem.gather.data != nullptr && problem.gather.table_rows == 0) ||
                        problem.slides[0].size == 0 || problem.slides[1].size == 0 || problem.slides[2].size == 0;
  plan.is_direct = problem.groups > 1 && int64_t{problem.terms[3]} * problem.columns <= kLargestDirectGroup;
  Family family = usable_family(gpu);
  if (!kind.on_tensor_cores || is_empty || plan.is_direct) family = Family::kSimt;

  const detail::Fold fold = family == Family::kSimt ? detail::Fold() : detail::choose_fold(problem, bytes);
  if (family != Family::kSimt) detail::plan_image(plan, problem, bytes, fold);
  if (family == Family::kSm90 && !detail::suits_im2col_copies(plan.reading, bytes)) family = Family::kSm80;

  // TMA reads a tap in whole lines, and cp.async in 16 bytes.
  const int granule = family == Family::kSm90 ? kLineBytes : family == Family::kSm80 ? 16 : bytes;
  plan.channel_pitch = round_up(plan.reading.terms[3], granule / bytes);
  for (int axis = 0; axis < 3; ++axis) plan.term_extents[axis] = problem.terms[axis];
  plan.term_extents[3] = fold.channels > 0 ? fold.channels : plan.channel_pitch;
  if (fold.rows > 0) {
    // There is one tap left, so its end needs no more padding than makes the filter's rows aligned.
    detail::swap_height_and_width(plan.writing, sums_positions);
    plan.term_extents[1] = fold.elements() * bytes % 16 == 0 ? problem.terms[2] : round_up(problem.terms[2], 2);
    plan.term_extents[2] = fold.rows;
  } else if (fold.channels > 0) {
    plan.channel_pitch = round_up(plan.channel_pitch, fold.channels);
    plan.term_extents[2] = plan.channel_pitch / fold.channels;
  }
  if (count_of(plan.term_extents) > (1 << 30))
    fail({"a filter may have at most 2**30 elements for each output channel"});
  plan.shape = shape_of(problem, plan.term_extents, sums_positions);
  if (fold.rows > 0 && sums_positions) plan.shape.m = smaller(plan.shape.m, plan.channel_pitch);
  if (fold.rows > 0 && !sums_positions) plan.shape.k = smaller<int64_t>(plan.shape.k, plan.channel_pitch);

  if (plan.is_direct) {
    const int splits = detail::direct_splits(plan.shape, gpu, sums_positions);
    plan.gemm.schedule = TileSchedule({}, {1, 1}, splits, splits);
  } else {
    plan.gemm = schedule_kernel(plan.shape, kind, gpu, detail::choose_within(family, {plan.shape}, kind, gpu).kernel);
  }
  detail::plan_b(plan, plan.writing, bytes, sums_positions, family != Family::kSimt);

  size_t& workspace = plan.gemm.workspace_bytes;
  for (PackPlan* pack : {&plan.image, &plan.b}) {
    if (!pack->needed) continue;
    if (pack->stride_of(0) > (int64_t{1} << 31) - 1)
      fail({"an image, or a group's filters, may have at most 2**31 elements"});
    pack->workspace_offset = detail::reserve(workspace, pack->stride_of(0) * pack->axes[0].extent * bytes);
  }
  if (problem.has_fill()) plan.fill_offset = detail::reserve(workspace, 16);
  if (problem.scatter.data != nullptr)
    plan.last_writers_offset = detail::reserve(workspace, 4 * problem.scatter.table_rows + 4);
  reserve_partials(plan.gemm, plan.shape, kind);
  return plan;
}

}  // namespace opforge
