// The end of a convolution whose threads each hold a run of neighbouring columns: no shared memory is needed.
#pragma once

#include "../core/gemm_output.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// A run of one row. With `by_vector`, it is whole, dense and aligned in the result and in every input.
struct ColumnRun {
  int first;
  int count;  // of the columns from there on
  bool by_vector;
};

// How far one of a thread's rows lies from the position that they are counted from.
struct Displacement {
  static constexpr int kNowhere = 1 << 30;  // as many images as no problem has

  int down;
  int across;
  int images = 0;

  OPFORGE_DEVICE int64_t offset(const int64_t (&strides)[4]) const {
    return images * strides[0] + down * strides[2] + across * strides[3];
  }
};

// One input's elements, row by row. Those of a vector, such as a bias, are read once.
template <typename In, int kLength>
class RunReader {
 public:
  OPFORGE_DEVICE RunReader(const Matrix& input, const int64_t (&strides)[4], const Odometer::Digits& corner,
                           const ColumnRun& run)
      : input_(input),
        strides_(strides),
        run_(run),
        first_(static_cast<const T*>(input.data) + (In::kByRow ? corner.offset(strides) : 0) +
               (In::kByColumn ? run.first * input.column_stride : 0)) {
    if (!In::kByRow) read(first_);
  }

  OPFORGE_DEVICE void fetch(const Displacement& row) {
    if (In::kByRow) read(first_ + row.offset(strides_));
  }

  OPFORGE_DEVICE auto operator[](int index) const { return widen(held_[index % kHeld]); }

 private:
  using T = typename In::Element;
  static constexpr int kHeld = In::kByColumn ? kLength : 1;

  OPFORGE_DEVICE void read(const T* source) {
    held_ = {};
    if (input_.data == nullptr) return;
    held_ = kHeld == 1 || run_.by_vector ? *reinterpret_cast<const Packed<T, kHeld>*>(source)
                                         : read_strided<kHeld>(source, input_.column_stride, run_.count);
  }

  const Matrix& input_;
  const int64_t (&strides_)[4];
  const ColumnRun& run_;
  const T* first_;
  Packed<T, kHeld> held_ = {};
};

template <int kResult, typename Epilogue, typename Sum, int kRows, int kLength, typename Displace, typename... Readers>
OPFORGE_DEVICE void store_runs(const GemmOutput<Epilogue>& output, const Odometer::Digits& corner, const ColumnRun& run,
                               const Sum (&sums)[kRows][kLength], Displace displace, Readers... readers) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Result = ResultAt<Epilogue, kResult>;
  const Matrix& result = output.results[kResult];
  const auto& map = output.map;
  const auto exists = [&](const Displacement& row) {
    return (row.images == 0 || row.images < map.rows.limit(0) - corner.at[0]) &&
           row.down < map.rows.limit(2) - corner.at[2] && row.across < map.rows.limit(3) - corner.at[3];
  };
  Packed<Result, kLength> results[kRows];
#pragma unroll
  for (int index = 0; index < kRows; ++index) {
    if (exists(displace(index))) (readers.fetch(displace(index)), ...);
    decltype(output.template compute<kResult>({}, readers[0]...)) values[kLength];
#pragma unroll
    for (int i = 0; i < kLength; ++i)
      values[i] = output.template compute<kResult>({static_cast<Accumulator>(sums[index][i])}, readers[i]...);
    results[index] = round_all_to<Result>(values);
  }

  Result* first = static_cast<Result*>(result.data) + corner.offset(map.strides[0]) + run.first * result.column_stride;
  if (run.by_vector) {
#pragma unroll
    for (int index = 0; index < kRows; ++index) {
      if (exists(displace(index))) write_whole(first + displace(index).offset(map.strides[0]), results[index]);
    }
    return;
  }
#pragma unroll
  for (int index = 0; index < kRows; ++index) {
    if (!exists(displace(index))) continue;
    write_strided(first + displace(index).offset(map.strides[0]), result.column_stride, run.count, results[index]);
  }
}

template <int kResult, typename Epilogue, typename Sum, int kRows, int kLength, typename Displace, typename... In,
          int... kPosition>
OPFORGE_DEVICE void finish_runs(InputList<In...>, Indices<kPosition...>, const GemmOutput<Epilogue>& output,
                                const Odometer::Digits& corner, const ColumnRun& run, const Sum (&sums)[kRows][kLength],
                                Displace displace) {
  store_runs<kResult>(
      output, corner, run, sums, displace,
      RunReader<In, kLength>(output.inputs[kPosition], output.map.strides[kPosition + 1], corner, run)...);
}

// `displace(index)` says where each row of `sums` lies from the position `corner`. The result is never scattered.
template <int kResult = 0, typename Epilogue, typename Sum, int kRows, int kLength, typename Displace>
OPFORGE_DEVICE void finish_runs(const GemmOutput<Epilogue>& output, const Odometer::Digits& corner,
                                const ColumnRun& run, const Sum (&sums)[kRows][kLength], Displace displace) {
  using Inputs = typename Epilogue::Inputs;
  if (run.count <= 0) return;
  finish_runs<kResult>(Inputs{}, typename Inputs::Positions{}, output, corner, run, sums, displace);
  if constexpr (kResult + 1 < kResultCount<Epilogue>) finish_runs<kResult + 1>(output, corner, run, sums, displace);
}

}  // namespace opforge
