// Launches the main kernel that a plan names, and the reduction after it. Products and convolutions differ only in
// the source of their first operand, which gives each family's form of it.
#pragma once

#include "../core/context.h"
#include "tensor_map.h"

#include <atomic>
#include <cstdlib>
#include <iterator>

namespace opforge OPFORGE_HIDDEN {
namespace detail {

inline Gpu gpu_for(const ProductKind& kind, const Device& device, GpuContext& context) {
  static std::atomic<bool> warned;
  Gpu gpu = device.gpu;
  gpu.forced_family = parse_family(std::getenv("OPFORGE_KERNELS"));
  if (kind.on_tensor_cores && device.lacks_sm90a_build && !gpu.forced_family && !warned.exchange(true)) {
    context.warn(
        "this build has no sm_90a code, so a Hopper GPU runs the slower sm80 kernels; "
        "build with TORCH_CUDA_ARCH_LIST=9.0a");
  }
  return gpu;
}

template <typename Epilogue>
Chooser chooser_for(const Device& device, GpuContext& context) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  static thread_local ChoiceMemory memory;
  return {kKind, gpu_for(kKind, device, context), context.tuning(), &memory};
}

inline char* take_workspace(size_t bytes, GpuContext& context) {
  return bytes == 0 ? nullptr : static_cast<char*>(context.workspace(bytes));
}

template <typename Epilogue>
GemmTask<Epilogue> make_task(const GemmShape& shape, const GemmPlan& plan, const GemmOutput<Epilogue>& output,
                             char* workspace) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  const Family family = plan.kernel.family;
  [[maybe_unused]] const auto* spans = reinterpret_cast<const GroupSpan*>(workspace + plan.spans_offset);
  if constexpr (kKind.ragged == Ragged::kRows) {
    return {shape, {shape, result_tile_of(plan.kernel, kKind), kKind.count_steps(family, shape.k), spans}, output};
  } else if constexpr (kKind.ragged == Ragged::kSum) {
    const bool has_lines_along_k = family != Family::kSimt && !(plan.a.transposed && plan.b.transposed);
    return {shape, {plan.schedule, kKind.step_elements(family), has_lines_along_k, spans}, output};
  } else {
    char* partials = plan.schedule.splits() > 1 ? workspace + plan.partials_offset : nullptr;
    return {shape, plan.schedule, output, reinterpret_cast<typename Epilogue::Product::Accumulator*>(partials)};
  }
}

template <typename In>
bool reads_in_pairs(const Matrix& input) {
  return !In::kByColumn || input.data == nullptr ||
         (input.column_stride == 1 && (input.row_stride | input.inner_stride | input.outer_stride) % 2 == 0 &&
          reinterpret_cast<uintptr_t>(input.data) % (2 * sizeof(typename In::Element)) == 0);
}

// Rows that no single stride reaches must each start on 16 bytes too.
template <typename Epilogue>
bool has_aligned_results(const GemmOutput<Epilogue>& output, const GemmShape& shape) {
  bool aligned = true;
  for_each_result<Epilogue>([&](auto nth) {
    constexpr int kBytes = sizeof(ResultAt<Epilogue, decltype(nth)::kIndex>);
    aligned =
        aligned && shape.n % (16 / kBytes) == 0 &&
        has_aligned_rows(output.results[decltype(nth)::kIndex], output.has_even_rows() ? shape.m : 1, shape.n, kBytes);
    if constexpr (Epilogue::Product::kReadsPatches) {
      for (const int64_t stride : output.map.strides[0]) aligned = aligned && stride * kBytes % 16 == 0;
      aligned = aligned && output.map.scatter.data == nullptr;
    }
  });
  return aligned;
}

template <typename Epilogue, typename... In, int... kPosition>
bool can_finish_in_registers(InputList<In...>, Indices<kPosition...>, const GemmTask<Epilogue>& task) {
  const GemmOutput<Epilogue>& output = task.output;
  return task.partials == nullptr && has_aligned_results(output, task.shape) &&
         (reads_in_pairs<In>(output.inputs[kPosition]) && ...) &&
         (output.has_even_rows() || ((!In::kByRow || output.inputs[kPosition].data == nullptr) && ...));
}

// Each family's arguments for one problem, chosen by the type of its tile.
template <int kRows, int kColumns, typename Source, typename Epilogue>
sm90::Arguments<Epilogue> describe_problem(sm90::Layout<kRows, kColumns> /*tile*/, const Device& device,
                                           const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  using Inputs = typename Epilogue::Inputs;
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  using Tile = sm90::Layout<kRows, kColumns>;
  const GemmShape& shape = task.shape;
  const KernelChoice& kernel = plan.kernel;
  const bool keeps_b = can_keep_b(shape, kKind, kernel);
  sm90::Arguments<Epilogue> arguments = {{}, {}, {}, task, kernel.tile, kernel.cluster};
  if (shape.k > 0) arguments.a = a.for_sm90(device, kernel);
  for (int i = 0; shape.k > 0 && i < kKind.products; ++i) {
    arguments.b[i] = sm90::describe_operand(device, i == 0 ? plan.b : plan.second_b, shape.n,
                                            {kernel.tile.columns / kKind.products, kernel.cluster.rows}, a.shape_of_b(),
                                            kKind.operand_bytes);
  }
  arguments.memory = Tile::divide_memory(kernel.tile.rows * kLineBytes + kKind.products * arguments.b[0].bytes);
  if (keeps_b) arguments.memory.stages -= arguments.memory.stages % kKind.count_steps(Family::kSm90, shape.k);
  arguments.keeps_b = keeps_b;
  arguments.finishes_in_registers = can_finish_in_registers(Inputs{}, typename Inputs::Positions{}, task);
  if (!arguments.finishes_in_registers || !task.output.has_even_rows()) return arguments;
  for_each_result<Epilogue>([&](auto nth) {
    constexpr int kBytes = sizeof(ResultAt<Epilogue, decltype(nth)::kIndex>);
    const int line_bytes = Tile::store_box_columns(kKind.products, kBytes) * kBytes;
    arguments.results[decltype(nth)::kIndex] = sm90::encode_map(
        device, {task.output.results[decltype(nth)::kIndex], shape.m, shape.n, kBytes, kPatchRows, false, line_bytes},
        shape);
  });
  return arguments;
}

template <int kRows, int kColumns, typename Source, typename Epilogue>
sm80::Arguments<Epilogue> describe_problem(sm80::Layout<kRows, kColumns> /*tile*/, const Device& /*device*/,
                                           const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  sm80::Arguments<Epilogue> arguments = {a.for_sm80(), {{plan.b.matrix, plan.b.transposed}}, task};
  if constexpr (Epilogue::Product::kCount == 2) arguments.b[1] = {plan.second_b.matrix, plan.second_b.transposed};
  return arguments;
}

template <int kRows, int kColumns, typename Source, typename Epilogue>
simt::Arguments<Epilogue> describe_problem(simt::Layout<kRows, kColumns> /*tile*/, const Device& /*device*/,
                                           const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  simt::Arguments<Epilogue> arguments = {a.for_simt(), {plan.b.matrix}, task};
  if constexpr (Epilogue::Product::kCount == 2) arguments.b[1] = plan.second_b.matrix;
  return arguments;
}

template <typename Type>
struct Named {
  using Kernel = Type;
};

// Calls `visit(tile, Named<kernel>)` for the one that was chosen, of all that the op is built with.
template <typename Epilogue, size_t kNumber = 0, typename Visit>
void with_kernel(const KernelChoice& kernel, const Visit& visit) {
  constexpr Instance kInstance = kInstances[kNumber];
  if constexpr (ProductKind::of<typename Epilogue::Product>().is_built_with(kInstance)) {
    constexpr TileShape kShape = kInstance.largest;
    if (kernel.family == kInstance.family && kInstance.computes(kernel.tile)) {
      if constexpr (kInstance.family == Family::kSm90) {
        using Tile = sm90::Layout<kShape.rows, kShape.columns>;
        return visit(Tile{}, Named<sm90::Gemm<Epilogue, Tile>>{});
      } else if constexpr (kInstance.family == Family::kSm80) {
        using Tile = sm80::Layout<kShape.rows, kShape.columns>;
        return visit(Tile{}, Named<sm80::Gemm<Epilogue, Tile>>{});
      } else {
        using Tile = simt::Layout<kShape.rows, kShape.columns>;
        return visit(Tile{}, Named<simt::Gemm<Epilogue, Tile>>{});
      }
    }
  }
  if constexpr (kNumber + 1 < std::size(kInstances)) with_kernel<Epilogue, kNumber + 1>(kernel, visit);
}

template <typename Epilogue>
void warn_of_unmet_pin(const KernelChoice& kernel, GpuContext& context) {
  static std::atomic<bool> warned;
  const TileShape pinned = context.tuning().pin.tile;
  if (pinned.rows == 0 || pinned == kernel.tile || warned.exchange(true)) return;
  context.warn(explain_unmet_pin(pinned, kernel).c_str());
}

template <typename Source, typename Epilogue, typename Launcher>
void launch_main(const Launcher& launcher, const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  warn_of_unmet_pin<Epilogue>(plan.kernel, launcher.context());
  with_kernel<Epilogue>(plan.kernel, [&](auto tile, auto named) {
    using Kernel = typename decltype(named)::Kernel;
    launcher.launch({plan.blocks, 1, plan.kernel.cluster.area()},
                    Kernel{describe_problem(tile, launcher.device(), plan, a, task)});
  });
}

template <typename Epilogue, typename Launcher>
void launch_reduction(const Launcher& launcher, const GemmTask<Epilogue>& task) {
  if (task.partials == nullptr) return;
  const int blocks = ceil_div(static_cast<int>(task.shape.elements()), kReduceThreads);
  launcher.launch({blocks}, ReduceSplits<Epilogue>{task, Divisor(task.shape.n), Divisor(task.shape.m)});
}

}  // namespace detail
}  // namespace opforge
