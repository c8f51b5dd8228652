// The tiles of a grouped product. The host cannot see the offsets, so it launches for as many tiles as there can be,
// and a small kernel first turns the offsets into a table of spans.
#pragma once

#include "tiling.h"

namespace opforge OPFORGE_HIDDEN {

// With a ragged sum there is one for each group. With ragged rows there is one for each row of tiles, which
// describes its band: bands never cross groups, so each streams one group's weights once.
struct alignas(16) GroupSpan {
  int group;
  int first;
  int end;         // of the group
  int16_t rows;    // from one tile to the next
  uint8_t place;   // in the band
  uint8_t height;  // of the band, in tiles; 0 for a span that no group needed
};

// A group's tiles are as even as their `step` allows.
struct TileHeights {
  int most;
  int step;
};

OPFORGE_HOST_DEVICE constexpr int height_of_tiles(int group_rows, TileHeights heights) {
  return round_up(ceil_div(group_rows, ceil_div(group_rows, heights.most)), heights.step);
}

// For the given row of tiles of the group that covers rows `first` to `end`.
OPFORGE_HOST_DEVICE constexpr GroupSpan span_of_tiles(int group, int first, int end, TileHeights heights, int number) {
  const int tiles = ceil_div(end - first, heights.most);
  const int rows = height_of_tiles(end - first, heights);
  const int height = ceil_div(tiles, ceil_div(tiles, kBandThickness / heights.most));
  const int band = number / height * height;
  return {group,
          first + band * rows,
          end,
          static_cast<int16_t>(rows),
          static_cast<uint8_t>(number - band),
          static_cast<uint8_t>(smaller(height, tiles - band))};
}

// Each group that has any rows leaves less than a tile's unused.
OPFORGE_HOST_DEVICE constexpr int count_spans(Ragged axis, const GemmShape& shape, int tile_rows) {
  return axis == Ragged::kSum ? shape.inner_batches : shape.m / tile_rows + smaller(shape.inner_batches, shape.m);
}

struct alignas(16) RaggedTile {
  static constexpr int kNoGroup = -1;  // past the last tile
  int group;
  int row = 0;
  int column = 0;
  int end_row = 0;
};

class RaggedRowSchedule {
 public:
  constexpr RaggedRowSchedule() = default;
  OPFORGE_HOST_DEVICE constexpr RaggedRowSchedule(const GemmShape& shape, TileShape tile, int steps,
                                                  const GroupSpan* spans, int* claims = nullptr)
      : spans_(spans),
        claims_(claims),
        tile_(tile),
        steps_(steps),
        tile_columns_(ceil_div(shape.n, tile.columns)),
        count_(count_spans(Ragged::kRows, shape, tile.rows) * tile_columns_.value()) {}

  OPFORGE_HOST_DEVICE constexpr int count() const { return count_; }

  // Counts the tiles that persistent blocks have taken after their first. It starts at 0.
  OPFORGE_HOST_DEVICE constexpr int* claims() const { return claims_; }

  OPFORGE_HOST_DEVICE constexpr RaggedTile look_up(int index) const {
    if (index >= count_) return {RaggedTile::kNoGroup};
    const Divisor::Result split = tile_columns_.divide(index);
    const GroupSpan span = spans_[split.quotient];
    const unsigned height = larger<int>(span.height, 1);
    const unsigned in_band = span.place * tile_columns_.value() + split.remainder;
    const int row = span.first + static_cast<int>(in_band % height) * span.rows;
    return {span.height == 0 ? RaggedTile::kNoGroup : span.group, row,
            static_cast<int>(in_band / height) * tile_.columns, smaller(span.end, row + span.rows)};
  }

  OPFORGE_HOST_DEVICE constexpr Work work_of(RaggedTile tile) const {
    const int steps = tile.group == RaggedTile::kNoGroup ? -1 : steps_;
    return {{0, larger(tile.group, 0)}, 0, tile.row, tile.column, 0, steps, 0, tile.end_row};
  }

  OPFORGE_HOST_DEVICE constexpr Work operator[](int index) const { return work_of(look_up(index)); }

 private:
  const GroupSpan* spans_ = nullptr;
  int* claims_ = nullptr;
  TileShape tile_ = {1, 1};
  int steps_ = 0;
  Divisor tile_columns_;
  int count_ = 0;
};

// A group's last step may hold some of the next group. So may its first of the one before, if steps must be aligned.
class RaggedSumSchedule {
 public:
  constexpr RaggedSumSchedule() = default;
  OPFORGE_HOST_DEVICE constexpr RaggedSumSchedule(const TileSchedule& tiles, int step_elements, bool aligns_steps,
                                                  const GroupSpan* spans)
      : spans_(spans), tiles_(tiles), step_elements_(step_elements), alignment_(aligns_steps ? step_elements : 1) {}

  OPFORGE_HOST_DEVICE constexpr int count() const { return tiles_.count(); }

  OPFORGE_HOST_DEVICE constexpr Work operator[](int index) const {
    Work work = tiles_[index];
    const GroupSpan span = spans_[work.batch.inner];
    work.k_origin = span.first & -alignment_;
    work.steps = span.first == span.end ? 0 : step_elements_.divide(span.end - 1 - work.k_origin).quotient + 1;
    work.group_first = span.first;
    work.group_end = span.end;
    return work;
  }

 private:
  const GroupSpan* spans_ = nullptr;
  TileSchedule tiles_;
  Divisor step_elements_;
  int alignment_ = 1;
};

}  // namespace opforge
