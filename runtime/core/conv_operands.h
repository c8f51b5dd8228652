// How a convolution's kernel reads its operands: where they lie, or from a packed copy. A copy pads the channels and
// the edges but holds each pixel once, so there is never an im2col buffer.
#pragma once

#include "conv_problem.h"
#include "depthwise_layout.h"
#include "gemm_plan.h"
#include "narrow_layout.h"
#include "window_layout.h"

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
  bool pairs_rows = false;  // axis 4 moves down axis 2
  size_t workspace_offset = 0;

  int64_t stride_of(int axis) const { return axis == 5 ? 1 : axes[axis + 1].extent * stride_of(axis + 1); }
};

enum class ConvMethod {
  kTiles,  // a product's main kernel
  kWindow,
  kNarrow,
  kDepthwise,
  kDirect,  // for other groups that are too small for a tile
};

// The launches, in order: the packs, the padding value, the scatter's winners, the main kernel, a split sum's
// reduction.
struct ConvPlan {
  ConvProblem reading;  // the problem as the first operand sees it once packed; only its image and terms matter
  ConvProblem writing;  // and as the others do: pairing rows changes the order of the terms
  int channel_pitch = 0;
  int term_extents[4] = {};  // the original terms, with their padding
  GemmShape shape;
  ConvMethod method = ConvMethod::kTiles;
  window::Layout window;
  narrow::Layout narrow;
  depthwise::Layout depthwise;
  GemmPlan gemm;
  PackPlan image;
  PackPlan b;
  bool b_by_taps = false;  // gemm.b is one tap of the filter where it lies, and its batches are the other taps
  bool reverses_taps = false;
  size_t fill_offset = 0;
  size_t last_writers_offset = 0;

  bool copies_fill() const { return reading.has_fill() && gemm.kernel.family == Family::kSm80; }
};

namespace detail {

inline bool has_aligned_pixels(const ConvProblem& problem, int bytes) {
  const Laid& image = problem.image;
  const auto aligned = [&](int64_t stride) { return is_aligned_stride(stride, bytes); };
  bool fits =
      reinterpret_cast<uintptr_t>(image.data) % 16 == 0 && image.channel_stride == 1 && aligned(image.group_stride);
  if (problem.gather.data != nullptr) return fits && aligned(problem.gather.table_stride);
  for (int axis = 0; axis < 4; ++axis)
    fits = fits && aligned(image.strides[axis]) && (problem.image_size(axis) == 1 || image.strides[axis] > 0);
  return fits;
}

// With few channels a tap fills little of a line. Once pixels are dense and padded along the width, a whole row
// of the filter is one run of memory, and can pass for the channels of a single tap. Where a filter's gradient
// strides over very few, a packed pixel also holds the one below it, which halves the taps and repeats nothing.
struct Fold {
  int channels = 0;  // of each pixel; 0 where nothing is folded
  bool pairs_rows = false;

  int elements() const { return channels * (pairs_rows ? 2 : 1); }
};

inline Fold choose_fold(const ConvProblem& problem, const ProductKind& kind) {
  const int bytes = kind.operand_bytes;
  const Slide& height = problem.slides[1];
  const Slide& width = problem.slides[2];
  if (problem.groups > 1 || problem.gather.data != nullptr || problem.has_fill() || width.dilation > 1 ||
      problem.terms[2] == 1 || problem.terms[3] > 32 / bytes) {
    return {};
  }
  // Each position must start on a 16-byte boundary.
  Fold fold = {8 / bytes};
  fold.pairs_rows = kind.sums_positions && problem.terms[3] <= fold.channels && problem.terms[0] == 1 &&
                    problem.terms[1] > 1 && height.stride % 2 == 0 && height.dilation == 1;
  while (fold.channels < problem.terms[3] || int64_t{width.stride} * fold.elements() * bytes % 16 != 0)
    fold.channels *= 2;
  return fold;
}

// The terms become: a pair of rows, the width, a row of the pair, the channel.
inline void pair_rows_of_result(ConvProblem& problem) {
  problem.paired_rows = problem.terms[1];
  problem.terms[0] = ceil_div(problem.terms[1], 2);
  problem.terms[1] = std::exchange(problem.terms[2], 2);
  const auto reorder = [](Laid& tensor) {
    tensor.strides[0] = 2 * tensor.strides[1];
    std::swap(tensor.strides[1], tensor.strides[2]);
  };
  reorder(problem.out);
  for (Laid& tensor : problem.further) reorder(tensor);
}

inline void plan_packed_image(ConvPlan& plan, const ConvProblem& problem, int bytes, const Fold& fold) {
  const bool folds = fold.channels > 0;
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
    const int size = problem.image_size(axis);
    pack.axes[axis] = {size, size, image.strides[axis]};
  }
  const Slide& width = problem.slides[2];
  if (fold.pairs_rows) {
    const Slide& height = problem.slides[1];
    plan.reading.terms[1] = ceil_div(problem.terms[1], 2);
    const int pairs = (problem.positions[2] - 1) * (height.stride / 2) + plan.reading.terms[1];
    plan.reading.slides[1] = {pairs, height.stride / 2};
    pack.axes[2] = {pairs, height.size, image.strides[2], height.padding, 2};
    pack.axes[4] = {2, 2};
    pack.pairs_rows = true;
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

// Whether TMA's corners and tap offsets could have so few bits.
inline bool is_in_reach(const ConvProblem& problem, int bits) {
  const int range = 1 << bits;
  const auto fits = [&](int64_t corner) { return corner >= -range / 2 && corner < range / 2; };
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    const Slide& slide = problem.slides[axis];
    if (slide.stride > 8 || !fits(-slide.padding) || !fits(upper_corner(slide, problem.positions[axis + 1])) ||
        (problem.terms[axis] - 1) * slide.dilation >= range) {
      return false;
    }
  }
  return true;
}

// Of a problem that suits TMA. A map without depth has more bits for the other axes, but is no faster.
inline bool needs_flat_map(const ConvProblem& problem) { return !is_in_reach(problem, 5); }

// TMA's im2col mode pads with nothing but zeros. It reads whole lines, which would reach into the next group's
// channels.
inline bool suits_im2col_copies(const ConvProblem& problem, int bytes) {
  const bool is_flat = problem.slides[0].size == 1 && problem.slides[0].padding == 0 && problem.positions[1] == 1 &&
                       problem.terms[0] == 1;
  return !problem.has_fill() && (problem.groups == 1 || int64_t{problem.terms[3]} * bytes % kLineBytes == 0) &&
         is_in_reach(problem, is_flat ? 8 : 5);
}

inline OperandPlan examine_b(const ConvPlan& plan, const Matrix& b, int64_t k, const ProductKind& kind) {
  return examine_operand(b, plan.writing.columns, k, kind.operand_bytes, kind.reads_transposed());
}

// The summed axes are padded to `extents`, and the columns to `columns`. The latter go innermost, or outermost.
inline PackPlan pack_b(const ConvProblem& problem, const int* extents, const int* sizes, int columns,
                       bool columns_last) {
  const Laid& b = problem.b;
  PackPlan pack = {true, b.data};
  PackPlan::Axis* summed = pack.axes + (columns_last ? 0 : 2);
  PackPlan::Axis* others = pack.axes + (columns_last ? 4 : 0);
  for (int axis = 0; axis < 4; ++axis) summed[axis] = {extents[axis], sizes[axis], b.strides[axis]};
  others[0] = {problem.groups, problem.groups, b.group_stride};
  others[1] = {columns, problem.columns, b.channel_stride};
  return pack;
}

// TMA can read a channels-last filter where it lies, tap by tap, and backwards or transposed for an input gradient.
inline bool plan_b_by_taps(ConvPlan& plan, const ConvProblem& problem, const ProductKind& kind) {
  const Laid& b = problem.b;
  const int64_t down = problem.terms[1] > 1 ? b.strides[1] : 0;
  const int64_t across = problem.terms[2] > 1 ? b.strides[2] : 0;
  if (problem.groups > 1 || problem.terms[0] > 1) return false;
  plan.reverses_taps = down < 0 || across < 0;
  const int64_t sign = plan.reverses_taps ? -1 : 1;
  const int64_t lowest = plan.reverses_taps ? down * (problem.terms[1] - 1) + across * (problem.terms[2] - 1) : 0;
  const Matrix tap = {static_cast<char*>(b.data) + lowest * kind.operand_bytes, b.channel_stride, b.strides[3],
                      sign * down, sign * across};
  plan.gemm.b = examine_b(plan, tap, problem.terms[3], kind);
  plan.b_by_taps = !plan.gemm.b.repacked;
  return plan.b_by_taps;
}

// Otherwise the main kernels take B as a plain matrix.
inline void plan_b(ConvPlan& plan, const ConvProblem& problem, const ProductKind& kind, bool on_tensor_cores) {
  const int bytes = kind.operand_bytes;
  const bool sums_positions = kind.sums_positions;
  const Laid& b = problem.b;
  const int* extents = sums_positions ? problem.positions : plan.term_extents;
  const int* sizes = sums_positions ? problem.positions : problem.terms;
  Matrix matrix = {b.data, b.channel_stride, 0, 0, b.group_stride};
  plan.gemm.b = {matrix};
  if (plan.shape.k == 0) return;
  const bool is_direct = plan.method == ConvMethod::kDirect;
  const bool has_layout = !is_direct || sums_positions;  // the direct kernel wants its columns side by side
  if (has_layout && count_of(extents) == count_of(sizes) &&
      find_single_stride(b.strides, extents, matrix.column_stride)) {
    plan.gemm.b = on_tensor_cores ? examine_b(plan, matrix, plan.shape.k, kind) : OperandPlan{matrix};
    if (!plan.gemm.b.repacked) return;
  }

  // Lines that are partly zeros cost TMA double, which outweighs a pack once a block has several tiles to do.
  const bool reloads_often =
      problem.terms[3] * int64_t{bytes} % kLineBytes != 0 && plan.gemm.schedule.count() > 2 * plan.gemm.blocks;
  const bool is_folded = plan.reading.terms[3] != problem.terms[3];
  if (plan.gemm.kernel.family == Family::kSm90 && !sums_positions && !is_folded && !reloads_often &&
      plan_b_by_taps(plan, problem, kind))
    return;

  // Tiles want a filter's terms innermost; a gradient, like anything for the direct kernel, is packed channels-last.
  const bool columns_last = sums_positions || is_direct;
  const int columns = sums_positions && on_tensor_cores ? round_up(problem.columns, 16 / bytes) : problem.columns;
  const PackPlan& pack = plan.b = pack_b(problem, extents, sizes, columns, columns_last);
  const int group_axis = columns_last ? 4 : 0;
  plan.gemm.b = {{nullptr, pack.stride_of(group_axis + 1), pack.stride_of(columns_last ? 3 : 5), 0,
                  problem.groups > 1 ? pack.stride_of(group_axis) : 0},
                 sums_positions};
}

// The narrow kernel loads its filters along whichever axis is dense. Many single elements would cost more than a pack.
inline narrow::Piece plan_filter_pieces(ConvPlan& plan, const ConvProblem& problem, int bytes) {
  constexpr int kMostSingleElements = 40;  // of a filter
  const int chunk = kChunkBytes / bytes;
  const int* terms = problem.terms;
  Laid& b = plan.writing.b;
  const bool has_whole_chunks = terms[3] % chunk == 0;
  const Laid by_column = {b.data, {b.channel_stride, b.strides[0], b.strides[1], b.strides[2]}};
  const int sizes[4] = {problem.columns, terms[0], terms[1], terms[2]};
  if (has_whole_chunks && b.group_stride % chunk == 0 && has_vector_runs(by_column, b.strides[3], sizes, chunk, bytes))
    return {chunk, 1};
  constexpr int kColumns = narrow::kPieceColumns;
  if ((problem.columns | b.group_stride) % kColumns == 0 &&
      has_vector_runs(b, b.channel_stride, terms, kColumns, bytes))
    return {1, kColumns};
  if (count_of(terms) <= kMostSingleElements || (!has_whole_chunks && problem.groups > 1)) return {};

  const int extents[4] = {terms[0], terms[1], terms[2], round_up(terms[3], chunk)};
  const PackPlan& pack = plan.b = pack_b(problem, extents, terms, problem.columns, false);
  b = {nullptr, {pack.stride_of(2), pack.stride_of(3), pack.stride_of(4), 1}, pack.stride_of(1), pack.stride_of(0)};
  return {chunk, 1};
}

// The depthwise kernels read vectors of channels, which here are the groups.
inline void plan_vectors(Laid& tensor, PackPlan& pack, const int* sizes, int groups, int bytes) {
  constexpr int kLength = depthwise::kChannels;
  if (groups % kLength == 0 && has_vector_runs(tensor, tensor.group_stride, sizes, kLength, bytes)) return;
  pack = {true, tensor.data};
  for (int axis = 0; axis < 4; ++axis) pack.axes[axis] = {sizes[axis], sizes[axis], tensor.strides[axis]};
  pack.axes[5] = {round_up(groups, kLength), groups, tensor.group_stride};
  for (int axis = 0; axis < 4; ++axis) tensor.strides[axis] = pack.stride_of(axis);
}

}  // namespace detail
}  // namespace opforge
