// The kernel for products with few results. A block's threads spread along K, so even a small result fills the chip,
// and operands of any layout are read where they lie: one launch does what would take a repack, a split and a sum.
#pragma once

#include "../kernels/families.h"
#include "assignment.cuh"
#include "finish.cuh"
#include "simt_words.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace dot {

constexpr int kRows = kDotTile.rows;
constexpr int kColumns = kDotTile.columns;

// Four bytes of a dense row, or one element of any.
template <typename T, bool kByWord>
using Piece = Packed<T, piece_elements(sizeof(T), kByWord)>;

// A lane's way along a tile's rows of an operand. Rows past the end repeat the last.
template <typename T, bool kByWord, int kCount>
class RowReader {
 public:
  OPFORGE_DEVICE RowReader(const Matrix& matrix, BatchIndex batch, int row, int end_row, int k)
      : stride_(kByWord ? piece_elements(sizeof(T), true) : matrix.column_stride) {
    next_[0] = matrix.at<const T>(batch, smaller(row, end_row - 1), k);
#pragma unroll
    for (int i = 1; i < kCount; ++i) next_[i] = next_[i - 1] + (row + i < end_row ? matrix.row_stride : 0);
    advance(0);
  }

  OPFORGE_DEVICE void prefetch(int elements_ahead) const {
#pragma unroll
    for (const T* next : next_) prefetch_to_l2(next + elements_ahead);
  }

  // A lane's pieces lie a warp's width apart, and its next `kInFlight` lie `round` further on. Words are reached by
  // constant offsets.
  template <int kInFlight>
  OPFORGE_DEVICE void read(Piece<T, kByWord>* pieces, int number, int round, bool exists) {
    const int offset = kByWord ? number * kWarpSize : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) read_if(pieces[i], next_[i] + offset * stride_, exists);
    if (number == kInFlight - 1) {
      advance(round + offset - number * kWarpSize);
    } else if (!kByWord) {
      advance(kWarpSize);
    }
  }

 private:
  OPFORGE_DEVICE void advance(int pieces) {
#pragma unroll
    for (const T*& next : next_) {
      next += pieces * stride_;
      asm volatile("" : "+l"(next));  // or the compiler would work it out anew for each load
    }
  }

  const T* next_[kCount];
  int64_t stride_;
};

// As multiply_add takes it. All of a piece of integers is one word.
template <typename T, int kCount>
OPFORGE_DEVICE simt::Word<T> word_of(const Packed<T, kCount>& piece, int index) {
  if constexpr (kIsFloat<T>) {
    return widen(piece[index]);
  } else {
    return piece.words[0];
  }
}

// Each lane has several pieces of every row in flight, and asks for the next as soon as it has used one. A pair's
// second product has the upper half of the columns.
template <bool kByWord, int kUsedRows, typename Epilogue, typename Sum>
OPFORGE_DEVICE void multiply(Sum (&sums)[kWarpSize], const Gemm<Epilogue>& arguments, const Work& work) {
  using Product = typename Epilogue::Product;
  using A = typename Product::A;
  using B = typename Product::B;
  constexpr int kEach = kColumns / Product::kCount;
  constexpr int kElements = sizeof(Piece<A, kByWord>) / sizeof(A);
  constexpr int kStepElements = simt::kStepElements<A>;
  constexpr int kInFlight = pieces_in_flight(sizeof(A));

  const GemmShape& shape = arguments.task.shape;
  const int first_k = work.first_step * kStepElements;
  const int length = smaller(work.steps * kStepElements, static_cast<int>(shape.k) - first_k);
  const int first_piece = warp_index() * kWarpSize * kInFlight;
  const int k = first_k + (first_piece + lane_index()) * kElements;
  RowReader<A, kByWord, kUsedRows> a(arguments.a, work.batch, work.row, shape.m, k);
  RowReader<B, kByWord, kEach> b(arguments.b[0], work.batch, work.column, shape.n, k);
  RowReader<B, kByWord, kEach> second_b(arguments.b[Product::kCount - 1], work.batch, work.column, shape.n, k);
  if (const int own = threadIdx.x * kInLine<A>; kByWord && threadIdx.x < arguments.prefetched_lines && own < length) {
    a.prefetch(first_k + own - k);
    b.prefetch(first_k + own - k);
    if constexpr (Product::kCount == 2) second_b.prefetch(first_k + own - k);
  }
  await_previous_kernel();

  Piece<A, kByWord> rows[kInFlight][kUsedRows] = {};
  Piece<B, kByWord> columns[kInFlight][kColumns] = {};
  const int round = static_cast<int>(blockDim.x) * kInFlight;
  int left = length / kElements - first_piece - lane_index();
  const auto read = [&](int i) {
    const bool exists = i * kWarpSize < left;
    b.template read<kInFlight>(columns[i], i, round, exists);
    if constexpr (Product::kCount == 2) second_b.template read<kInFlight>(columns[i] + kEach, i, round, exists);
    a.template read<kInFlight>(rows[i], i, round, exists);
  };
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) read(i);

#pragma unroll 1
  while (left > 0) {
    left -= round;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (i * kWarpSize >= left + round) break;
#pragma unroll
      for (int term = 0; term < (kIsFloat<A> ? kElements : 1); ++term) {
#pragma unroll
        for (int sum = 0; sum < kUsedRows * kColumns; ++sum) {
          simt::multiply_add<A, B>(sums[sum], word_of(rows[i][sum / kColumns], term),
                                   word_of(columns[i][sum % kColumns], term));
        }
      }
      read(i);
    }
  }
}

// Lanes swap halves until each has the warp's total of the sum with its own number.
template <int kHalf, typename Sum>
OPFORGE_DEVICE Sum add_across_lanes(Sum* sums) {
  if constexpr (kHalf == 0) {
    return sums[0];
  } else {
    const bool keeps_upper = (lane_index() & kHalf) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const Sum given = keeps_upper ? sums[i] : sums[i + kHalf];
      sums[i] = (keeps_upper ? sums[i + kHalf] : sums[i]) + __shfl_xor_sync(~0U, given, kHalf);
    }
    return add_across_lanes<kHalf / 2>(sums);
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void run(const Gemm<Epilogue>& arguments) {
  using Sum = typename Epilogue::Product::Sum;
  __shared__ Sum totals[kMostWarps][kWarpSize];

  const GemmTask<Epilogue>& task = arguments.task;
  const Work work = task.schedule[blockIdx.x];
  Sum sums[kWarpSize] = {};
  if (!arguments.reads_words) {
    multiply<false, kRows>(sums, arguments, work);
  } else if (task.shape.m == 1) {
    multiply<true, 1>(sums, arguments, work);
  } else {
    multiply<true, kRows>(sums, arguments, work);
  }

  totals[warp_index()][lane_index()] = add_across_lanes<kWarpSize / 2>(sums);
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  Sum total = 0;
#pragma unroll
  for (int warp = 0; warp < kMostWarps; ++warp) total += warp * kWarpSize < blockDim.x ? totals[warp][lane_index()] : 0;
  constexpr int kEach = kColumns / Epilogue::Product::kCount;
  const Sum second = __shfl_down_sync(~0U, total, kColumns - kEach);
  const int column = lane_index() % kColumns;
  if (column < kEach)
    finish_element(task, work, work.row + lane_index() / kColumns, work.column + column, total, second);
}

}  // namespace dot
}  // namespace opforge
