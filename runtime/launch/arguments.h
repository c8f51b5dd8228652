// Fills in what each family's main kernel takes for one problem.
#pragma once

#include "tensor_map.h"

namespace opforge OPFORGE_HIDDEN {
namespace detail {

// A full-sized input must be dense, and aligned for the way that it is read.
template <typename In, typename Epilogue>
bool suits_register_loads(const Matrix& input, int columns) {
  constexpr int kBytes = sizeof(typename In::Element);
  if (!kIsPerElement<In> || input.data == nullptr) return true;
  bool by_lines = false;
  for_each_result<Epilogue>(
      [&](auto nth) { by_lines = by_lines || sm90::kIsReadByLines<In, ResultAt<Epilogue, decltype(nth)::kIndex>>; });
  const int64_t lengths = input.row_stride | input.inner_stride | input.outer_stride | columns;
  return input.column_stride == 1 &&
         (reinterpret_cast<uintptr_t>(input.data) | lengths * kBytes) % (by_lines ? 16 : 2 * kBytes) == 0;
}

// Each eight rows of a column are one aligned chunk, or none of them is stored.
template <int kTensors>
bool has_aligned_columns(const RowMap<kTensors>& map, const Matrix& result) {
  const int64_t(&strides)[4] = map.strides[0];
  const int64_t lengths =
      map.rows.limit(3) | strides[0] | strides[1] | strides[2] | result.column_stride | result.inner_stride;
  return strides[3] == 1 && (reinterpret_cast<uintptr_t>(result.data) | 2 * lengths) % 16 == 0;
}

// Rows that no single stride reaches must each start on 16 bytes too.
template <typename Result, typename Epilogue>
bool is_aligned_result(const GemmOutput<Epilogue>& output, const Matrix& result, const GemmShape& shape) {
  constexpr int kBytes = sizeof(Result);
  if constexpr (sm90::kStoresTransposed<typename Epilogue::Product, Result>) {
    return has_aligned_columns(output.map, result);
  } else {
    bool aligned =
        shape.n % (16 / kBytes) == 0 && has_aligned_rows(result, output.has_even_rows() ? shape.m : 1, shape.n, kBytes);
    if constexpr (Epilogue::Product::kReadsPatches) {
      for (const int64_t stride : output.map.strides[0]) aligned = aligned && stride * kBytes % 16 == 0;
      aligned = aligned && output.map.scatter.data == nullptr;
    }
    return aligned;
  }
}

template <typename Epilogue>
bool has_aligned_results(const GemmOutput<Epilogue>& output, const GemmShape& shape) {
  bool aligned = true;
  for_each_result<Epilogue>([&](auto nth) {
    constexpr int kIndex = decltype(nth)::kIndex;
    aligned = aligned && is_aligned_result<ResultAt<Epilogue, kIndex>>(output, output.results[kIndex], shape);
  });
  return aligned;
}

template <typename Epilogue, typename... In, int... kPosition>
bool can_finish_in_registers(InputList<In...>, Indices<kPosition...>, const GemmTask<Epilogue>& task) {
  const GemmOutput<Epilogue>& output = task.output;
  const bool has_dense_rows = !Epilogue::Product::kReadsPatches && output.results[0].column_stride == 1;
  return task.partials == nullptr && (has_dense_rows || has_aligned_results(output, task.shape)) &&
         (suits_register_loads<In, Epilogue>(output.inputs[kPosition], task.shape.n) && ...) &&
         (output.has_even_rows() || ((!In::kByRow || output.inputs[kPosition].data == nullptr) && ...));
}

// For a launch of one wave, whose blocks all start with these lines. There is one for each thread that prefetches.
inline void describe_openings(Opening* openings, const GemmPlan& plan, const GemmShape& shape, const ProductKind& kind,
                              int block_threads) {
  if (shape.batches() > 1 || plan.kernel.splits > 1 || plan.kernel.tail.exists() || plan.follows_sibling) return;
  const int steps = plan.blocks * block_threads / (shape.m + kind.products * shape.n);
  const auto open = [&](const OperandPlan& operand, int rows) {
    return Opening(operand.matrix, operand.transposed, rows, shape.k, kind.operand_bytes, operand.repacked ? 0 : steps);
  };
  openings[0] = open(plan.a, shape.m);
  for (int i = 0; i < kind.products; ++i) openings[1 + i] = open(i == 0 ? plan.b : plan.second_b, shape.n);
}

// Each returns what a stage holds of B.
template <typename Source, typename Epilogue>
int describe_operands(sm90::Arguments<Epilogue>& arguments, const Device& device, const GemmPlan& plan,
                      const Source& a) {
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  const GemmShape& shape = arguments.task.shape;
  const KernelChoice& kernel = plan.kernel;
  if (shape.k == 0) return 0;
  arguments.a = a.for_sm90(device, kernel);
  for (int i = 0; i < kKind.products; ++i) {
    arguments.b[i] = sm90::describe_operand(device, i == 0 ? plan.b : plan.second_b, shape.n,
                                            {kernel.tile.columns / kKind.products, kernel.cluster.rows}, a.shape_of_b(),
                                            kKind.operand_bytes);
    arguments.b[i].is_streamed = streams_b(shape, kKind, kernel);
  }
  return kKind.products * arguments.b[0].bytes;
}

template <typename Epilogue>
int describe_flipped_operands(sm90::Arguments<Epilogue>& arguments, const Device& device, const GemmPlan& plan) {
  const TileShape tile = arguments.tile;
  if constexpr (sm90::kCanFlip<Epilogue>) {
    constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
    const GemmShape& shape = arguments.task.shape;
    const auto describe = [&](const OperandPlan& operand, int rows, sm90::Share share) {
      return sm90::describe_operand(device, operand, rows, share, shape, kKind.operand_bytes);
    };
    arguments.is_flipped = true;
    arguments.a = describe(plan.b, shape.n, {tile.rows, arguments.cluster.columns});
    arguments.a.is_streamed = streams_b(shape, kKind, plan.kernel);
    const int step = sm90::kSizesLoads<Epilogue> ? kTileWidthStep : tile.columns;
    for (int i = 0; i * step < tile.columns; ++i)
      arguments.b[i] = describe(plan.a, shape.m, {smaller((i + 1) * step, tile.columns), arguments.cluster.rows});
    for (Matrix& input : arguments.task.output.inputs) input = transpose(input);
  }
  return tile.columns * kLineBytes;
}

// The type of the tile chooses the family.
template <int kRows, int kColumns, typename Source, typename Epilogue>
sm90::Arguments<Epilogue> describe_problem(sm90::Layout<kRows, kColumns> /*tile*/, const Device& device,
                                           const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  using Inputs = typename Epilogue::Inputs;
  constexpr ProductKind kKind = ProductKind::of<typename Epilogue::Product>();
  using Tile = sm90::Layout<kRows, kColumns>;
  const GemmShape& shape = task.shape;
  const KernelChoice& kernel = plan.kernel;
  const bool keeps_b = can_keep_b(shape, kKind, kernel, plan.b.transposed);
  const KernelChoice multiplied = as_multiplied(kernel);
  sm90::Arguments<Epilogue> arguments = {{}, {}, {}, task, multiplied.tile, multiplied.cluster};
  const int b_bytes = kernel.is_flipped ? describe_flipped_operands(arguments, device, plan)
                                        : describe_operands(arguments, device, plan, a);
  arguments.memory = Tile::divide_memory(multiplied.tile.rows * kLineBytes + b_bytes);
  if (keeps_b) arguments.memory.stages -= arguments.memory.stages % kKind.count_steps(Family::kSm90, shape.k);
  arguments.keeps_b = keeps_b;
  if (task.schedule.count() * kernel.cluster.area() > plan.blocks)
    arguments.lone_steps =
        count_lone_steps(shape, kKind, kernel, plan.a.transposed || plan.b.transposed, arguments.memory.stages);
  else if constexpr (sm90::kHasOpenings<typename Epilogue::Product>)
    describe_openings(arguments.openings, plan, shape, kKind, Tile::kConsumerThreads);
  const bool in_registers = can_finish_in_registers(Inputs{}, typename Inputs::Positions{}, task);
  arguments.finishes_by_rows = in_registers && !kernel.is_flipped;
  arguments.follows_sibling = plan.follows_sibling;
  arguments.has_result_maps = in_registers && task.output.has_even_rows() && has_aligned_results(task.output, shape) &&
                              !sm90::kStoresTransposed<typename Epilogue::Product, ResultAt<Epilogue, 0>>;
  if (!arguments.has_result_maps) return arguments;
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

template <typename Source, typename Epilogue>
simt::Arguments<Epilogue> describe_in_place(const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  simt::Arguments<Epilogue> arguments = {a.for_simt(), {plan.b.matrix}, task};
  if constexpr (Epilogue::Product::kCount == 2) arguments.b[1] = plan.second_b.matrix;
  return arguments;
}

template <int kRows, int kColumns, typename Source, typename Epilogue>
simt::Arguments<Epilogue> describe_problem(simt::Layout<kRows, kColumns> /*tile*/, const Device& /*device*/,
                                           const GemmPlan& plan, const Source& a, const GemmTask<Epilogue>& task) {
  return describe_in_place(plan, a, task);
}

}  // namespace detail
}  // namespace opforge
