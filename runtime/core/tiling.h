// Which tile of the result a block computes next, and where a tile's bytes lie in shared memory.
#pragma once

#include "problem.h"
#include "tiles.h"

namespace opforge OPFORGE_HIDDEN {

// One tile over one range of K.
struct Work {
  BatchIndex batch;
  int slab;  // which [m, n] matrix of the partial sums: split * batches + batch
  int row;
  int column;
  int first_step;
  int steps;            // negative where a grouped product has no more tiles
  int group_first = 0;  // along the ragged axis
  int group_end = 0;
  int k_origin = 0;  // where step 0 starts
};

// What tensor-core kernels and the dot kernel can count to, along K or down a table.
constexpr int kMostCoordinate = 1 << 30;

// A band of tiles has at most this many rows.
constexpr int kBandRows = 2048;

class TileSchedule {
 public:
  constexpr TileSchedule() = default;

  // `tile` is what a whole cluster covers. `splits` is an upper bound: no split is left without a step.
  OPFORGE_HOST_DEVICE constexpr TileSchedule(const GemmShape& shape, TileShape tile, int steps, int splits,
                                             int first_row = 0, int first_column = 0)
      : tile_(tile),
        first_row_(first_row),
        first_column_(first_column),
        steps_(steps),
        steps_per_split_(ceil_div(steps, splits)),
        splits_(ceil_div(steps, steps_per_split_)),
        tile_columns_(ceil_div(shape.n, tile.columns)),
        batches_(shape.batches()),
        inner_batches_(shape.inner_batches) {
    const int tile_rows = ceil_div(shape.m, tile.rows);
    const int band = smaller(tile_rows, kBandRows / tile.rows);
    tiles_ = Divisor(tile_rows * tile_columns_);
    band_tiles_ = Divisor(band * tile_columns_);
    band_rows_ = Divisor(band);
    whole_bands_ = tile_rows / band;
    last_band_rows_ = Divisor(larger(tile_rows % band, 1));
  }

  OPFORGE_HOST_DEVICE constexpr int splits() const { return splits_; }
  OPFORGE_HOST_DEVICE constexpr int count() const { return splits_ * batches_.value() * tiles_.value(); }

  // Tiles go down a band of rows, then across it, and back across the next band. The tiles in flight then
  // form a near square, whose operands L2 can hold.
  OPFORGE_HOST_DEVICE constexpr Work operator[](int index) const {
    const auto slab = tiles_.divide(index);
    const auto split = batches_.divide(slab.quotient);
    const auto batch = inner_batches_.divide(split.remainder);
    const auto band = band_tiles_.divide(slab.remainder);
    const auto place =
        band.quotient < whole_bands_ ? band_rows_.divide(band.remainder) : last_band_rows_.divide(band.remainder);
    const int tile_row = band.quotient * band_rows_.value() + place.remainder;
    const int tile_column = band.quotient % 2 == 0 ? place.quotient : tile_columns_ - 1 - place.quotient;
    const int first_step = split.quotient * steps_per_split_;
    return {{batch.quotient, batch.remainder},           slab.quotient, first_row_ + tile_row * tile_.rows,
            first_column_ + tile_column * tile_.columns, first_step,    smaller(steps_per_split_, steps_ - first_step)};
  }

 private:
  TileShape tile_ = {1, 1};
  int first_row_ = 0;
  int first_column_ = 0;
  int steps_ = 0;
  int steps_per_split_ = 0;
  int splits_ = 0;
  int tile_columns_ = 0;
  int whole_bands_ = 0;
  Divisor batches_;
  Divisor inner_batches_;
  Divisor tiles_;
  Divisor band_tiles_;
  Divisor band_rows_;
  Divisor last_band_rows_;
};

// Tensor-core kernels hold operands as panels: 64 lines of 128 bytes, covering 64 rows of the operand for one
// step of K. A line runs along K, or, for a 16-bit operand stored the other way, along the 64 rows.
constexpr int kLineBytes = 128;
constexpr int kPanelLines = kGroupRows;
constexpr int kPanelBytes = kPanelLines * kLineBytes;

template <typename T>
constexpr int kInLine = kLineBytes / sizeof(T);

// The hardware's swizzle for lines of 128, 64 or 32 bytes: the same 16 bytes of eight lines fall in different banks.
template <int kWidth = kLineBytes>
OPFORGE_HOST_DEVICE constexpr int swizzled(int line, int byte) {
  return line * kWidth + (byte ^ (line % 8 / (kLineBytes / kWidth) * 16));
}

// A block may have this much shared memory without asking.
constexpr int kPlainSharedBytes = 48 * 1024;

// The simt kernel steps through K this many words at a time; a word is one float, or four 8-bit integers.
constexpr int kSimtStepWords = 16;

OPFORGE_HOST_DEVICE constexpr int simt_step_elements(bool is_float) { return kSimtStepWords * (is_float ? 1 : 4); }

}  // namespace opforge
