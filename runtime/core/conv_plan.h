// Decides which kernel runs a convolution on a GPU, and what workspace it needs.
#pragma once

#include "conv_operands.h"
#include "narrow_plan.h"
#include "window_plan.h"

#include <algorithm>
#include <numeric>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// A filter's gradient is a long sum for few results, and is split until its blocks fill the chip.
inline void split_long_sum(ConvPlan& plan, const ProductKind& kind, int64_t filling) {
  constexpr int64_t kMostSplits = 128;
  const int64_t wanted = kind.sums_positions ? smaller(filling, plan.shape.k / 64) : 1;
  const auto splits = static_cast<int>(std::clamp<int64_t>(wanted, 1, kMostSplits));
  plan.gemm.schedule = TileSchedule({}, {1, 1}, Order::kDown, splits, splits);
}

inline void plan_window(ConvPlan& plan, const window::Layout& layout, const Gpu& gpu) {
  plan.method = ConvMethod::kWindow;
  plan.window = layout;
  plan.shape = shape_of(plan.writing, plan.term_extents, false);
  plan.gemm.blocks = smaller(layout.tile_count, gpu.multiprocessors * window::kBlocksPerMultiprocessor);
}

// An int must count the elements of one packed image or gradient.
inline bool fits_packs(const ConvProblem& problem, int64_t channels, int64_t columns) {
  double pixels = 1;
  for (const Slide& slide : problem.slides) pixels *= slide.size;
  const double positions = 1.0 * problem.positions[1] * problem.positions[2] * problem.positions[3];
  return larger(pixels * static_cast<double>(channels), positions * static_cast<double>(columns)) <= INT32_MAX;
}

inline bool can_pack_all_groups(const ConvProblem& problem) {
  const auto padded = [&](int64_t each) { return problem.groups * round_up<int64_t>(each, kChunkBytes); };
  return fits_packs(problem, padded(problem.terms[3]), padded(problem.columns));
}

// A forced family, or a pin, asks for a tile.
inline std::optional<narrow::Tiling> choose_narrow_tiling(const ConvProblem& problem, const Chooser& chooser) {
  const int bytes = chooser.kind.operand_bytes;
  const Tuning& tuning = chooser.tuning;
  const bool is_pinned = tuning.pin.tile.rows + tuning.pin.cluster.rows + tuning.pin.splits > 0;
  if (!chooser.kind.has_narrow_kernel() || chooser.gpu.forced_family || is_pinned || problem.has_fill() ||
      !narrow::pays(problem, bytes, tuning.is_batch_invariant) || !can_pack_all_groups(problem)) {
    return {};
  }
  return narrow::choose_tiling(problem, bytes, chooser.gpu);
}

// The groups become the columns of a single product.
inline void plan_narrow(ConvPlan& plan, const ConvProblem& problem, const narrow::Tiling& tiling, int bytes) {
  plan.method = ConvMethod::kNarrow;
  plan.reading = plan.writing = merge_groups(problem, problem.groups);
  if (plan.writing.terms[3] % (kChunkBytes / bytes) != 0 || !has_aligned_pixels(plan.writing, bytes))
    plan_packed_image(plan, plan.writing, bytes, {});
  plan.writing.b = problem.b;
  plan.narrow = narrow::lay_out(problem, tiling, plan_filter_pieces(plan, problem, bytes));
  plan.shape = shape_of(plan.writing, plan.term_extents, false);
  plan.gemm.blocks = plan.narrow.blocks_of_part * plan.narrow.all_parts.value();
}

// How many groups a filter's gradient multiplies as one: the fewest whose channels fill whole lines, or else all. It
// keeps only the sums that stay within a group.
inline int choose_groups_to_merge(const ConvProblem& problem, int bytes) {
  constexpr int64_t kMostChannels = 256;
  constexpr double kMostSums = 1 << 26;
  const int line = kLineBytes / bytes;
  const int fewest = line / std::gcd(problem.terms[3], line);
  const int count = problem.groups % fewest == 0 ? fewest : problem.groups;
  const int64_t channels = round_up<int64_t>(int64_t{count} * problem.terms[3], line);
  const double taps = 1.0 * problem.terms[0] * problem.terms[1] * problem.terms[2];
  const double sums = taps * static_cast<double>(channels) * problem.groups * problem.columns;
  return channels <= kMostChannels && sums <= kMostSums && can_pack_all_groups(problem) ? count : 1;
}

// A run's pixel coordinates must fit an int.
inline bool suits_depthwise_kernels(const ConvProblem& problem) {
  const int channels = round_up(problem.groups, depthwise::kChannels);
  return problem.groups > 1 && problem.terms[3] == 1 && problem.columns == 1 &&
         problem.slides[2].stride <= 2 * kMaxSpatialSize / (depthwise::kRunPositions + depthwise::kLongSegment) &&
         fits_packs(problem, channels, channels);
}

// A longer walk has fewer starts to pay for, and a shorter one evens out the waves. The blocks fill whole ones.
inline int count_slot_runs(const depthwise::Layout& layout, int wave_blocks) {
  constexpr int64_t kMostRuns = 16;
  if (!layout.has_one_stack()) return 1;  // each run starts afresh, and neighbouring slots share its pixels
  const int64_t channel_blocks = layout.channel_blocks.value();
  const int64_t slot_rows = ceil_div(layout.run_count, layout.block_slots);
  const int64_t waves = ceil_div(slot_rows * channel_blocks, wave_blocks * kMostRuns);
  return static_cast<int>(ceil_div(slot_rows, larger<int64_t>(waves * wave_blocks / channel_blocks, 1)));
}

// The groups become the columns of a single product.
inline void plan_depthwise(ConvPlan& plan, const ConvProblem& problem, const ProductKind& kind, const Gpu& gpu) {
  plan.method = ConvMethod::kDepthwise;
  plan.depthwise = {problem.positions, problem.terms, problem.slides[2], problem.groups};
  const int image_sizes[4] = {problem.image_size(0), problem.image_size(1), problem.image_size(2),
                              problem.image_size(3)};
  plan_vectors(plan.reading.image, plan.image, image_sizes, problem.groups, kind.operand_bytes);
  plan_vectors(plan.writing.b, plan.b, kind.sums_positions ? problem.positions : problem.terms, problem.groups,
               kind.operand_bytes);
  plan.writing.columns = std::exchange(plan.writing.groups, 1);
  plan.writing.out.channel_stride = problem.out.group_stride;
  for (Laid& tensor : plan.writing.further) tensor.channel_stride = tensor.group_stride;
  plan.shape = shape_of(plan.writing, plan.term_extents, kind.sums_positions);

  depthwise::Layout& layout = plan.depthwise;
  const int wave = gpu.multiprocessors * depthwise::resident_blocks(kind.operand_bytes);
  layout.slot_runs = count_slot_runs(layout, wave);
  const int slots = kind.sums_positions ? layout.segment_count : ceil_div(layout.run_count, layout.slot_runs);
  const int64_t blocks = int64_t{layout.channel_blocks.value()} * ceil_div(slots, layout.block_slots);
  if (blocks > INT32_MAX) fail({"a depthwise convolution may have at most 2**40 results"});
  plan.gemm.blocks = static_cast<int>(blocks);
  split_long_sum(plan, kind, wave / plan.gemm.blocks);
}

inline void plan_direct(ConvPlan& plan, const ProductKind& kind, const Gpu& gpu) {
  constexpr int64_t kResultsPerBlock = 512;
  plan.method = ConvMethod::kDirect;
  plan.shape = shape_of(plan.writing, plan.term_extents, kind.sums_positions);
  split_long_sum(plan, kind, int64_t{gpu.multiprocessors} * 4 / ceil_div(plan.shape.elements(), kResultsPerBlock));
  plan_b(plan, plan.writing, kind, false);
}

// The gradient that a filter's gradient multiplies by is packed channels-last, unless it can be read where it lies.
inline Workload workload_of_tiles(const GemmShape& shape, const ConvProblem& problem, const ProductKind& kind,
                                  Family family) {
  const bool has_inner_columns = kind.sums_positions || (problem.b.channel_stride == 1 && problem.columns > 1);
  Workload workload = {shape, family};
  workload.unpadded = shape_of(problem, problem.terms, kind.sums_positions);
  workload.transposes_b = has_inner_columns && kind.reads_transposed();
  workload.inner_axes = {kind.sums_positions ? 'm' : 'k', has_inner_columns ? 'n' : 'k'};
  return workload;
}

inline void plan_tiles(ConvPlan& plan, const ConvProblem& problem, const Chooser& chooser, Family family) {
  const ProductKind& kind = chooser.kind;
  const int bytes = kind.operand_bytes;
  const Fold fold = family == Family::kSimt ? Fold() : choose_fold(problem, kind);
  if (family != Family::kSimt && (fold.channels > 0 || !has_aligned_pixels(problem, bytes)))
    plan_packed_image(plan, problem, bytes, fold);
  if (family == Family::kSm90 && !suits_im2col_copies(plan.reading, bytes)) family = Family::kSm80;

  // TMA reads a tap in whole lines, and cp.async in 16 bytes.
  const int granule = family == Family::kSm90 ? kLineBytes : family == Family::kSm80 ? 16 : bytes;
  plan.channel_pitch = round_up(plan.reading.terms[3], larger(granule / bytes, fold.elements()));
  if (fold.pairs_rows) {
    pair_rows_of_result(plan.writing);
    std::copy_n(plan.writing.terms, 4, plan.term_extents);
  }
  plan.term_extents[3] = fold.channels > 0 ? fold.channels : plan.channel_pitch;
  if (fold.channels > 0) plan.term_extents[fold.pairs_rows ? 1 : 2] = plan.channel_pitch / fold.elements();
  check_filter_size(plan.term_extents);
  plan.shape = shape_of(problem, plan.term_extents, kind.sums_positions);
  plan.gemm = schedule_kernel(plan.shape, kind, chooser.gpu,
                              chooser.choose(workload_of_tiles(plan.shape, problem, kind, family)));
  plan_b(plan, plan.writing, kind, family != Family::kSimt);
}

inline void plan_merged_tiles(ConvPlan& plan, const ConvProblem& problem, const Chooser& chooser, Family family,
                              int count) {
  const ConvProblem merged = merge_groups(problem, count);
  plan.reading = plan.writing = merged;
  plan_tiles(plan, merged, chooser, family);
  plan.gemm.merged_groups = count;
}

// The pixels of an input gradient that no tap reaches can be most of it. Hopper's kernel stores them fastest.
inline void plan_empty_sum(ConvPlan& plan, const Chooser& chooser) {
  plan.shape = shape_of(plan.writing, plan.term_extents, false);
  plan.gemm = schedule_kernel(plan.shape, chooser.kind, chooser.gpu, chooser.choose({plan.shape, Family::kSm90}));
}

inline void reserve_workspace(ConvPlan& plan, const ConvProblem& problem, const ProductKind& kind) {
  size_t& workspace = plan.gemm.workspace_bytes;
  for (PackPlan* pack : {&plan.image, &plan.b}) {
    if (!pack->needed) continue;
    if (pack->stride_of(0) > INT32_MAX) fail({"an image, or a group's filters, may have at most 2**31 elements"});
    pack->workspace_offset = reserve(workspace, pack->stride_of(0) * pack->axes[0].extent * kind.operand_bytes);
  }
  if (plan.copies_fill()) plan.fill_offset = reserve(workspace, 16);
  if (problem.scatter.data != nullptr)
    plan.last_writers_offset = reserve(workspace, 4 * problem.scatter.table_rows + 4);
  reserve_partials(plan.gemm, plan.shape, kind);
}

}  // namespace detail

inline ConvPlan plan_conv(const ConvProblem& problem, const Chooser& chooser) {
  constexpr int kLargestDirectGroup = 16;
  const ProductKind& kind = chooser.kind;
  const Gpu& gpu = chooser.gpu;
  ConvPlan plan = {problem, problem, problem.terms[3]};
  std::copy_n(problem.terms, 4, plan.term_extents);
  const bool gathers = problem.gather.data != nullptr;
  const bool is_indexed = gathers || problem.scatter.data != nullptr;
  const bool is_empty = count_of(problem.positions) == 0 || count_of(problem.terms) == 0 ||
                        (gathers && problem.gather.table_rows == 0) || problem.slides[0].size == 0 ||
                        problem.slides[1].size == 0 || problem.slides[2].size == 0;
  Family family = kind.best_within(usable_family(gpu));
  const bool has_no_taps = count_of(problem.terms) == 0 && !kind.sums_positions && problem.groups == 1 && !is_indexed;
  const bool only_stores = has_no_taps && family == Family::kSm90;
  if (is_empty) family = Family::kSimt;
  const int64_t group_size = int64_t{problem.terms[3]} * problem.columns;
  const bool is_dense_on_tensor_cores = family != Family::kSimt && !is_indexed;
  const bool may_keep_window = is_dense_on_tensor_cores && kind.has_window_kernel();
  const bool may_merge = is_dense_on_tensor_cores && kind.sums_positions;
  const int bytes = kind.operand_bytes;

  if (only_stores) {
    detail::plan_empty_sum(plan, chooser);
  } else if (const auto layout = may_keep_window ? window::choose_layout(problem, bytes, gpu) : std::nullopt) {
    detail::plan_window(plan, *layout, gpu);
  } else if (!is_indexed && !is_empty && detail::suits_depthwise_kernels(problem)) {
    detail::plan_depthwise(plan, problem, kind, gpu);
  } else if (const auto tiling = may_keep_window ? detail::choose_narrow_tiling(problem, chooser) : std::nullopt) {
    detail::plan_narrow(plan, problem, *tiling, bytes);
  } else if (const int count = may_merge ? detail::choose_groups_to_merge(problem, bytes) : 1; count > 1) {
    detail::plan_merged_tiles(plan, problem, chooser, family, count);
  } else if (problem.groups > 1 && group_size <= kLargestDirectGroup) {
    detail::plan_direct(plan, kind, gpu);
  } else {
    detail::plan_tiles(plan, problem, chooser, family);
  }
  detail::reserve_workspace(plan, problem, kind);
  plan.gemm.follows_sibling = problem.is_later_phase && plan.gemm.workspace_bytes == 0;
  return plan;
}

}  // namespace opforge
