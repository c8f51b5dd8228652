// Runs a convolution's plan on the GPU.
#pragma once

#include "../core/conv_plan.h"
#include "../kernels/preparation.h"
#include "../kernels/small_convolutions.h"
#include "main_kernel.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

constexpr int kMaxGridRows = 65535;

template <typename T, typename Launcher>
void launch_pack(const Launcher& launcher, const PackPlan& plan, void* destination) {
  using Bits = Unsigned<sizeof(T)>;
  constexpr int kLongRun = sizeof(T) == 8 ? 1 : 4;
  const int run = plan.axes[5].extent % kLongRun == 0 ? kLongRun : 1;
  PackArguments arguments = {plan.source, destination, plan.axes[0].extent, static_cast<int>(plan.stride_of(0) / run)};
  for (int axis = 0; axis < 6; ++axis) {
    const PackPlan::Axis& own = plan.axes[axis];
    arguments.strides[axis] = own.stride;
    if (axis >= 1) arguments.sizes[axis - 1] = static_cast<int>(own.size);
    if (axis >= 1) arguments.leads[axis - 1] = own.lead;
    if (axis >= 1) arguments.steps[axis - 1] = axis == 5 ? run : own.step;
    if (axis >= 2) arguments.extents[axis - 2] = Divisor(static_cast<int>(own.extent / (axis == 5 ? run : 1)));
  }
  arguments.pairs_rows = plan.pairs_rows;
  Grid grid = {static_cast<int>(ceil_div<int64_t>(arguments.slab_runs, kPackThreads))};
  grid.rows = static_cast<int>(smaller<int64_t>(ceil_div<int64_t>(arguments.slabs, kPackSlabs), kMaxGridRows));
  if (run == 1) {
    launcher.launch(grid, Pack<Bits, 1>{arguments});
  } else {
    launcher.launch(grid, Pack<Bits, kLongRun>{arguments});
  }
}

template <typename Launcher>
void launch_row_claims(const Launcher& launcher, const ConvProblem& problem, int* last_writers) {
  const auto& strides = problem.out.strides;
  const ClaimArguments arguments = {problem.scatter,
                                    Odometer(problem.positions, problem.positions),
                                    {strides[0], strides[1], strides[2], strides[3]},
                                    last_writers};
  const Grid grid = {ceil_div(static_cast<int>(count_of(problem.positions)), kPackThreads)};
  launcher.launch(grid, ClaimRows<true>{arguments});
  launcher.launch(grid, ClaimRows<false>{arguments});
}

template <typename Epilogue, typename Launcher>
void launch_direct(const Launcher& launcher, const PatchMatrix<typename Epilogue::Product>& a, const Matrix& b,
                   const GemmTask<Epilogue>& task) {
  using Product = typename Epilogue::Product;
  const GemmShape& shape = task.shape;
  const int chunks = ceil_div(shape.batches() * shape.n, direct::kColumns);
  const int64_t items = int64_t{chunks} * ceil_div(shape.m, direct::kRows);
  if (items > INT32_MAX - direct::kThreads) fail({"a convolution of tiny groups may have at most 2**34 results"});
  const Grid grid = {ceil_div(static_cast<int>(items), direct::kBlockItems<Product>), task.schedule.splits()};
  launcher.launch(grid, direct::Convolve<Epilogue>{a, b, task, Divisor(chunks), Divisor(shape.n)});
}

template <typename Result, int kLength, typename... In, int... kPosition>
bool can_finish_by_vector(InputList<In...>, Indices<kPosition...>, const ConvProblem& problem) {
  const auto suits = [&](const Laid& tensor, int bytes) {
    return tensor.data == nullptr || has_vector_runs(tensor, tensor.channel_stride, problem.positions, kLength, bytes);
  };
  return problem.columns % kLength == 0 && suits(problem.out, sizeof(Result)) &&
         ((!In::kByColumn || suits(problem.further[kPosition], sizeof(typename In::Element))) && ...);
}

template <typename Epilogue, int kLength>
bool can_finish_by_vector(const ConvProblem& problem) {
  using Inputs = typename Epilogue::Inputs;
  // Further results are new, and lie as the first does.
  return can_finish_by_vector<ResultAt<Epilogue, 0>, kLength>(Inputs{}, typename Inputs::Positions{}, problem);
}

template <typename Epilogue, typename Product, typename Launcher>
void launch_window(const Launcher& launcher, const ConvPlan& plan, const PatchMatrix<Product>& a,
                   const GemmTask<Epilogue>& task) {
  if constexpr (ProductKind::of<Product>().has_window_kernel()) {
    Grid grid = {plan.gemm.blocks, ceil_div(task.shape.n, plan.window.strips * kStripColumns)};
    grid.shared_bytes = plan.window.shared_bytes(sizeof(typename Product::A));
    const bool by_vector = can_finish_by_vector<Epilogue, kStripLaneColumns>(plan.writing);
    launcher.launch(grid,
                    window::Convolve<Epilogue>{a, plan.writing.b, task.output, plan.window, task.shape.n, by_vector});
  }
}

template <typename Epilogue, typename Launcher>
void launch_narrow(const Launcher& launcher, const ConvPlan& plan, const Patches& patches,
                   const GemmOutput<Epilogue>& output) {
  if constexpr (ProductKind::of<typename Epilogue::Product>().has_narrow_kernel()) {
    const narrow::Layout& layout = plan.narrow;
    const bool by_vector = layout.bundle.columns % kStripLaneColumns == 0 &&
                           can_finish_by_vector<Epilogue, kStripLaneColumns>(plan.writing);
    Grid grid = {plan.gemm.blocks};
    grid.shared_bytes = layout.shared_bytes;
    launcher.launch(grid, narrow::Convolve<Epilogue>{patches, plan.writing.b, output, layout, by_vector});
  }
}

template <int kTaps = depthwise::kShortSegment, typename Epilogue, typename Product, typename Launcher>
void launch_depthwise(const Launcher& launcher, const ConvPlan& plan, const PatchMatrix<Product>& a,
                      const GemmTask<Epilogue>& task) {
  if constexpr (kTaps < depthwise::kLongSegment) {
    if (plan.depthwise.segment_taps > kTaps)
      return launch_depthwise<depthwise::segment_length_for(kTaps + 1)>(launcher, plan, a, task);
  }
  const Grid grid = {plan.gemm.blocks, task.schedule.splits()};
  const depthwise::Arguments<Epilogue> arguments = {a, plan.writing.b, task, plan.depthwise};
  if constexpr (Product::kSumsPositions) {
    launcher.launch(grid, depthwise::SumPositions<Epilogue, kTaps>{arguments});
  } else {
    const bool by_vector = can_finish_by_vector<Epilogue, depthwise::kChannels>(plan.writing);
    launcher.launch(grid, depthwise::Convolve<Epilogue, kTaps>{arguments, by_vector});
  }
}

// The im2col box holds the first pixel of each position; a tap is an offset from it.
inline sm90::TensorMap encode_im2col_map(const Device& device, const ConvProblem& problem, int bytes, int box_pixels) {
  const int64_t channels = int64_t{problem.terms[3]} * problem.groups;
  cuuint64_t sizes[5] = {static_cast<cuuint64_t>(channels)};
  cuuint64_t strides[4];
  cuuint32_t steps[5] = {1, 1, 1, 1, 1};
  int lower[kSpatialAxes];
  int upper[kSpatialAxes];
  const int spatial_axes = needs_flat_map(problem) ? kSpatialAxes - 1 : kSpatialAxes;
  for (int axis = 0; axis <= spatial_axes; ++axis) {
    const int own = axis == spatial_axes ? 0 : 3 - axis;  // the driver counts from the width
    sizes[axis + 1] = problem.image_size(own);
    strides[axis] = sizes[axis + 1] == 1 ? round_up<int64_t>(channels * bytes, 16) : problem.image.strides[own] * bytes;
    if (axis == spatial_axes) break;
    const Slide& slide = problem.slides[2 - axis];
    steps[axis + 1] = slide.stride;
    lower[axis] = -slide.padding;
    upper[axis] = static_cast<int>(upper_corner(slide, problem.positions[3 - axis]));
  }
  CUtensorMap map;
  check_map(device.encode_im2col(&map, sm90::map_type(bytes, bytes == 4), spatial_axes + 2, problem.image.data, sizes,
                                 strides, lower, upper, kLineBytes / bytes, box_pixels, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return bit_cast<sm90::TensorMap>(map);
}

// The first operand, as each family's kernel takes it.
template <typename Product>
struct PatchSource {
  const ConvPlan& plan;
  PatchMatrix<Product> matrix;
  const void* fill;

  sm90::PatchOperand for_sm90(const Device& device, const KernelChoice& kernel) const {
    const int box_pixels = Product::kSumsPositions ? kPanelLines : kernel.tile.rows;
    return {encode_im2col_map(device, plan.reading, sizeof(typename Product::A), box_pixels),
            kernel.tile.rows * kLineBytes,
            Product::kSumsPositions,
            matrix.patches,
            plan.b_by_taps,
            plan.reverses_taps,
            needs_flat_map(plan.reading)};
  }
  GemmShape shape_of_b() const {
    const int* terms = plan.reading.terms;
    return plan.b_by_taps ? GemmShape{1, plan.shape.n, terms[3], terms[1], terms[2]} : plan.shape;
  }
  sm80::PatchOperand for_sm80() const { return {matrix.patches, fill, Product::kSumsPositions}; }
  PatchMatrix<Product> for_simt() const { return matrix; }
};

}  // namespace detail

template <typename Launcher, typename Epilogue>
void launch(const Launcher& launcher, const Epilogue& epilogue, const ConvProblem& problem) {
  using Product = typename Epilogue::Product;
  using A = typename Product::A;
  ConvPlan plan = plan_conv(problem, detail::chooser_for<Epilogue>(launcher.device(), launcher.context()));
  char* workspace = detail::take_workspace(plan.gemm.workspace_bytes, launcher.context());

  if (plan.image.needed) {
    plan.reading.image.data = workspace + plan.image.workspace_offset;
    detail::launch_pack<A>(launcher, plan.image, plan.reading.image.data);
  }
  if (plan.b.needed) {
    plan.gemm.b.matrix.data = plan.writing.b.data = workspace + plan.b.workspace_offset;
    detail::launch_pack<A>(launcher, plan.b, plan.gemm.b.matrix.data);
  }
  const A fill = round_to<A>(problem.fill);
  using Bits = Unsigned<sizeof(A)>;
  auto* fill_chunk = reinterpret_cast<Bits*>(workspace + plan.fill_offset);
  if constexpr (Product::kOnTensorCores) {
    if (plan.copies_fill()) launcher.launch({1}, WriteFill<Bits>{fill_chunk, bit_cast<Bits>(fill)});
  }
  auto* last_writers = reinterpret_cast<int*>(workspace + plan.last_writers_offset);
  if (problem.scatter.data != nullptr) detail::launch_row_claims(launcher, problem, last_writers);

  const GemmTask<Epilogue> task = detail::make_task(
      plan.shape, plan.gemm, output_of(epilogue, plan.writing, plan.term_extents, last_writers), workspace);
  const detail::PatchSource<Product> a = {plan, {patches_of(plan.reading, plan.channel_pitch), fill}, fill_chunk};
  if (plan.method == ConvMethod::kTiles) detail::launch_main(launcher, plan.gemm, a, task);
  if (plan.method == ConvMethod::kWindow) detail::launch_window(launcher, plan, a.matrix, task);
  if (plan.method == ConvMethod::kNarrow) detail::launch_narrow(launcher, plan, a.matrix.patches, task.output);
  if constexpr (Product::kHasChannelGroups) {
    if (plan.method == ConvMethod::kDepthwise) detail::launch_depthwise(launcher, plan, a.matrix, task);
    if (plan.method == ConvMethod::kDirect) detail::launch_direct(launcher, a.matrix, plan.gemm.b.matrix, task);
  }
  const MergedGroups merged =
      plan.gemm.merged_groups > 1 ? MergedGroups{problem.terms[3], Divisor(problem.columns)} : MergedGroups();
  detail::launch_reduction(launcher, task, merged);
}

}  // namespace opforge
