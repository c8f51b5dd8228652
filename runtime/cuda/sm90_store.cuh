// The fast end of a product on Hopper: the epilogue runs on the sums where they are, in registers, and the
// copy engine writes the results while the next tile is multiplied. Needs aligned rows throughout.
#pragma once

#include "finish.cuh"
#include "sm90_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// What one warp holds of the result.
struct Strip {
  BatchIndex batch;
  int row;
  int column;
  int rows;  // from there to the result's end, or its group's
  int columns;
};

struct Staging {
  uint8_t* memory;
  int turn = 0;  // which of the warp's buffers is next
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

// Writes one result of a strip, a run of columns at a time. A run's inputs are asked for while the one before it is
// computed.
template <typename Tile, int kResult, typename Epilogue, typename Inputs, typename Positions>
class StripWriter;

template <typename Tile, int kResult, typename Epilogue, typename... In, int... kPosition>
class StripWriter<Tile, kResult, Epilogue, InputList<In...>, Indices<kPosition...>> {
 public:
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;

  OPFORGE_DEVICE StripWriter(const Arguments<Epilogue>& arguments, const Strip& strip, Staging& staging)
      : arguments_(arguments), strip_(strip), staging_(staging) {}

  OPFORGE_DEVICE void write(const Accumulator* sums) { write_runs<0>(sums, read<In, kPosition>(0)...); }

 private:
  using Result = ResultAt<Epilogue, kResult>;
  using Pair = Packed<Result, 2>;
  static constexpr bool kRaggedRows = Product::kRagged == Ragged::kRows;
  static constexpr int kColumns = Tile::kColumns / Product::kCount;
  static constexpr int kBoxColumns = Tile::store_box_columns(Product::kCount, sizeof(Result));
  static constexpr int kBoxLineBytes = kBoxColumns * sizeof(Result);

  // Two runs' inputs must fit in the registers that the sums and the arithmetic leave.
  static constexpr int kRoom = 2 * (RegisterShares<Tile, Product::kGathers>::kOfConsumer - Tile::kColumns / 2 - 32);
  template <int kPairs>
  static constexpr bool kFits = (0 + ... + sizeof(InputFragment<In, kPairs>)) <= kRoom && 8 * kPairs <= kBoxColumns;
  static constexpr int kPairs = kFits<8> ? 8 : kFits<4> ? 4 : smaller(2, kBoxColumns / 8);

  template <typename Input, int kAt>
  OPFORGE_DEVICE InputFragment<Input, kPairs> read(int offset) const {
    return {arguments_.task.output.inputs[kAt], arguments_.task.shape, strip_, offset};
  }

  template <int kOffset>
  OPFORGE_DEVICE void write_runs(const Accumulator* sums, const InputFragment<In, kPairs>&... inputs) {
    constexpr int kNext = kOffset + 8 * kPairs;
    if (kOffset >= strip_.columns) return;
    if constexpr (kNext < kColumns) {
      write_run_and_go_on<kOffset>(sums, inputs..., read<In, kPosition>(kNext)...);
    } else {
      write_run<kOffset>(sums, inputs...);
    }
  }

  template <int kOffset>
  OPFORGE_DEVICE void write_run_and_go_on(const Accumulator* sums, const InputFragment<In, kPairs>&... inputs,
                                          const InputFragment<In, kPairs>&... next) {
    write_run<kOffset>(sums, inputs...);
    write_runs<kOffset + 8 * kPairs>(sums, next...);
  }

  template <int kOffset>
  OPFORGE_DEVICE void write_run(const Accumulator* sums, const InputFragment<In, kPairs>&... inputs) {
    constexpr int kInBox = kOffset % kBoxColumns;
    Pair results[2 * kPairs];
    apply_epilogue<kResult, kPairs, (Tile::kColumns - kColumns) / 2>(results, arguments_.task.output,
                                                                     sums + kOffset / 2, inputs...);
    if constexpr (kInBox == 0) {
      // The store before last used this buffer.
      staging_.turn ^= 1;
      if (is_elected()) wait_for_stores<1>();
      __syncwarp();
    }
    stage(results, kInBox * sizeof(Result));
    if (kInBox + 8 * kPairs == kBoxColumns || kOffset + 8 * kPairs >= strip_.columns) store_box_at(kOffset - kInBox);
  }

  OPFORGE_DEVICE uint8_t* buffer() const { return staging_.memory + staging_.turn * Tile::kStoreBoxBytes; }

  OPFORGE_DEVICE void stage(const Pair (&results)[2 * kPairs], int first_byte) const {
    if constexpr (sizeof(Result) == 2) {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; i += 4) {
        const int place =
            swizzled<kBoxLineBytes>(lane_index() % kPatchRows, first_byte + 8 * i + lane_index() / 16 * 16);
        store_matrices(shared_address(buffer()) + place, results[i].words[0], results[i + 1].words[0],
                       results[i + 2].words[0], results[i + 3].words[0]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        const int byte = first_byte + (i / 2 * 4 + lane_index() % 4) * sizeof(Pair);
        const int place = swizzled<kBoxLineBytes>(lane_index() / 4, byte);
        *reinterpret_cast<Pair*>(buffer() + i % 2 * 8 * kBoxLineBytes + place) = results[i];
      }
    }
  }

  // TMA writes a whole box of evenly spaced rows, which may not reach over the next group or the next tile.
  OPFORGE_DEVICE void store_box_at(int offset) const {
    const int column = strip_.column + offset;
    const bool is_cut = !arguments_.task.output.has_even_rows() || (kRaggedRows && strip_.rows < kPatchRows) ||
                        (kBoxColumns > kTileWidthStep && offset + kBoxColumns > strip_.columns &&
                         strip_.column + strip_.columns < arguments_.task.shape.n);
    if (!is_cut) show_writes_to_copy_engine();
    __syncwarp();
    if (is_cut) {
      store_part_of_box(offset);
      __syncwarp();
    }
    if (is_elected()) {
      const Coordinates at = {column, strip_.row, kRaggedRows ? 0 : strip_.batch.inner, strip_.batch.outer};
      if (!is_cut) store_box(arguments_.results[kResult], at, shared_address(buffer()));
      commit_stores();  // an empty group too, to keep the count of turns
    }
  }

  OPFORGE_DEVICE void store_part_of_box(int offset) const {
    using Piece = Packed<uint32_t, 4>;
    constexpr int kPieces = kBoxLineBytes / sizeof(Piece);
    const Matrix& result = arguments_.task.output.results[kResult];
    const int byte = lane_index() % kPieces * sizeof(Piece);
    offset += byte / sizeof(Result);
    Result* first = result.at<Result>(strip_.batch, 0, strip_.column + offset);
    const int64_t own_row = arguments_.task.output.locate(strip_.row + lane_index() % kPatchRows).out;
#pragma unroll 1
    for (int first_line = 0; first_line < kPatchRows; first_line += kWarpSize / kPieces) {
      const int line = first_line + lane_index() / kPieces;
      const int64_t row = __shfl_sync(~0U, own_row, line);
      if (line >= strip_.rows || offset >= strip_.columns || row < 0) continue;
      *reinterpret_cast<Piece*>(first + row) =
          *reinterpret_cast<const Piece*>(buffer() + swizzled<kBoxLineBytes>(line, byte));
    }
  }

  const Arguments<Epilogue>& arguments_;
  const Strip& strip_;
  Staging& staging_;
};

template <typename Tile, int kResult = 0, typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void store_results(const Arguments<Epilogue>& arguments, const Strip& strip, const Accumulator* sums,
                                  Staging& staging) {
  using Inputs = typename Epilogue::Inputs;
  StripWriter<Tile, kResult, Epilogue, Inputs, typename Inputs::Positions>(arguments, strip, staging).write(sums);
  if constexpr (kResult + 1 < kResultCount<Epilogue>) store_results<Tile, kResult + 1>(arguments, strip, sums, staging);
}

}  // namespace sm90
}  // namespace opforge
