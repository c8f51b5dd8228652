// The end of a convolution whose threads each hold a run of neighbouring columns: no shared memory is needed.
#pragma once

#include "../core/problem.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// A run of one row. With `by_vector`, it is whole, dense and aligned in the result and in every input.
struct ColumnRun {
  int first;
  int count;  // of the columns from there on
  bool by_vector;
};

template <typename In, int kLength>
struct InputRun {
  using T = typename In::Element;
  static constexpr int kHeld = In::kByColumn ? kLength : 1;
  Packed<T, kHeld> elements = {};

  OPFORGE_DEVICE InputRun(const Matrix& input, int64_t row_offset, const ColumnRun& run) {
    if (input.data == nullptr) return;
    const T* source = static_cast<const T*>(input.data) + (In::kByRow ? row_offset : 0);
    if (kHeld == 1 || run.by_vector) {
      elements = *reinterpret_cast<const Packed<T, kHeld>*>(source + (In::kByColumn ? run.first : 0));
      return;
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      elements.fill(i, source[(run.first + smaller(i, run.count - 1)) * input.column_stride]);
  }

  OPFORGE_DEVICE auto operator[](int index) const { return widen(elements[index % kHeld]); }
};

template <typename Epilogue, typename Sum, int kLength, typename... In, int... kPosition>
OPFORGE_DEVICE void finish_run(InputList<In...>, Indices<kPosition...>, const GemmOutput<Epilogue>& output,
                               const Odometer::Digits& position, const ColumnRun& run, const Sum (&sums)[kLength]) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Result = typename Epilogue::Result;
  const auto row = output.locate(output.map.rows.number(position), position);
  if (row.out < 0) return;
  const Packed<Result, kLength> results = [&](const auto&... inputs) {
    decltype(output.epilogue(Accumulator{}, inputs[0]...)) values[kLength];
#pragma unroll
    for (int i = 0; i < kLength; ++i) values[i] = output.epilogue(static_cast<Accumulator>(sums[i]), inputs[i]...);
    return round_all_to<Result>(values);
  }(InputRun<In, kLength>(output.inputs[kPosition], row.inputs[kPosition], run)...);

  Result* out = static_cast<Result*>(output.out.data) + row.out;
  if (run.by_vector) {
    *reinterpret_cast<Packed<Result, kLength>*>(out + run.first) = results;
    return;
  }
  out += run.first * output.out.column_stride;
#pragma unroll
  for (int i = 0; i < kLength; ++i, out += output.out.column_stride) {
    if (i < run.count) *out = results[i];
  }
}

// `position_of(row)` says where each of a thread's rows belongs. The loop stays rolled, as in finish_fragments.
template <typename Epilogue, typename Sum, int kRows, int kLength, typename PositionOf>
OPFORGE_DEVICE void finish_runs(const GemmOutput<Epilogue>& output, const ColumnRun& run,
                                const Sum (&sums)[kRows][kLength], PositionOf position_of) {
  using Inputs = typename Epilogue::Inputs;
  constexpr int kTogether = 2;
  if (run.count <= 0) return;
#pragma unroll 1
  for (int row = 0; row < kRows; row += kTogether) {
    Sum own[kTogether][kLength];
#pragma unroll
    for (int candidate = 0; candidate < kRows; candidate += kTogether) {
      if (candidate != 0 && candidate != row) continue;
#pragma unroll
      for (int i = 0; i < kTogether * kLength; ++i)
        own[i / kLength][i % kLength] = sums[candidate + i / kLength][i % kLength];
      asm volatile("" ::: "memory");
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const Odometer::Digits position = position_of(row + i);
      if (position.inside) finish_run(Inputs{}, typename Inputs::Positions{}, output, position, run, own[i]);
    }
  }
}

}  // namespace opforge
