// How a warp of the Hopper kernel reads an epilogue's inputs, and deals them to its lanes as wgmma deals the sums.
#pragma once

#include "sm80_ptx.cuh"
#include "sm90_strip.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// The elements of one input that go with a lane's sums in one run.
template <typename In, int kPairs>
struct Fragment {
  using Piece = Packed<typename In::Element, In::kByColumn ? 2 : 1>;
  static constexpr int kRows = In::kByRow ? 2 : 1;
  static constexpr int kPieces = In::kByColumn ? kPairs : 1;

  Piece pieces[kRows][kPieces] = {};

  OPFORGE_DEVICE auto at(int pair, int half, int element) const {
    return widen(pieces[half % kRows][pair % kPieces][In::kByColumn ? element : 0]);
  }
};

// Each reader below starts its first loads when it is made. It then gives the runs' fragments in order.

// For an input that does not vary by column.
template <typename In, int kPairs>
class RowsReader {
 public:
  OPFORGE_DEVICE RowsReader(const Matrix& input, const Strip& strip) {
#pragma unroll
    for (int half = 0; half < held_.kRows; ++half) {
      const int row = In::kByRow ? lane_index() / 4 + 8 * half : 0;
      read_if(held_.pieces[half][0], input.at<typename In::Element>(strip.batch, In::kByRow ? strip.row + row : 0, 0),
              input.data != nullptr && row < strip.rows);
    }
  }

  template <typename Buffer>
  OPFORGE_DEVICE Fragment<In, kPairs> take(const Matrix& /*input*/, const Strip& /*strip*/, int /*offset*/,
                                           const Buffer& /*buffer*/) const {
    return held_;
  }

 private:
  Fragment<In, kPairs> held_;
};

// For a vector along the columns. The lanes hold all of it between them, a pair each of every 64 columns.
template <typename In, int kPairs, int kColumns>
class ColumnsReader {
 public:
  OPFORGE_DEVICE ColumnsReader(const Matrix& input, const Strip& strip) {
    const T* first = input.at<const T>(strip.batch, 0, strip.column + 2 * lane_index());
    const int columns = input.data != nullptr && strip.rows > 0 ? strip.columns - 2 * lane_index() : 0;
#pragma unroll
    for (int i = 0; i < 2 * kSpans; ++i) {
      const int column = i / 2 * kSpan + i % 2;
      read_if(held_[i], first + column * input.column_stride, column < columns);
    }
  }

  template <typename Buffer>
  OPFORGE_DEVICE Fragment<In, kPairs> take(const Matrix& /*input*/, const Strip& /*strip*/, int offset,
                                           const Buffer& /*buffer*/) {
    typename Fragment<In, kPairs>::Piece own = {};
    own.fill(0, held_[0][0]);
    own.fill(1, held_[1][0]);
    Fragment<In, kPairs> fragment;
    const int first_lane = (kPairs * kPairColumns == kSpan ? 0 : offset % kSpan / 2) + lane_index() % 4;
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
#pragma unroll
      for (int word = 0; word < 2 / own.kPerWord; ++word)
        fragment.pieces[0][pair].words[word] = __shfl_sync(~0U, +own.words[word], first_lane + 4 * pair);
    }
    if (kPairs * kPairColumns == kSpan || (offset + kPairs * kPairColumns) % kSpan == 0) {
#pragma unroll
      for (int i = 2; i < 2 * kSpans; ++i) held_[i - 2] = held_[i];
    }
    return fragment;
  }

 private:
  using T = typename In::Element;
  static constexpr int kSpan = 2 * kWarpSize;
  static constexpr int kSpans = ceil_div(kColumns, kSpan);

  Packed<T, 1> held_[2 * kSpans] = {};
};

// For a full-sized input as wide as the result. It is read along its rows, and dealt through the buffer that the
// results then take. Read as pairs, each load would touch eight lines of the cache, which serves one at a time.
template <typename In, int kPairs>
class LinesReader {
 public:
  OPFORGE_DEVICE LinesReader(const Matrix& input, const Strip& strip)
      : first_(input.at<const T>(strip.batch, strip.row + own_line(), 0) + strip.column + own_column()) {
    read(input, strip, 0);
  }

  template <typename Buffer>
  OPFORGE_DEVICE Fragment<In, kPairs> take(const Matrix& input, const Strip& strip, int offset, const Buffer& buffer) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      *reinterpret_cast<Chunk*>(buffer.at(own_line() + i * kLinesAtOnce, own_column() * sizeof(T))) = held_[i];
    read(input, strip, offset + kPairs * kPairColumns);
    __syncwarp();

    Fragment<In, kPairs> fragment;
#pragma unroll
    for (int pair = 0; pair < kPairs; pair += 2) {
      uint32_t words[4];
      if constexpr (sizeof(T) == 2) sm80::load_matrices<false>(words, buffer.matrix_row(pair));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (sizeof(T) == 2) {
          fragment.pieces[i % 2][pair + i / 2] = {words[i]};
        } else {
          fragment.pieces[i % 2][pair + i / 2] = buffer.template own<Packed<T, 2>>(pair + i / 2, i % 2);
        }
      }
    }
    __syncwarp();
    return fragment;
  }

 private:
  using T = typename In::Element;
  static constexpr int kChunkElements = sizeof(Chunk) / sizeof(T);
  static constexpr int kLanesInLine = kPairs * kPairColumns / kChunkElements;
  static constexpr int kLinesAtOnce = kWarpSize / kLanesInLine;
  static constexpr int kLoads = kPatchRows / kLinesAtOnce;

  static OPFORGE_DEVICE int own_line() { return lane_index() / kLanesInLine; }
  static OPFORGE_DEVICE int own_column() { return lane_index() % kLanesInLine * kChunkElements; }

  OPFORGE_DEVICE void read(const Matrix& input, const Strip& strip, int offset) {
    const int rows = input.data != nullptr && offset + own_column() < strip.columns ? strip.rows - own_line() : 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      read_if(held_[i], first_ + offset + i * kLinesAtOnce * input.row_stride, i * kLinesAtOnce < rows);
  }

  const T* first_;
  Chunk held_[kLoads] = {};
};

// For any other full-sized input.
template <typename In, int kPairs>
class PairsReader {
 public:
  OPFORGE_DEVICE PairsReader(const Matrix& input, const Strip& strip)
      : first_(input.at<const T>(strip.batch, strip.row + lane_index() / 4, 0) + strip.column + own_column()) {
    read(input, strip, 0);
  }

  template <typename Buffer>
  OPFORGE_DEVICE Fragment<In, kPairs> take(const Matrix& input, const Strip& strip, int offset,
                                           const Buffer& /*buffer*/) {
    const Fragment<In, kPairs> fragment = held_;
    read(input, strip, offset + kPairs * kPairColumns);
    return fragment;
  }

 private:
  using T = typename In::Element;

  static OPFORGE_DEVICE int own_column() { return lane_index() % 4 * 2; }

  OPFORGE_DEVICE void read(const Matrix& input, const Strip& strip, int offset) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool has_row = input.data != nullptr && lane_index() / 4 + 8 * half < strip.rows;
      const int columns = has_row ? strip.columns - offset - own_column() : 0;
      const T* source = first_ + offset + 8 * half * input.row_stride;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair)
        read_if(held_.pieces[half][pair], source + pair * kPairColumns, pair * kPairColumns < columns);
    }
  }

  const T* first_;
  Fragment<In, kPairs> held_;
};

template <typename In, typename Result, int kPairs, int kColumns>
using ReaderOf = Either<!In::kByColumn, RowsReader<In, kPairs>,
                        Either<!In::kByRow, ColumnsReader<In, kPairs, kColumns>,
                               Either<kIsReadByLines<In, Result>, LinesReader<In, kPairs>, PairsReader<In, kPairs>>>>;

}  // namespace sm90
}  // namespace opforge
