// How a warp of the Hopper kernel stores its results: a box at a time, through two buffers of its own. The copy engine
// writes aligned boxes while the next tile is multiplied.
#pragma once

#include "sm90_ptx.cuh"
#include "sm90_strip.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

struct Staging {
  uint8_t* memory;
  int turn = 0;  // which of the warp's buffers is in use
};

// Takes one result of a strip, in runs of `kPairs`.
template <typename Tile, typename Epilogue, int kResult, int kPairs>
class StripWriter {
 public:
  using Result = ResultAt<Epilogue, kResult>;
  using Pair = Packed<Result, 2>;

  // TMA writes a whole box of evenly spaced rows, which may not reach over the next group or the next tile.
  OPFORGE_DEVICE StripWriter(const Arguments<Epilogue>& arguments, const Strip& strip, Staging& staging)
      : arguments_(arguments), strip_(strip), staging_(staging) {
    const bool has_boxes = arguments.has_result_maps && (!kRaggedRows || strip.rows >= kPatchRows);
    end_of_boxes_ = !has_boxes                                              ? 0
                    : strip.column + strip.columns < arguments.task.shape.n ? strip.columns
                                                                            : Tile::kColumns;
  }

  OPFORGE_DEVICE bool has_only_boxes() const { return round_up(strip_.columns, kBoxColumns) <= end_of_boxes_; }

  OPFORGE_DEVICE auto open(int offset) {
    if (place_in_box(offset) == 0) staging_.turn ^= 1;
    return part_for(offset);
  }

  // The store before last used it.
  OPFORGE_DEVICE void await_buffer() const {
    wait_for_stores<1>();
    __syncwarp();
  }

  template <bool kHasOnlyBoxes = false>
  OPFORGE_DEVICE void write(const Pair (&results)[2 * kPairs], int offset) const {
    const auto part = part_for(offset);
    await_buffer();
    if constexpr (sizeof(Result) == 2) {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; i += 4) {
        store_matrices(part.matrix_row(i / 2), results[i].words[0], results[i + 1].words[0], results[i + 2].words[0],
                       results[i + 3].words[0]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) part.template own<Pair>(i / 2, i % 2) = results[i];
    }
    const int next = offset + kRunColumns;
    if (place_in_box(next) == 0 || next >= strip_.columns) store<kHasOnlyBoxes>(offset - place_in_box(offset));
  }

 protected:
  const Arguments<Epilogue>& arguments_;
  const Strip& strip_;
  Staging& staging_;

 private:
  using Product = typename Epilogue::Product;
  static constexpr bool kRaggedRows = Product::kRagged == Ragged::kRows;
  static constexpr int kRunColumns = kPairs * kPairColumns;
  static constexpr int kBoxColumns = Tile::store_box_columns(Product::kCount, sizeof(Result));
  static constexpr int kBoxLineBytes = kBoxColumns * sizeof(Result);

  static OPFORGE_DEVICE int place_in_box(int offset) { return offset & (kBoxColumns - kRunColumns); }

  OPFORGE_DEVICE uint8_t* buffer() const { return staging_.memory + staging_.turn * Tile::kStoreBoxBytes; }

  OPFORGE_DEVICE RunBuffer<kBoxLineBytes> part_for(int offset) const {
    return {buffer(), place_in_box(offset) * int{sizeof(Result)}};
  }

  template <bool kHasOnlyBoxes>
  OPFORGE_DEVICE void store(int offset) const {
    if (kHasOnlyBoxes || offset + kBoxColumns <= end_of_boxes_) {
      show_writes_to_copy_engine();
      __syncwarp();
      const Coordinates at = {strip_.column + offset, strip_.row, kRaggedRows ? 0 : strip_.batch.inner,
                              strip_.batch.outer};
      if (is_elected()) store_box(arguments_.results[kResult], at, shared_address(buffer()));
    } else {
      // A convolution's rows are aligned here, but may be uneven.
      __syncwarp();
      if (Product::kReadsPatches || arguments_.has_result_maps) {
        store_chunks(offset);
      } else {
        store_elements(offset);
      }
      __syncwarp();
    }
    commit_stores();  // an empty group too, to keep the count of turns
  }

  OPFORGE_DEVICE void store_chunks(int offset) const {
    constexpr int kChunks = kBoxLineBytes / sizeof(Chunk);
    const Matrix& result = arguments_.task.output.results[kResult];
    const int byte = lane_index() % kChunks * sizeof(Chunk);
    offset += byte / sizeof(Result);
    Result* first = result.at<Result>(strip_.batch, 0, strip_.column + offset);
    const int64_t own_row = arguments_.task.output.locate(strip_.row + lane_index() % kPatchRows).out;
#pragma unroll
    for (int first_line = 0; first_line < kPatchRows; first_line += kWarpSize / kChunks) {
      const int line = first_line + lane_index() / kChunks;
      const int64_t row = __shfl_sync(~0U, own_row, line);
      const Chunk chunk = *reinterpret_cast<const Chunk*>(buffer() + swizzled<kBoxLineBytes>(line, byte));
      if (line < strip_.rows && offset < strip_.columns && row >= 0) *reinterpret_cast<Chunk*>(first + row) = chunk;
    }
  }

  // Lanes run along a line, or along several that are short.
  OPFORGE_DEVICE void store_elements(int offset) const {
    constexpr int kLanes = smaller(kBoxColumns, kWarpSize);
    constexpr int kLinesAtOnce = kWarpSize / kLanes;
    const Matrix& result = arguments_.task.output.results[kResult];
    const int own_line = lane_index() / kLanes;
    const int own_column = lane_index() % kLanes;
    const int rows = strip_.rows - own_line;
    const int columns = strip_.columns - offset - own_column;
    Result* next = result.at<Result>(strip_.batch, strip_.row + own_line, 0) + strip_.column + offset + own_column;
#pragma unroll
    for (int line = 0; line < kPatchRows; line += kLinesAtOnce, next += kLinesAtOnce * result.row_stride) {
#pragma unroll
      for (int column = 0; column < kBoxColumns; column += kLanes) {
        const int place = swizzled<kBoxLineBytes>(own_line + line, (own_column + column) * sizeof(Result));
        const Result value = *reinterpret_cast<const Result*>(buffer() + place);
        if (line < rows && column < columns) next[column] = value;
      }
    }
  }

  int end_of_boxes_;
};

// The same for a result that is dense down its columns. A lane stores eight rows of one.
template <typename Tile, typename Epilogue, int kResult, int kPairs>
class TransposingWriter : public StripWriter<Tile, Epilogue, kResult, kPairs> {
 public:
  using Base = StripWriter<Tile, Epilogue, kResult, kPairs>;
  using Base::Base;

  OPFORGE_DEVICE void write(const typename Base::Pair (&results)[2 * kPairs], int offset) const {
    using Result = typename Base::Result;
    const Strip& strip = this->strip_;
    const GemmOutput<Epilogue>& output = this->arguments_.task.output;
    auto* chunks = reinterpret_cast<Chunk*>(this->staging_.memory);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += 4) {
      store_matrices_transposed(shared_address(chunks + 8 * i + lane_index()), results[i].words[0],
                                results[i + 1].words[0], results[i + 2].words[0], results[i + 3].words[0]);
    }
    __syncwarp();

    const int half = lane_index() % 2;
    const int64_t row = output.locate(strip.row + 8 * half).out;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += 4) {
      const int column = offset + 4 * i + lane_index() / 2;
      const Chunk chunk = chunks[8 * i + lane_index() / 16 * 16 + 8 * half + lane_index() / 2 % 8];
      if (row >= 0 && column < strip.columns)
        write_whole(output.results[kResult].template at<Result>(strip.batch, 0, strip.column + column) + row, chunk);
    }
    __syncwarp();
  }
};

}  // namespace sm90
}  // namespace opforge
