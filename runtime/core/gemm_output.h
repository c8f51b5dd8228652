// The second half of a product: turns a finished sum into an element of each result.
#pragma once

#include "problem.h"

namespace opforge OPFORGE_HIDDEN {

template <typename Epilogue>
struct GemmOutput {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Inputs = typename Epilogue::Inputs;

  struct Sums {
    Accumulator first;
    Accumulator second = 0;  // of a pair of products
  };

  static constexpr bool kMapsRows = Epilogue::Product::kReadsPatches;
  struct NoMap {};

  Epilogue epilogue;
  Matrix results[kResultCount<Epilogue>];  // all with the same strides
  Matrix inputs[Inputs::kSlots];
  Either<kMapsRows, RowMap<1 + Inputs::kCount>, NoMap> map = {};

  GemmOutput() = default;
  OPFORGE_HOST_DEVICE explicit GemmOutput(const Epilogue& function) : epilogue(function) {}

  OPFORGE_HOST_DEVICE GemmOutput(const Epilogue& function, const GemmProblem& problem) : epilogue(function) {
    results[0] = problem.out;
    for (int i = 1; i < kResultCount<Epilogue>; ++i) results[i] = problem.further[Inputs::kCount + i - 1];
    for (int i = 0; i < Inputs::kCount; ++i) inputs[i] = problem.further[i];
  }

  // One result's value, before it is rounded.
  template <int kResult, typename... Values>
  OPFORGE_HOST_DEVICE auto compute(const Sums& sums, Values... values) const {
    if constexpr (Epilogue::Product::kCount == 2) {
      return call<kResult>(sums.first, sums.second, values...);
    } else {
      return call<kResult>(sums.first, values...);
    }
  }

  OPFORGE_HOST_DEVICE bool has_even_rows() const {
    if constexpr (kMapsRows) {
      return map.is_linear;
    } else {
      return true;
    }
  }

  // Where a row starts in the result (negative if it is not stored) and in each input.
  struct RowOffsets {
    int64_t out;
    int64_t inputs[Inputs::kSlots];
  };

  OPFORGE_HOST_DEVICE RowOffsets locate(int row) const {
    RowOffsets offsets = {};
    if constexpr (kMapsRows) {
      const Odometer::Digits digits = map.rows[row];
      offsets.out = map.result_offset(row, digits);
      for (int i = 0; i < Inputs::kCount; ++i) offsets.inputs[i] = digits.offset(map.strides[i + 1]);
    } else {
      offsets.out = row * results[0].row_stride;
      for (int i = 0; i < Inputs::kCount; ++i) offsets.inputs[i] = row * inputs[i].row_stride;
    }
    return offsets;
  }

  template <int kResult>
  OPFORGE_HOST_DEVICE ResultAt<Epilogue, kResult> evaluate(const Sums& sums, BatchIndex batch, const RowOffsets& row,
                                                           int column) const {
    return round_to<ResultAt<Epilogue, kResult>>(
        read_and_compute<kResult>(Inputs{}, typename Inputs::Positions{}, sums, batch, row, column));
  }

  template <int kResult = 0>
  OPFORGE_HOST_DEVICE void store(const Sums& sums, BatchIndex batch, const RowOffsets& row, int column) const {
    if (kMapsRows && row.out < 0) return;
    results[kResult].template at<ResultAt<Epilogue, kResult>>(batch, 0, column)[row.out] =
        evaluate<kResult>(sums, batch, row, column);
    if constexpr (kResult + 1 < kResultCount<Epilogue>) store<kResult + 1>(sums, batch, row, column);
  }

 private:
  template <int kResult, typename... Values>
  OPFORGE_HOST_DEVICE auto call(Values... values) const {
    if constexpr (kResultCount<Epilogue> != 1) {
      return epilogue(Nth<kResult>{}, values...);
    } else {
      return epilogue(values...);
    }
  }

  template <typename In, typename T = typename In::Element>
  OPFORGE_HOST_DEVICE static T read(const Matrix& input, BatchIndex batch, int64_t row_offset, int column) {
    return input.data == nullptr ? T{}
                                 : input.at<const T>(batch, 0, In::kByColumn ? column : 0)[In::kByRow ? row_offset : 0];
  }

  template <int kResult, typename... In, int... kPosition>
  OPFORGE_HOST_DEVICE auto read_and_compute(InputList<In...> /*inputs*/, Indices<kPosition...> /*positions*/,
                                            const Sums& sums, [[maybe_unused]] BatchIndex batch,
                                            [[maybe_unused]] const RowOffsets& row, [[maybe_unused]] int column) const {
    return compute<kResult>(sums, widen(read<In>(inputs[kPosition], batch, row.inputs[kPosition], column))...);
  }
};

}  // namespace opforge
