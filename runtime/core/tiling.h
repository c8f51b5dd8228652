// Which tile of the result a block computes next.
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
  int group_first = 0;  // of a ragged sum
  int group_end = 0;    // along the ragged axis; with ragged rows, the tile's
  int k_origin = 0;     // where step 0 starts
};

// What tensor-core kernels and the dot kernel can count to, along K or down a table.
constexpr int kMostCoordinate = 1 << 30;

// A band of tiles is at most this many rows or columns thick.
constexpr int kBandThickness = 2048;

// Where the next block's tile lies: below, or to the right.
enum class Order { kDown, kAcross };

class TileSchedule {
 public:
  constexpr TileSchedule() = default;

  // `tile` is what a whole cluster covers. `splits` is an upper bound: no split is left without a step.
  OPFORGE_HOST_DEVICE constexpr TileSchedule(const GemmShape& shape, TileShape tile, Order order, int steps, int splits,
                                             int first_row = 0, int first_column = 0)
      : tile_(tile),
        runs_down_(order == Order::kDown),
        first_row_(first_row),
        first_column_(first_column),
        steps_(steps),
        steps_per_split_(ceil_div(steps, splits)),
        splits_(ceil_div(steps, steps_per_split_)),
        band_length_(runs_down_ ? ceil_div(shape.n, tile.columns) : ceil_div(shape.m, tile.rows)),
        batches_(shape.batches()),
        inner_batches_(shape.inner_batches) {
    const int side = runs_down_ ? tile.rows : tile.columns;
    const int all_thickness = ceil_div(runs_down_ ? shape.m : shape.n, side);
    const int thickness = smaller(all_thickness, kBandThickness / side);
    tiles_ = Divisor(all_thickness * band_length_);
    band_tiles_ = Divisor(thickness * band_length_);
    thickness_ = Divisor(thickness);
    whole_bands_ = all_thickness / thickness;
    last_thickness_ = Divisor(larger(all_thickness % thickness, 1));
  }

  OPFORGE_HOST_DEVICE constexpr int splits() const { return splits_; }
  OPFORGE_HOST_DEVICE constexpr int count() const { return splits_ * batches_.value() * tiles_.value(); }

  // Tiles go through a band's thickness, then along it, and back along the next band. The tiles in flight then
  // form a near square, whose operands L2 can hold.
  OPFORGE_HOST_DEVICE constexpr Work operator[](int index) const {
    const auto slab = tiles_.divide(index);
    const auto split = batches_.divide(slab.quotient);
    const auto batch = inner_batches_.divide(split.remainder);
    const auto band = band_tiles_.divide(slab.remainder);
    const auto place =
        band.quotient < whole_bands_ ? thickness_.divide(band.remainder) : last_thickness_.divide(band.remainder);
    const int through = band.quotient * thickness_.value() + place.remainder;
    const int along = band.quotient % 2 == 0 ? place.quotient : band_length_ - 1 - place.quotient;
    const int first_step = split.quotient * steps_per_split_;
    return {{batch.quotient, batch.remainder},
            slab.quotient,
            first_row_ + (runs_down_ ? through : along) * tile_.rows,
            first_column_ + (runs_down_ ? along : through) * tile_.columns,
            first_step,
            smaller(steps_per_split_, steps_ - first_step)};
  }

 private:
  TileShape tile_ = {1, 1};
  bool runs_down_ = true;
  int first_row_ = 0;
  int first_column_ = 0;
  int steps_ = 0;
  int steps_per_split_ = 0;
  int splits_ = 0;
  int band_length_ = 0;
  int whole_bands_ = 0;
  Divisor batches_;
  Divisor inner_batches_;
  Divisor tiles_;
  Divisor band_tiles_;
  Divisor thickness_;
  Divisor last_thickness_;
};

}  // namespace opforge
