// The end of a product for any layout of result and inputs: sums pass through shared memory so that a warp
// reads and writes along rows.
#pragma once

#include "../kernels/task.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {

// For kernels that leave a thread one element. `second` is a pair's other sum.
template <typename Epilogue, typename Sum>
OPFORGE_DEVICE void finish_element(const GemmTask<Epilogue>& task, const Work& work, int row, int column, Sum first,
                                   Sum second) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  constexpr int kProducts = Epilogue::Product::kCount;
  if (row >= task.shape.m || column >= task.shape.n) return;
  if (task.is_split()) {
    Accumulator* partials = task.partials + task.partial_index(work.slab, row, column) * kProducts;
    partials[0] = first;
    if constexpr (kProducts == 2) partials[1] = second;
  } else {
    task.output.store({static_cast<Accumulator>(first), static_cast<Accumulator>(second)}, work.batch,
                      task.output.locate(row), column);
  }
}

// Stages the 16 sums that a lane holds of a patch, in the order of mma and wgmma: for each 8 columns,
// a pair in row lane / 4, then a pair 8 rows down. Of two products, each has one half of the patch.
template <typename Accumulator>
OPFORGE_DEVICE void stage_fragments(Accumulator* patch, const Accumulator* left, const Accumulator* right) {
  struct alignas(8) Pair {
    Accumulator first, second;
  };
  Accumulator* corner = patch + lane_index() / 4 * kPatchPitch + lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const Accumulator* pair = (i < 4 ? left : right) + i % 4 * 2;
    *reinterpret_cast<Pair*>(corner + i % 2 * 8 * kPatchPitch + i / 2 * 8) = {pair[0], pair[1]};
  }
}

// One input's elements down a lane's column, fetched several rows at a time so that their latencies overlap.
template <typename In, int kRows>
class ColumnReader {
 public:
  OPFORGE_DEVICE ColumnReader(const Matrix& input, BatchIndex batch, int row, int column)
      : next_(input.at<const T>(batch, In::kByRow ? row : 0, In::kByColumn ? column : 0)),
        stride_(input.row_stride),
        present_(input.data != nullptr) {
    if (!In::kByRow && present_) held_[0] = *next_;
  }

  OPFORGE_DEVICE void fetch(int rows_left) {
    if (In::kByRow && present_) {
#pragma unroll
      for (int i = 0; i < kRows; ++i, next_ += stride_) {
        if (i < rows_left) held_[i] = *next_;
      }
    }
  }

  OPFORGE_DEVICE auto operator[](int row) const { return widen(held_[In::kByRow ? row : 0]); }

 private:
  using T = typename In::Element;
  const T* next_;
  int64_t stride_;
  bool present_;
  T held_[kRows] = {};
};

template <int kResult, int kRows, typename Epilogue, typename Accumulator, typename... Readers>
OPFORGE_DEVICE void store_column(const GemmOutput<Epilogue>& output, ResultAt<Epilogue, kResult>* out, int rows,
                                 const Accumulator* sums, Readers... readers) {
  using Result = ResultAt<Epilogue, kResult>;
  constexpr int kToSecond = Epilogue::Product::kCount == 2 ? kPatchColumns / 2 : 0;
#pragma unroll 1
  for (int left = rows; left > 0; left -= kRows, sums += kRows * kPatchPitch) {
    (readers.fetch(left), ...);
    decltype(output.template compute<kResult>({}, readers[0]...)) values[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      values[i] =
          output.template compute<kResult>({sums[i * kPatchPitch], sums[i * kPatchPitch + kToSecond]}, readers[i]...);
    }
    const Packed<Result, kRows> results = round_all_to<Result>(values);
#pragma unroll
    for (int i = 0; i < kRows; ++i, out += output.results[0].row_stride) {
      if (i < left) *out = results[i];
    }
  }
}

template <int kResult, typename Epilogue, typename Accumulator, typename... In, int... kPosition>
OPFORGE_DEVICE void finish_column(InputList<In...>, Indices<kPosition...>, const GemmOutput<Epilogue>& output,
                                  BatchIndex batch, int first_row, int rows, int column, const Accumulator* sums) {
  constexpr int kRows = sizeof...(In) <= 4 ? 8 : 2;
  auto* out = output.results[kResult].template at<ResultAt<Epilogue, kResult>>(batch, first_row, column);
  store_column<kResult, kRows>(output, out, rows, sums,
                               ColumnReader<In, kRows>(output.inputs[kPosition], batch, first_row, column)...);
}

// For rows that no single stride reaches: each lane locates one row, and tells the others. Lanes run along the
// columns where those are many, and dense in the result, and otherwise down the rows.
template <int kResult, typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void finish_mapped_patch(const GemmTask<Epilogue>& task, BatchIndex batch, int first_row,
                                        int first_column, const Accumulator* patch) {
  using Result = ResultAt<Epilogue, kResult>;
  constexpr int kInFlight = 4;
  const GemmOutput<Epilogue>& output = task.output;
  const Matrix& result = output.results[kResult];
  const int columns = task.shape.n - first_column;
  const bool along_columns = result.column_stride == 1 && columns > kPatchRows;
  const int passes = along_columns ? kPatchRows : smaller(ceil_div(columns, 2), kPatchRows);
  const auto own = output.locate(first_row + lane_index() % kPatchRows);
  Result* out = result.template at<Result>(batch, 0, first_column);

  // What is not stored is computed all the same, from elements that exist: a branch would serialise the loads.
#pragma unroll 1
  for (int base = 0; columns > 0 && base < passes; base += kInFlight) {
    int64_t targets[kInFlight];
    Result results[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int row = along_columns ? base + i : lane_index() % kPatchRows;
      const int column = along_columns ? lane_index() : 2 * (base + i) + lane_index() / kPatchRows;
      auto offsets = own;
      offsets.out = __shfl_sync(~0U, own.out, row);
#pragma unroll
      for (int input = 0; input < Epilogue::Inputs::kCount; ++input) {
        offsets.inputs[input] = __shfl_sync(~0U, own.out < 0 ? 0 : own.inputs[input], row);
      }
      targets[i] = offsets.out >= 0 && column < columns ? offsets.out + column * result.column_stride : -1;
      results[i] = output.template evaluate<kResult>({patch[row * kPatchPitch + column]}, batch, offsets,
                                                     first_column + smaller(column, columns - 1));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (targets[i] >= 0) out[targets[i]] = results[i];
    }
  }
}

// A lane has `rows` of the patch's `sums`, down one column.
template <int kResult = 0, typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void finish_results(const GemmTask<Epilogue>& task, BatchIndex batch, int first_row, int rows,
                                   int first_column, const Accumulator* patch, const Accumulator* sums) {
  using Inputs = typename Epilogue::Inputs;
  if constexpr (Epilogue::Product::kReadsPatches) {
    finish_mapped_patch<kResult>(task, batch, first_row, first_column, patch);
  } else if (rows > 0) {
    const int column = first_column + lane_index() % (kPatchColumns / Epilogue::Product::kCount);
    finish_column<kResult>(Inputs{}, typename Inputs::Positions{}, task.output, batch, first_row, rows, column, sums);
  }
  if constexpr (kResult + 1 < kResultCount<Epilogue>)
    finish_results<kResult + 1>(task, batch, first_row, rows, first_column, patch, sums);
}

// The whole warp calls this after staging; on return the patch may be staged again.
template <typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void finish_patch(const GemmTask<Epilogue>& task, const Work& work, int first_row, int first_column,
                                 int end_column, const Accumulator* patch) {
  constexpr int kProducts = Epilogue::Product::kCount;
  constexpr int kColumns = kPatchColumns / kProducts;
  constexpr int kRows = kPatchRows / kProducts;  // a pair's patch is half as wide, so two lanes share a column
  const int lane_row = lane_index() / kColumns * kRows;
  const int column = first_column + lane_index() % kColumns;
  const int rows = column < end_column ? smaller(kRows, task.end_row(work) - first_row - lane_row) : 0;
  const Accumulator* sums = patch + lane_row * kPatchPitch + lane_index() % kColumns;

  __syncwarp();
  if (task.is_split()) {
    Accumulator held[kPatchRows];
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) held[i] = sums[i / kProducts * kPatchPitch + i % kProducts * kColumns];
    const int first = task.partial_index(work.slab, first_row + lane_row, column);
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      if (i / kProducts < rows)
        task.partials[(first + i / kProducts * task.shape.n) * kProducts + i % kProducts] = held[i];
    }
  } else {
    finish_results(task, work.batch, first_row + lane_row, rows, first_column, patch, sums);
  }
  __syncwarp();
}

// Finishes patch after patch of a lane's fragments. The loop stays rolled, so the epilogue is compiled once;
// only the staging is unrolled, because registers cannot be indexed.
template <int kPatchesAcross, typename Epilogue, typename Accumulator, int kSums>
OPFORGE_DEVICE void finish_fragments(const GemmTask<Epilogue>& task, const Work& work, int first_row, int first_column,
                                     int end_column, const Accumulator (&sums)[kSums], Accumulator* patch) {
  constexpr int kPatches = kSums / 16;
  constexpr int kProducts = Epilogue::Product::kCount;
  constexpr bool kHasHalves = kProducts == 2 && kPatchesAcross > 1;  // all of one product's sums, then the other's
#pragma unroll 1
  for (int index = 0; index < kPatches; ++index) {
    const int row = first_row + index / kPatchesAcross * kPatchRows;
    const int column = first_column + index % kPatchesAcross * (kPatchColumns / kProducts);
    if (row >= task.end_row(work) || column >= end_column) break;
#pragma unroll
    for (int candidate = 0; candidate < kPatches; ++candidate) {
      if (candidate != index) continue;
      const Accumulator* left = sums + (kHasHalves ? 8 : 16) * candidate;
      stage_fragments(patch, left, left + (kHasHalves ? kSums / 2 : 8));
      // Keeps the compiler from merging the cases into one run-time index, which would put the sums in memory.
      asm volatile("" ::: "memory");
    }
    finish_patch(task, work, row, column, end_column, patch);
  }
}

}  // namespace opforge
