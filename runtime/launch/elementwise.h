// Runs an elementwise op on the GPU.
#pragma once

#include "../kernels/elementwise.h"
#include "device.h"

namespace opforge OPFORGE_HIDDEN {
namespace elementwise {

template <typename T, int kLength>
Operand describe(const Strided& tensor) {
  bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % (kLength * sizeof(T)) == 0;
  for (int axis = 1; axis < kMaxElementwiseRank; ++axis) aligned = aligned && tensor.strides[axis] % kLength == 0;
  return {tensor, aligned && tensor.strides[0] == 1};
}

template <typename Epilogue, typename... In, int... kPosition, typename Launcher>
void launch(InputList<In...>, Indices<kPosition...>, const Epilogue& epilogue, const ElementwiseProblem& problem,
            const Launcher& launcher) {
  constexpr int kLength = kRunLength<Epilogue>;
  const int runs_per_row = ceil_div(problem.sizes[0], kLength);
  Arguments<Epilogue> arguments = {epilogue,
                                   problem.sizes[0],
                                   runs_per_row * problem.rows(),
                                   {Divisor(runs_per_row)},
                                   describe<typename Epilogue::Result, kLength>(problem.out),
                                   {describe<typename In::Element, kLength>(problem.inputs[kPosition])...}};
  for (int axis = 1; axis < problem.rank; ++axis) arguments.extents[axis] = Divisor(problem.sizes[axis]);
  const Grid grid = {ceil_div(arguments.runs, kThreads * kRunsPerThread)};

  // The description's last axis is usually the densest, but not in channels-last; and nearly every call comes down
  // to two or three axes, which is spared the index arithmetic of six.
  using Declared = InputList<In...>;
  using Varying = InputList<PerElement<typename In::Element>...>;
  const bool as_declared = ((In::kByColumn || problem.inputs[kPosition].strides[0] == 0) && ...);
  if (problem.rank <= 2 && as_declared) {
    launcher.launch(grid, Map<Epilogue, Declared, 2>{arguments});
  } else if (problem.rank <= 2) {
    launcher.launch(grid, Map<Epilogue, Varying, 2>{arguments});
  } else if (problem.rank == 3 && as_declared) {
    launcher.launch(grid, Map<Epilogue, Declared, 3>{arguments});
  } else {
    launcher.launch(grid, Map<Epilogue, Varying, kMaxElementwiseRank>{arguments});
  }
}

}  // namespace elementwise

template <typename Launcher, typename Epilogue>
void launch(const Launcher& launcher, const Epilogue& epilogue, const ElementwiseProblem& problem) {
  using Inputs = typename Epilogue::Inputs;
  elementwise::launch(Inputs{}, typename Inputs::Positions{}, epilogue, problem, launcher);
}

}  // namespace opforge
