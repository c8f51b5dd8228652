// Decides how a convolution runs on a GPU, and which tensors are first packed into the form that its kernel reads.
// A packed image is about the size of the image: there is never an im2col buffer.
#pragma once

#include "conv_problem.h"
#include "gemm_plan.h"

namespace opforge OPFORGE_HIDDEN {

// A copy into a dense array of six axes. Index i of an axis reads index i - lead of the source, and 0 outside it.
struct PackPlan {
  struct Axis {
    int64_t extent = 1;
    int64_t size = 1;
    int64_t stride = 0;
    int lead = 0;
  };

  bool needed = false;
  const void* source = nullptr;
  Axis axes[6];
  size_t workspace_offset = 0;

  int64_t stride_of(int axis) const { return axis == 5 ? 1 : axes[axis + 1].extent * stride_of(axis + 1); }
};

// The launches, in order: the packs, the scatter's winners, the main kernel, a reduction if the sum is split.
struct ConvPlan {
  ConvProblem reading;  // the problem as the first operand sees it once packed; only its image and terms matter
  int channel_pitch = 0;
  int term_extents[4] = {};  // the original terms, with their padding
  GemmShape shape;
  bool is_direct = false;  // each group is too small for a tile, as in a depthwise convolution
  GemmPlan gemm;
  PackPlan image;
  PackPlan b;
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
// of the filter is one run of memory, and can pass for the channels of a single tap. Returns the channels of
// a packed pixel, or 0 where that does not pay.
inline int folded_pixel(const ConvProblem& problem, int bytes) {
  const Slide& width = problem.slides[2];
  if (problem.groups > 1 || problem.gather.data != nullptr || problem.has_fill() || width.dilation > 1 ||
      problem.terms[2] == 1 || problem.terms[3] * bytes > 32) {
    return 0;
  }
  int pixel = 8 / bytes;
  while (pixel < problem.terms[3] || int64_t{width.stride} * pixel * bytes % 16 != 0) pixel *= 2;
  return pixel;
}

inline void plan_image(ConvPlan& plan, const ConvProblem& problem, int bytes, int folded) {
  if (folded == 0 && has_aligned_pixels(problem, bytes)) return;
  const Laid& image = problem.image;
  const int channels = problem.terms[3];
  PackPlan& pack = plan.image;
  pack = {true, image.data};
  pack.axes[4] = {problem.groups, problem.groups, image.group_stride};
  pack.axes[5] = {folded > 0 ? folded : round_up(channels, 16 / bytes), channels, image.channel_stride};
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
  if (folded > 0) {
    pack.axes[3].extent = round_up<int64_t>(int64_t{problem.positions[3] - 1} * width.stride + problem.terms[2], 2);
    pack.axes[3].lead = width.padding;
  }
  for (int axis = 0; axis < 4; ++axis) plan.reading.image.strides[axis] = pack.stride_of(axis);
  if (folded > 0) {
    plan.reading.image.strides[3] *= width.stride;
    plan.reading.slides[2] = {problem.positions[3]};
    plan.reading.terms[2] = 1;
    plan.reading.terms[3] = problem.terms[2] * folded;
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

// The main kernels take B as a plain matrix.
inline void plan_b(ConvPlan& plan, const ConvProblem& problem, int bytes, bool sums_positions, bool on_tensor_cores) {
  const Laid& b = problem.b;
  const int* extents = sums_positions ? problem.positions : plan.term_extents;
  const int* sizes = sums_positions ? problem.positions : problem.terms;
  Matrix matrix = {b.data, b.channel_stride, 0, 0, b.group_stride};
  plan.gemm.b = {matrix};
  if (plan.shape.k == 0) return;
  if (count_of(extents) == count_of(sizes) && find_single_stride(b.strides, extents, matrix.column_stride)) {
    plan.gemm.b = on_tensor_cores ? examine_operand(matrix, problem.columns, plan.shape.k, bytes) : OperandPlan{matrix};
    if (!plan.gemm.b.repacked) return;
  }

  // A filter is packed with its terms innermost, and a gradient as channels-last.
  PackPlan& pack = plan.b;
  pack = {true, b.data};
  const int first_summed = sums_positions ? 0 : 2;
  const int group_axis = sums_positions ? 4 : 0;
  for (int axis = 0; axis < 4; ++axis) pack.axes[first_summed + axis] = {extents[axis], sizes[axis], b.strides[axis]};
  pack.axes[group_axis] = {problem.groups, problem.groups, b.group_stride};
  pack.axes[group_axis + 1] = {sums_positions ? round_up(problem.columns, 16 / bytes) : problem.columns,
                               problem.columns, b.channel_stride};
  plan.gemm.b = {{nullptr, pack.stride_of(group_axis + 1), pack.stride_of(first_summed + 3), 0,
                  problem.groups > 1 ? pack.stride_of(group_axis) : 0},
                 sums_positions};
}

// A long sum over few results is split until there are threads enough to fill the chip.
inline int direct_splits(const GemmShape& shape, const Gpu& gpu) {
  const int64_t wanted = int64_t{gpu.multiprocessors} * 8192 / shape.elements();
  return static_cast<int>(larger<int64_t>(smaller<int64_t>(smaller<int64_t>(wanted, shape.k / 64), 512), 1));
}

}  // namespace detail

inline ConvPlan plan_conv(const ConvProblem& problem, const ProductKind& kind, const Gpu& gpu, bool sums_positions) {
  constexpr int kLargestDirectGroup = 16;
  const int bytes = kind.operand_bytes;
  ConvPlan plan = {problem};
  const bool is_empty = count_of(problem.positions) == 0 || count_of(problem.terms) == 0 ||
                        (problem.gather.data != nullptr && problem.gather.table_rows == 0) ||
                        problem.slides[0].size == 0 || problem.slides[1].size == 0 || problem.slides[2].size == 0;
  plan.is_direct = problem.groups > 1 && int64_t{problem.terms[3]} * problem.columns <= kLargestDirectGroup;
  Family family = usable_family(gpu);
  if (!kind.on_tensor_cores || is_empty || plan.is_direct) family = Family::kSimt;

  const int folded = family == Family::kSimt ? 0 : detail::folded_pixel(problem, bytes);
  if (family != Family::kSimt) detail::plan_image(plan, problem, bytes, folded);
  if (family == Family::kSm90 && !detail::suits_im2col_copies(plan.reading, bytes)) family = Family::kSm80;

  // TMA reads a tap in whole lines, and cp.async in 16 bytes.
  const int granule = family == Family::kSm90 ? kLineBytes : family == Family::kSm80 ? 16 : bytes;
  plan.channel_pitch = round_up(plan.reading.terms[3], granule / bytes);
  if (folded > 0) plan.channel_pitch = round_up(plan.channel_pitch, folded);
  for (int axis = 0; axis < 3; ++axis) plan.term_extents[axis] = problem.terms[axis];
  plan.term_extents[3] = folded > 0 ? folded : plan.channel_pitch;
  if (folded > 0) plan.term_extents[2] = plan.channel_pitch / folded;
  if (count_of(plan.term_extents) > (1 << 30))
    fail({"a filter may have at most 2**30 elements for each output channel"});
  plan.shape = shape_of(problem, plan.term_extents, sums_positions);

  if (plan.is_direct) {
    const int splits = detail::direct_splits(plan.shape, gpu);
    plan.gemm.schedule = TileSchedule({}, {1, 1}, splits, splits);
  } else {
    plan.gemm = schedule_kernel(plan.shape, kind, gpu, detail::choose_within(family, {plan.shape}, kind, gpu).kernel);
  }
  detail::plan_b(plan, problem, bytes, sums_positions, family != Family::kSimt);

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
