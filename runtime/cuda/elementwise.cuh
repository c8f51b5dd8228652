// The elementwise kernel. A thread takes runs of neighbouring results, as long as 16 bytes of the widest tensor;
// each tensor is read by vector, broadcast or gathered, as its own layout allows.
#pragma once

#include "../core/problem.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace elementwise {

constexpr int kThreads = 256;
constexpr int kRunsPerThread = 2;

template <typename Result, typename... In>
OPFORGE_HOST_DEVICE constexpr int run_length(InputList<In...>) {
  int widest = sizeof(Result);
  ((widest = larger<int>(widest, sizeof(typename In::Element))), ...);
  return 16 / widest;
}

template <typename Epilogue>
constexpr int kRunLength = run_length<typename Epilogue::Result>(typename Epilogue::Inputs{});

struct Operand {
  Strided tensor;
  bool by_vector;  // every run is dense and aligned
};

template <typename Epilogue>
struct Arguments {
  Epilogue epilogue;
  int row_length;
  int runs;
  Divisor extents[kMaxElementwiseRank];  // of axis 0 in runs
  Operand out;
  Operand inputs[Epilogue::Inputs::kSlots];
};

// Where a run starts, and how many of its elements exist.
template <int kRank>
struct Run {
  int index[kRank];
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
  run.length = number < arguments.runs ? smaller(kRunLength<Epilogue>, arguments.row_length - run.index[0]) : 0;
  return run;
}

template <typename T, int kLength>
struct Loaded {
  Packed<T, kLength> runs[kRunsPerThread] = {};

  template <int kRank>
  OPFORGE_DEVICE Loaded(const Operand& input, const Run<kRank> (&places)[kRunsPerThread]) {
    if (input.tensor.data == nullptr) return;
    const int64_t stride = input.tensor.strides[0];
#pragma unroll
    for (int r = 0; r < kRunsPerThread; ++r) {
      const T* source = places[r].template in<const T>(input);
      if (input.by_vector && places[r].length == kLength) {
        runs[r] = *reinterpret_cast<const Packed<T, kLength>*>(source);
      } else if (stride == 0) {
        const T value = places[r].length > 0 ? *source : T{};
#pragma unroll
        for (int i = 0; i < kLength; ++i) runs[r].fill(i, value);
      } else {
#pragma unroll
        for (int i = 0; i < kLength; ++i, source += stride) runs[r].fill(i, i < places[r].length ? *source : T{});
      }
    }
  }
};

template <int kRank, typename Epilogue, typename... Inputs>
OPFORGE_DEVICE void compute(const Arguments<Epilogue>& arguments, const Run<kRank> (&places)[kRunsPerThread],
                            const Inputs&... inputs) {
  using Result = typename Epilogue::Result;
  constexpr int kLength = kRunLength<Epilogue>;
#pragma unroll
  for (int r = 0; r < kRunsPerThread; ++r) {
    decltype(arguments.epilogue(widen(inputs.runs[0][0])...)) values[kLength];
#pragma unroll
    for (int i = 0; i < kLength; ++i) values[i] = arguments.epilogue(widen(inputs.runs[r][i])...);
    const Packed<Result, kLength> results = round_all_to<Result>(values);

    Result* destination = places[r].template in<Result>(arguments.out);
    if (arguments.out.by_vector && places[r].length == kLength) {
      *reinterpret_cast<Packed<Result, kLength>*>(destination) = results;
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i, destination += arguments.out.tensor.strides[0]) {
        if (i < places[r].length) *destination = results[i];
      }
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
  compute(arguments, places,
          Loaded<typename In::Element, kRunLength<Epilogue>>(arguments.inputs[kPosition], places)...);
}

// Axes past the problem's rank have extent 1.
template <typename Epilogue, int kRank>
__global__ void __launch_bounds__(kThreads) map(const __grid_constant__ Arguments<Epilogue> arguments) {
  map_runs<kRank>(typename Epilogue::Inputs{}, typename Epilogue::Inputs::Positions{}, arguments);
}

}  // namespace elementwise
}  // namespace opforge
