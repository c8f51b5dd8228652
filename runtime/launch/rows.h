// Runs an op with reductions or several results on the GPU.
#pragma once

#include "../kernels/rows.h"
#include "device.h"

namespace opforge OPFORGE_HIDDEN {
namespace rows {

inline Operand describe(const Laid& tensor, const int* sizes, int element_bytes) {
  return {tensor, has_vector_runs(tensor, tensor.channel_stride, sizes, kRunLength, element_bytes)};
}

// Returns whether all that run along the rows do so by vector.
template <typename... Each, int... kPosition>
bool describe_all(InputList<Each...> /*list*/, Indices<kPosition...> /*positions*/, [[maybe_unused]] const int* sizes,
                  [[maybe_unused]] const Laid* tensors, [[maybe_unused]] Operand* operands) {
  ((operands[kPosition] = describe(tensors[kPosition], sizes, sizeof(typename Each::Element))), ...);
  return ((!Each::kByColumn || tensors[kPosition].data == nullptr || operands[kPosition].by_vector) && ...);
}

inline int count_row_threads(int64_t wanted) {
  if (wanted > kWarpSize) return round_up(static_cast<int>(smaller<int64_t>(wanted, kMostThreads)), kWarpSize);
  int threads = 1;
  while (threads < wanted) threads *= 2;
  return threads;
}

// A block that computes has no loads in flight, so it asks for a later block's. This distance is tuned to Hopper's L2.
inline int count_rows_ahead(const Gpu& gpu, int64_t row_bytes) {
  constexpr int64_t kBytesEach = 32 << 10;
  if (gpu.best_family != Family::kSm90 || row_bytes == 0) return 0;
  return static_cast<int>(kBytesEach * gpu.multiprocessors / row_bytes);
}

}  // namespace rows

template <typename Launcher, typename Epilogue>
void launch(const Launcher& launcher, const Epilogue& epilogue, const RowProblem& problem) {
  using Inputs = typename Epilogue::Inputs;
  using Results = typename Epilogue::Results;
  constexpr int kLeastBlockThreads = 128;
  const auto wanted = ceil_div<int64_t>(problem.length, rows::kRuns<Epilogue> * rows::kRunLength);
  const int threads = rows::count_row_threads(wanted);
  rows::Arguments<Epilogue> arguments = {
      epilogue,
      problem.length,
      Odometer(problem.sizes, problem.sizes),
      Divisor(threads),
      larger(kLeastBlockThreads / threads, 1),
      rows::count_rows_ahead(launcher.device().gpu, problem.length * rows::kHeldBytes<Epilogue>)};
  const bool writes_vectors =
      rows::describe_all(Results{}, typename Results::Positions{}, problem.sizes, problem.results, arguments.results);
  const bool reads_vectors =
      rows::describe_all(Inputs{}, typename Inputs::Positions{}, problem.sizes, problem.inputs, arguments.inputs);

  Grid grid = {ceil_div(problem.rows(), arguments.block_rows)};
  grid.threads = threads * arguments.block_rows;
  if (wanted <= threads && problem.rows() == problem.sizes[3] && problem.length % rows::kRunLength == 0 &&
      reads_vectors && writes_vectors) {
    launcher.launch(grid, rows::Passes<Epilogue, true>{arguments});
  } else {
    launcher.launch(grid, rows::Passes<Epilogue, false>{arguments});
  }
}

}  // namespace opforge
