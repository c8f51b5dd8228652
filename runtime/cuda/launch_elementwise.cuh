// Runs an elementwise op on the GPU. An op's .cu file includes this and instantiates run_on_gpu for its epilogues.
#pragma once

#include "device.cuh"
#include "elementwise.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace elementwise {

template <typename T, int kLength>
Operand describe(const Strided& tensor) {
  bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % (kLength * sizeof(T)) == 0;
  for (int axis = 1; axis < kMaxElementwiseRank; ++axis) aligned = aligned && tensor.strides[axis] % kLength == 0;
  return {tensor, aligned && tensor.strides[0] == 1};
}

template <typename Epilogue, typename... In, int... kPosition>
Arguments<Epilogue> make_arguments(InputList<In...>, Indices<kPosition...>, const Epilogue& epilogue,
                                   const ElementwiseProblem& problem) {
  constexpr int kLength = kRunLength<Epilogue>;
  const int runs_per_row = ceil_div(problem.sizes[0], kLength);
  Arguments<Epilogue> arguments = {epilogue,
                                   problem.sizes[0],
                                   runs_per_row * problem.rows(),
                                   {Divisor(runs_per_row)},
                                   describe<typename Epilogue::Result, kLength>(problem.out),
                                   {describe<typename In::Element, kLength>(problem.inputs[kPosition])...}};
  for (int axis = 1; axis < problem.rank; ++axis) arguments.extents[axis] = Divisor(problem.sizes[axis]);
  return arguments;
}

}  // namespace elementwise

template <typename Epilogue>
void run_on_gpu(const Epilogue& epilogue, const ElementwiseProblem& problem, GpuContext& context) {
  using Inputs = typename Epilogue::Inputs;
  const Launcher launcher(context);
  const auto arguments = elementwise::make_arguments(Inputs{}, typename Inputs::Positions{}, epilogue, problem);
  const Grid grid = {ceil_div(arguments.runs, elementwise::kThreads * elementwise::kRunsPerThread),
                     elementwise::kThreads};
  // Nearly every call comes down to one or two axes, and is spared the index arithmetic of six.
  if (problem.rank <= 2) {
    launcher.launch<elementwise::map<Epilogue, 2>>(grid, arguments);
  } else {
    launcher.launch<elementwise::map<Epilogue, kMaxElementwiseRank>>(grid, arguments);
  }
}

}  // namespace opforge
