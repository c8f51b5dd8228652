// The layout of the narrow kernel, which serves groups of few channels. A block keeps some filters in shared memory,
// and beside them the window of pixels under a tile of positions, so that it loads each pixel once for all the taps.
#pragma once

#include "panels.h"
#include "patches.h"
#include "problem.h"
#include "strip.h"

namespace opforge OPFORGE_HIDDEN {
namespace narrow {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMostResidentBlocks = 4;

constexpr int kMostPositions = kWarps * kStripPositions;  // of a tile

// A pixel's channels move in chunks, and a tensor-core instruction takes a step of two.
// At an odd pitch, the same chunk of eight pixels, or of eight filters, falls in different banks.
OPFORGE_HOST_DEVICE constexpr int pitch_for(int chunks) { return (chunks | 1) * kChunkBytes; }

// A strip's filters are dealt to its instructions so that a lane ends up with the sums of eight neighbours.
OPFORGE_HOST_DEVICE constexpr int row_of_filter(int column) {
  return column / kStripColumns * kStripColumns + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
}

// What a thread loads of the filters at once: a chunk of channels, so many columns, or one element.
constexpr int kPieceColumns = 4;

struct Piece {
  int channels = 1;
  int columns = 1;
};

// Where one of a tile's positions lies, in the window and from the tile's corner.
struct alignas(8) Seat {
  int place;
  uint8_t images;
  uint8_t down;
  uint8_t across;
  bool exists;
};

// Shared memory holds, in order: a chunk of zeros, the seats, where each chunk of the sum lies from a seat, the
// filters, and the window.
constexpr int kSeatsOffset = kChunkBytes;
constexpr int kTapsOffset = kSeatsOffset + kMostPositions * sizeof(Seat);

// Groups that are multiplied as one. Each one's filters are zero in the channels of the others.
struct Bundle {
  int groups = 1;
  int channels = 0;
  int columns = 0;
  int chunks = 0;  // of a pixel
  int steps = 0;   // of the sum, which takes each tap's chunks in turn

  OPFORGE_HOST_DEVICE constexpr int filters_offset() const { return kTapsOffset + round_up(8 * steps, kChunkBytes); }
  OPFORGE_HOST_DEVICE constexpr int filter_pitch() const { return pitch_for(2 * steps); }
};

struct Layout {
  Bundle bundle;
  Divisor group_columns;
  int group_channels = 0;
  int all_channels = 0;
  int all_columns = 0;

  // A block keeps one part of one bundle's columns.
  int blocks_of_part = 0;
  Divisor all_parts;
  Divisor bundle_parts;
  int part_columns = 0;
  Odometer terms;  // three taps, and a chunk of the bundle
  Piece piece;
  Odometer pieces;  // three taps, and a piece of the group's channels
  Divisor filter_pieces;

  Odometer tiles;      // image, depth, down, across
  Odometer positions;  // of a tile, along the same axes
  int tile_count = 0;
  int tile_positions = 0;

  Odometer verticals;  // of the window: image, depth, across, chunk
  int vertical_count = 0;
  int window_height = 0;
  Divisor stride;       // across
  int phase_width = 0;  // a row of the window holds the pixels of each phase of the stride together
  int window_offset = 0;
  int shared_bytes = 0;

  OPFORGE_HOST_DEVICE constexpr int row_bytes() const {
    return stride.value() * phase_width * pitch_for(bundle.chunks);
  }

  // From the window's start. A position's place and a tap's add up to their pixel's.
  OPFORGE_HOST_DEVICE constexpr int place_of(int image, int depth, int down, int across) const {
    const Divisor::Result phase = stride.divide(across);
    return ((image * verticals.limit(1) + depth) * window_height + down) * row_bytes() +
           (phase.remainder * phase_width + phase.quotient) * pitch_for(bundle.chunks);
  }

  OPFORGE_HOST_DEVICE constexpr int place_of_filter(int column) const {
    return bundle.filters_offset() + row_of_filter(column) * bundle.filter_pitch();
  }

  OPFORGE_HOST_DEVICE constexpr Odometer::Digits corner_of(int tile) const {
    Odometer::Digits corner = tiles[tile];
    for (int axis = 0; axis < 4; ++axis) corner.at[axis] *= positions.limit(axis);
    return corner;
  }
};

}  // namespace narrow
}  // namespace opforge
