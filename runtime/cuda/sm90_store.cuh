// The fast end of a product on Hopper: the epilogue runs on the sums where they are, in registers, and the
// copy engine writes the results while the next tile is multiplied. Needs aligned rows throughout.
#pragma once

#include "finish.cuh"
#include "sm90_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// The corner of what one warp holds.
struct Strip {
  BatchIndex batch;
  int row;
  int column;
};

// The elements of one input that go with a lane's sums over `kPairs` times 8 columns.
template <typename In, int kPairs>
struct InputFragment {
  using T = typename In::Element;
  using Piece = Packed<T, In::kByColumn ? 2 : 1>;
  static constexpr int kRows = In::kByRow ? 2 : 1;
  static constexpr int kPieces = In::kByColumn ? kPairs : 1;

  Piece pieces[kRows][kPieces] = {};

  OPFORGE_DEVICE InputFragment(const Matrix& input, const GemmShape& shape, const Strip& strip, int offset) {
    if (input.data == nullptr) return;
    const int column = In::kByColumn ? strip.column + lane_index() % 4 * 2 : 0;
#pragma unroll
    for (int half = 0; half < kRows; ++half) {
      const int row = In::kByRow ? smaller(strip.row + lane_index() / 4 + 8 * half, shape.m - 1) : 0;
      const T* first = input.at<const T>(strip.batch, row, 0) + column;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const int ahead = In::kByColumn ? offset + 8 * piece : 0;
        if (!In::kByColumn || ahead < shape.n - column) {
          pieces[half][piece] = *reinterpret_cast<const Piece*>(first + ahead);
        }
      }
    }
  }

  OPFORGE_DEVICE auto at(int pair, int half, int element) const {
    return widen(pieces[half % kRows][pair % kPieces][In::kByColumn ? element : 0]);
  }
};

// Starts a full-sized input on its way before the main loop, so that the epilogue does not wait on DRAM. Not so
// for vectors: every warp would ask L2 for the same few lines, and queue for them.
template <typename In, int kColumns>
OPFORGE_DEVICE void prefetch_input(const Matrix& input, const GemmShape& shape, const Strip& strip) {
  using T = typename In::Element;
  constexpr int kLineElements = kLineBytes / sizeof(T);
  constexpr int kLinesAcross = ceil_div(kColumns, kLineElements);
  if (In::kByRow && In::kByColumn && input.data != nullptr) {
    for (int line = lane_index(); line < kPatchRows * kLinesAcross; line += kWarpSize) {
      const int row = strip.row + line / kLinesAcross;
      const int column = strip.column + line % kLinesAcross * kLineElements;
      if (row >= shape.m || column >= shape.n) continue;
      prefetch_to_l2(input.at<const T>(strip.batch, row, column));
    }
  }
}

template <int kColumns, typename Epilogue, typename... In, int... kPosition>
OPFORGE_DEVICE void prefetch_inputs(InputList<In...>, Indices<kPosition...>, const GemmTask<Epilogue>& task,
                                    const Strip& strip) {
  (prefetch_input<In, kColumns>(task.output.inputs[kPosition], task.shape, strip), ...);
}

// A second product's sums lie `kToSecond` further on.
template <int kResult, int kPairs, int kToSecond, typename Epilogue, typename Accumulator, typename Result,
          typename... Fragments>
OPFORGE_DEVICE void apply_epilogue(Packed<Result, 2>* results, const GemmOutput<Epilogue>& output,
                                   const Accumulator* sums, const Fragments&... inputs) {
#pragma unroll
  for (int i = 0; i < 2 * kPairs; ++i) {
    decltype(output.template compute<kResult>({}, inputs.at(0, 0, 0)...)) values[2];
#pragma unroll
    for (int j = 0; j < 2; ++j)
      values[j] = output.template compute<kResult>({sums[2 * i + j], sums[2 * i + j + kToSecond]},
                                                   inputs.at(i / 2, i % 2, j)...);
    results[i] = round_all_to<Result>(values);
  }
}

// TMA would write the whole box, over the next group's rows.
template <typename Result, int kBoxLineBytes>
OPFORGE_DEVICE void store_first_rows(const Matrix& result, const Strip& strip, int rows, int column, int columns,
                                     const uint8_t* buffer) {
  using Piece = Packed<uint32_t, 4>;
  constexpr int kPieces = kBoxLineBytes / sizeof(Piece);
  const int byte = lane_index() % kPieces * sizeof(Piece);
  column += byte / sizeof(Result);
#pragma unroll 1
  for (int line = lane_index() / kPieces; line < rows && column < columns; line += kWarpSize / kPieces) {
    *reinterpret_cast<Piece*>(result.at<Result>({}, strip.row + line, column)) =
        *reinterpret_cast<const Piece*>(buffer + swizzled<kBoxLineBytes>(line, byte));
  }
}

// `turn` says which of the warp's two buffers is next, and carries over from tile to tile.
template <int kResult, typename Epilogue, typename Accumulator, int kSums, typename... In, int... kPosition>
OPFORGE_DEVICE void store_strip(InputList<In...>, Indices<kPosition...>, const Arguments<Epilogue>& arguments,
                                const Strip& strip, int rows, const Accumulator (&sums)[kSums], uint8_t* staging,
                                int& turn) {
  using Result = ResultAt<Epilogue, kResult>;
  using Pair = Packed<Result, 2>;
  constexpr bool kRaggedRows = Epilogue::Product::kRagged == Ragged::kRows;
  constexpr int kColumns = 2 * kSums / Epilogue::Product::kCount;
  constexpr int kBoxColumns = store_box_columns(kColumns, sizeof(Result));
  constexpr int kBoxLineBytes = kBoxColumns * sizeof(Result);
  constexpr int kBoxPairs = kBoxColumns / 8;
  // Inputs are loaded for as many columns at once as fit in about 48 registers.
  constexpr int kInputBytes = (0 + ... + sizeof(InputFragment<In, 1>));
  constexpr int kBatchPairs = smaller(kBoxPairs, kInputBytes <= 28 ? 8 : kInputBytes <= 56 ? 4 : 2);
  const GemmTask<Epilogue>& task = arguments.task;

#pragma unroll
  for (int box = 0; box < kColumns / kBoxColumns; ++box) {
    const int column = strip.column + box * kBoxColumns;
    if (column >= task.shape.n) break;

    Pair results[2 * kBoxPairs];
#pragma unroll
    for (int pair = 0; pair < kBoxPairs; pair += kBatchPairs) {
      const int offset = box * kBoxColumns + 8 * pair;
      apply_epilogue<kResult, kBatchPairs, kSums - kColumns / 2>(
          results + 2 * pair, task.output, sums + offset / 2,
          InputFragment<In, kBatchPairs>(task.output.inputs[kPosition], task.shape, strip, offset)...);
    }

    // The store before last used this buffer.
    uint8_t* buffer = staging + turn * kStoreBoxBytes;
    turn ^= 1;
    if (is_elected()) wait_for_stores<1>();
    __syncwarp();

#pragma unroll
    for (int i = 0; i < 2 * kBoxPairs; ++i) {
      const int byte = (i / 2 * 4 + lane_index() % 4) * sizeof(Pair);
      const int place = swizzled<kBoxLineBytes>(lane_index() / 4, byte);
      *reinterpret_cast<Pair*>(buffer + i % 2 * 8 * kBoxLineBytes + place) = results[i];
    }
    show_writes_to_copy_engine();
    __syncwarp();
    const bool is_cut = kRaggedRows && rows < kPatchRows;
    if (is_cut) {
      store_first_rows<Result, kBoxLineBytes>(task.output.results[kResult], strip, rows, column, task.shape.n, buffer);
      __syncwarp();
    }
    if (is_elected()) {
      const Coordinates at = {column, strip.row, kRaggedRows ? 0 : strip.batch.inner, strip.batch.outer};
      if (!is_cut) store_box(arguments.results[kResult], at, shared_address(buffer));
      commit_stores();  // an empty group too, to keep the count of turns
    }
  }
}

}  // namespace sm90
}  // namespace opforge
