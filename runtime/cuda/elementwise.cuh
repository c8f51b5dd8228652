// The elementwise kernel. A thread takes runs of neighbouring results;
// each tensor is read by vector, broadcast or gathered, as its own layout allows.
#pragma once

#include "../kernels/elementwise.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace elementwise {

// Where a run starts, and how many of its elements exist.
template <int kRank>
struct Run {
  uint32_t index[kRank];
  int length;

  template <typename T>
  OPFORGE_DEVICE T* in(const Operand& operand) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) offset += index[axis] * operand.tensor.strides[axis];
    return static_cast<T*>(operand.tensor.data) + offset;
  }
};

template <int kRank, typename Epilogue>
OPFORGE_DEVICE Run<kRank> locate(const Arguments<Epilogue>& arguments, int number) {
  Run<kRank> run;
  int rest = number;
#pragma unroll
  for (int axis = 0; axis < kRank - 1; ++axis) {
    const Divisor::Result divided = arguments.extents[axis].divide(rest);
    run.index[axis] = divided.remainder;
    rest = divided.quotient;
  }
  run.index[kRank - 1] = rest;
  run.index[0] *= kRunLength<Epilogue>;
  run.length = number < arguments.runs
                   ? smaller(kRunLength<Epilogue>, arguments.row_length - static_cast<int>(run.index[0]))
                   : 0;
  return run;
}

// An input that does not vary by column is one value for a run, and so is all that is computed from it alone.
template <typename In, int kLength>
struct Loaded {
  using T = typename In::Element;
  static constexpr int kHeld = In::kByColumn ? kLength : 1;
  Packed<T, kHeld> runs[kRunsPerThread] = {};

  template <int kRank>
  OPFORGE_DEVICE Loaded(const Operand& input, const Run<kRank> (&places)[kRunsPerThread]) {
    if (input.tensor.data == nullptr) return;
#pragma unroll
    for (int r = 0; r < kRunsPerThread; ++r) {
      const T* source = places[r].template in<const T>(input);
      if (kHeld > 1 && input.by_vector && places[r].length == kLength) {
        runs[r] = *reinterpret_cast<const Packed<T, kHeld>*>(source);
      } else {
        runs[r] = read_strided<kHeld>(source, input.tensor.strides[0], places[r].length);
      }
    }
  }

  OPFORGE_DEVICE auto at(int run, int index) const { return widen(runs[run][index % kHeld]); }
};

template <int kRank, typename Epilogue, typename... Inputs>
OPFORGE_DEVICE void compute(const Arguments<Epilogue>& arguments, const Run<kRank> (&places)[kRunsPerThread],
                            const Inputs&... inputs) {
  using Result = typename Epilogue::Result;
  constexpr int kLength = kRunLength<Epilogue>;
#pragma unroll
  for (int r = 0; r < kRunsPerThread; ++r) {
    decltype(arguments.epilogue(inputs.at(0, 0)...)) values[kLength];
#pragma unroll
    for (int i = 0; i < kLength; ++i) values[i] = arguments.epilogue(inputs.at(r, i)...);
    const Packed<Result, kLength> results = round_all_to<Result>(values);

    Result* destination = places[r].template in<Result>(arguments.out);
    if (arguments.out.by_vector && places[r].length == kLength) {
      *reinterpret_cast<Packed<Result, kLength>*>(destination) = results;
    } else {
      write_strided(destination, arguments.out.tensor.strides[0], places[r].length, results);
    }
  }
}

template <int kRank, typename Epilogue, typename... In, int... kPosition>
OPFORGE_DEVICE void map_runs(InputList<In...>, Indices<kPosition...>, const Arguments<Epilogue>& arguments) {
  Run<kRank> places[kRunsPerThread];
#pragma unroll
  for (int r = 0; r < kRunsPerThread; ++r) {
    places[r] = locate<kRank>(arguments, (blockIdx.x * kRunsPerThread + r) * kThreads + threadIdx.x);
  }
  await_previous_kernel();
  compute(arguments, places, Loaded<In, kRunLength<Epilogue>>(arguments.inputs[kPosition], places)...);
}

template <typename Epilogue, typename Inputs, int kRank>
OPFORGE_DEVICE void run(const Map<Epilogue, Inputs, kRank>& arguments) {
  map_runs<kRank>(Inputs{}, typename Inputs::Positions{}, arguments);
}

}  // namespace elementwise
}  // namespace opforge
