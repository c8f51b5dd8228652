// How a warp of the Hopper kernel lays its results out in shared memory to store them. Each writer takes one result of
// a strip, in runs of `kPairs`.
#pragma once

#include "sm90_boxes.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// A warp has two buffers of a box each, and uses them in turn.
struct Staging {
  uint8_t* memory;
  int turn = 0;
};

template <typename Tile, typename Epilogue, int kResult, int kPairs>
class StripWriter {
 public:
  using Result = ResultAt<Epilogue, kResult>;
  using Pair = Packed<Result, 2>;

  OPFORGE_DEVICE StripWriter(const Arguments<Epilogue>& arguments, const Strip& strip, Staging& staging)
      : strip_(strip), staging_(staging), storer_(arguments, strip) {}

  OPFORGE_DEVICE bool has_only_boxes() const { return storer_.has_only_boxes(); }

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
    if (place_in_box(next) != 0 && next < strip_.columns) return;
    storer_.template store<kHasOnlyBoxes>(part.box, offset - place_in_box(offset));
    commit_stores();  // an empty group too, to keep the count of turns
  }

 private:
  using Storer = BoxStorer<Tile, Epilogue, kResult>;
  static constexpr int kRunColumns = kPairs * kPairColumns;

  static OPFORGE_DEVICE int place_in_box(int offset) { return offset & (Storer::kColumns - kRunColumns); }

  OPFORGE_DEVICE RunBuffer<Storer::kWidth> part_for(int offset) const {
    return {staging_.memory + staging_.turn * Tile::kStoreBoxBytes, place_in_box(offset) * int{sizeof(Result)}};
  }

  const Strip& strip_;
  Staging& staging_;
  Storer storer_;
};

// For a flipped tile, whose strips run down the result. The four warps of a group each turn theirs round into a quarter
// of all four's boxes, which then have whole lines.
template <typename Tile, typename Epilogue, int kResult, int kPairs>
class FlippedWriter {
 public:
  using Pair = Packed<ResultAt<Epilogue, kResult>, 2>;

  OPFORGE_DEVICE FlippedWriter(const Arguments<Epilogue>& arguments, const Strip& strip, Staging& staging)
      : arguments_(arguments), strip_(strip), staging_(staging) {}

  // Apart from the one that `close` stores.
  OPFORGE_DEVICE bool has_only_boxes() const { return arguments_.has_result_maps; }

  OPFORGE_DEVICE NoBuffer open(int offset) {
    if (place_in_boxes(offset) == 0) staging_.turn ^= 1;
    return {};
  }

  template <bool kHasOnlyBoxes = false>
  OPFORGE_DEVICE void write(const Pair (&results)[2 * kPairs], int offset) const {
    const int place = place_in_boxes(offset);
    const uint32_t row = shared_address(box()) + (place / kPatchRows - own_) * Tile::kWarpStagingBytes +
                         swizzled(lane_index() / 16 * 8 + lane_index() % 8, 32 * own_ + lane_index() / 8 % 2 * 16);
    if (place == 0) {
      wait_for_stores<1>();
      sync_group();
    }
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += 4) {
      store_matrices_transposed(row + i / 4 * Tile::kWarpStagingBytes, results[i].words[0], results[i + 1].words[0],
                                results[i + 2].words[0], results[i + 3].words[0]);
    }
    const int next = offset + kRunColumns;
    if (place_in_boxes(next) != 0 && next < strip_.columns) return;
    show_writes_to_copy_engine();
    sync_group();

    const Strip turned = turned_at(offset);
    if (kHasOnlyBoxes || has_only_boxes()) {
      if (turned.rows >= (kRaggedRows ? kPatchRows : 1)) Storer(arguments_, turned).store_whole(box(), 0);
    } else if (turned.rows > 0) {
      Storer(arguments_, turned).store_by_lanes(box(), 0);
    }
    commit_stores();
  }

  // The copy engine would overrun a group that ends within a box. So `write` leaves that box, and lanes store it here.
  OPFORGE_DEVICE void close() const {
    if constexpr (kRaggedRows) {
      const Strip turned = turned_at(strip_.columns - 1);
      if (has_only_boxes() && turned.rows > 0 && turned.rows < kPatchRows)
        Storer(arguments_, turned).store_by_lanes(box(), 0);
    }
  }

 private:
  using Storer = BoxStorer<Tile, Epilogue, kResult>;
  static constexpr bool kRaggedRows = Epilogue::Product::kRagged == Ragged::kRows;
  static constexpr int kRunColumns = kPairs * kPairColumns;
  static_assert(Storer::kColumns == kGroupRows && sizeof(Pair) == 4);

  static OPFORGE_DEVICE int place_in_boxes(int offset) { return offset & (kGroupRows - kRunColumns); }

  OPFORGE_DEVICE const uint8_t* box() const { return staging_.memory + staging_.turn * Tile::kStoreBoxBytes; }

  // What this warp's box holds, of the four that have the strip's column `offset`.
  OPFORGE_DEVICE Strip turned_at(int offset) const {
    const int first = (offset & -kGroupRows) + own_ * kPatchRows;
    return {strip_.batch, strip_.column + first, strip_.row - own_ * kPatchRows, strip_.columns - first,
            smaller(strip_.rows + own_ * kPatchRows, kGroupRows)};
  }

  const Arguments<Epilogue>& arguments_;
  const Strip& strip_;
  Staging& staging_;
  int own_ = warp_index() & 3;
};

// For a result that is dense down its columns. A lane stores eight rows of one.
template <typename Tile, typename Epilogue, int kResult, int kPairs>
class TransposingWriter {
 public:
  using Result = ResultAt<Epilogue, kResult>;

  OPFORGE_DEVICE TransposingWriter(const Arguments<Epilogue>& arguments, const Strip& strip, Staging& staging)
      : output_(arguments.task.output), strip_(strip), memory_(staging.memory) {}

  OPFORGE_DEVICE RunBuffer<BoxStorer<Tile, Epilogue, kResult>::kWidth> open(int /*offset*/) const {
    return {memory_, 0};
  }
  OPFORGE_DEVICE void await_buffer() const {}

  OPFORGE_DEVICE void write(const Packed<Result, 2> (&results)[2 * kPairs], int offset) const {
    auto* chunks = reinterpret_cast<Chunk*>(memory_);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += 4) {
      store_matrices_transposed(shared_address(chunks + 8 * i + lane_index()), results[i].words[0],
                                results[i + 1].words[0], results[i + 2].words[0], results[i + 3].words[0]);
    }
    __syncwarp();

    const int half = lane_index() % 2;
    const int64_t row = output_.locate(strip_.row + 8 * half).out;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += 4) {
      const int column = offset + 4 * i + lane_index() / 2;
      const Chunk chunk = chunks[8 * i + lane_index() / 16 * 16 + 8 * half + lane_index() / 2 % 8];
      if (row >= 0 && column < strip_.columns)
        write_whole(output_.results[kResult].template at<Result>(strip_.batch, 0, strip_.column + column) + row, chunk);
    }
    __syncwarp();
  }

 private:
  const GemmOutput<Epilogue>& output_;
  const Strip& strip_;
  uint8_t* memory_;
};

}  // namespace sm90
}  // namespace opforge
