// How a warp of the Hopper kernel takes a box of results from shared memory to the result. The copy engine writes
// aligned boxes while the next tile is multiplied.
#pragma once

#include "sm90_ptx.cuh"
#include "sm90_strip.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

template <typename Tile, typename Epilogue, int kResult>
class BoxStorer {
 public:
  using Product = typename Epilogue::Product;
  using Result = ResultAt<Epilogue, kResult>;
  static constexpr int kColumns = Tile::store_box_columns(Product::kCount, sizeof(Result));
  static constexpr int kWidth = kColumns * sizeof(Result);

  // TMA writes a whole box of evenly spaced rows, which may not reach over the next group or the next tile.
  OPFORGE_DEVICE BoxStorer(const Arguments<Epilogue>& arguments, const Strip& strip)
      : arguments_(arguments), strip_(strip) {
    const bool has_boxes = arguments.has_result_maps && (!kRaggedRows || strip.rows >= kPatchRows);
    end_of_boxes_ = !has_boxes                                              ? 0
                    : strip.column + strip.columns < arguments.task.shape.n ? strip.columns
                                                                            : Tile::kColumns;
  }

  OPFORGE_DEVICE bool has_only_boxes() const { return round_up(strip_.columns, kColumns) <= end_of_boxes_; }

  // The box holds the strip's columns from `offset` on.
  template <bool kHasOnlyBoxes = false>
  OPFORGE_DEVICE void store(const uint8_t* box, int offset) const {
    if (kHasOnlyBoxes || offset + kColumns <= end_of_boxes_) {
      show_writes_to_copy_engine();
      __syncwarp();
      store_whole(box, offset);
    } else {
      store_by_lanes(box, offset);
    }
  }

  // The box must have been shown to the copy engine.
  OPFORGE_DEVICE void store_whole(const uint8_t* box, int offset) const {
    const Coordinates at = {strip_.column + offset, strip_.row, kRaggedRows ? 0 : strip_.batch.inner,
                            strip_.batch.outer};
    if (is_elected()) store_box(arguments_.results[kResult], at, shared_address(box));
  }

  // A convolution's rows are aligned here, but may be uneven.
  OPFORGE_DEVICE void store_by_lanes(const uint8_t* box, int offset) const {
    __syncwarp();
    if (Product::kReadsPatches || arguments_.has_result_maps) {
      store_chunks(box, offset);
    } else {
      store_elements(box, offset);
    }
    __syncwarp();
  }

 private:
  static constexpr bool kRaggedRows = Product::kRagged == Ragged::kRows;

  OPFORGE_DEVICE void store_chunks(const uint8_t* box, int offset) const {
    constexpr int kChunks = kWidth / sizeof(Chunk);
    const Matrix& result = arguments_.task.output.results[kResult];
    const int byte = lane_index() % kChunks * sizeof(Chunk);
    offset += byte / sizeof(Result);
    Result* first = result.at<Result>(strip_.batch, 0, strip_.column + offset);
    const int64_t own_row = arguments_.task.output.locate(strip_.row + lane_index() % kPatchRows).out;
#pragma unroll
    for (int first_line = 0; first_line < kPatchRows; first_line += kWarpSize / kChunks) {
      const int line = first_line + lane_index() / kChunks;
      const int64_t row = __shfl_sync(~0U, own_row, line);
      const Chunk chunk = *reinterpret_cast<const Chunk*>(box + swizzled<kWidth>(line, byte));
      if (line < strip_.rows && offset < strip_.columns && row >= 0) *reinterpret_cast<Chunk*>(first + row) = chunk;
    }
  }

  // Lanes run along a line, or along several that are short.
  OPFORGE_DEVICE void store_elements(const uint8_t* box, int offset) const {
    constexpr int kLanes = smaller(kColumns, kWarpSize);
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
      for (int column = 0; column < kColumns; column += kLanes) {
        const int place = swizzled<kWidth>(own_line + line, (own_column + column) * sizeof(Result));
        const Result value = *reinterpret_cast<const Result*>(box + place);
        if (line < rows && column < columns) next[column] = value;
      }
    }
  }

  const Arguments<Epilogue>& arguments_;
  const Strip& strip_;
  int end_of_boxes_;
};

}  // namespace sm90
}  // namespace opforge
