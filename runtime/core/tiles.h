// The main kernels that an op may be built with, and the tiles that each computes. The generator reads this too.
#pragma once

#include "base.h"

namespace opforge OPFORGE_HIDDEN {

enum class Family { kSm90, kSm80, kSimt };  // each can run those after it
constexpr const char* kFamilyNames[] = {"sm90", "sm80", "simt"};

struct TileShape {
  int rows;
  int columns;

  OPFORGE_HOST_DEVICE constexpr int area() const { return rows * columns; }
  OPFORGE_HOST_DEVICE constexpr bool operator==(const TileShape& other) const {
    return rows == other.rows && columns == other.columns;
  }
};

constexpr int kWarpSize = 32;

// On Hopper, each warp group has this many of a tile's rows.
constexpr int kGroupRows = 64;
constexpr int kTileWidthStep = 32;

// The commonest products also have the widths between these, so that one wave fills more of the chip. The narrowest
// tiles are bound by their loads, and would gain nothing.
constexpr int kFineWidthStep = kTileWidthStep / 2;
constexpr int kLeastFineWidth = 80;

OPFORGE_HOST_DEVICE constexpr bool is_fine_width(int columns) {
  return columns % kTileWidthStep == kFineWidthStep && columns >= kLeastFineWidth;
}

// Where fp8 sums are promoted, the registers hold a step's own sums for this many columns.
constexpr int kMostPromotedColumns = 160;

// Those of the two kernels whose threads spread along K, and that read their operands where they lie.
constexpr TileShape kDotTile = {8, 4};
constexpr TileShape kThinTile = {8, 8};

OPFORGE_HOST_DEVICE constexpr bool spreads_along_k(TileShape tile) { return tile.rows == kDotTile.rows; }

// Four warps share a tile of the simt kernel. The more sums a lane holds, the fewer loads each multiplication needs.
enum class SimtSize { kQuarter, kHalf, kFull };

OPFORGE_HOST_DEVICE constexpr SimtSize simt_size_of(TileShape tile) {
  constexpr int kFullArea = 128 * 128;
  return tile.area() == kFullArea       ? SimtSize::kFull
         : 2 * tile.area() == kFullArea ? SimtSize::kHalf
                                        : SimtSize::kQuarter;
}

struct Instance {
  Family family;
  TileShape largest;

  // Hopper's tiles may be narrower than the largest. Two warp groups may also take a tile each, in turn.
  OPFORGE_HOST_DEVICE constexpr bool computes(TileShape tile) const {
    if (family != Family::kSm90) return tile == largest;
    return (tile.rows == largest.rows || (tile.rows == kGroupRows && largest.rows == 2 * kGroupRows)) &&
           tile.columns > 0 && tile.columns <= largest.columns &&
           (tile.columns % kTileWidthStep == 0 || is_fine_width(tile.columns));
  }
};

// Each width of each layout is a loop to compile, so the rarer layout, a product's transposed A, has fewer.
constexpr int kTransposedWidthStep = 2 * kTileWidthStep;

OPFORGE_HOST_DEVICE constexpr bool takes_transposed_a(int largest_rows, int columns) {
  return largest_rows == 2 * kGroupRows && columns % kTransposedWidthStep == 0;
}

// A list's widths are whole panels, so that a transposed B does not change the size of its stages. A pair's tile is two
// of equal width.
OPFORGE_HOST_DEVICE constexpr int width_step(bool is_listed, int products) {
  return kTileWidthStep * (is_listed ? 2 : 1) * products;
}

// A warp stores boxes of its rows by this many bytes. Three warp groups take less, which leaves room for a fourth
// stage.
OPFORGE_HOST_DEVICE constexpr int store_line_bytes(int rows) { return rows == 3 * kGroupRows ? 64 : 128; }

// Every op that runs on Hopper has it, so it also computes tails.
constexpr Instance kMainInstance = {Family::kSm90, {128, 256}};

OPFORGE_HOST_DEVICE constexpr TileShape flip(TileShape tile) { return {tile.columns, tile.rows}; }

// With B as the instruction's first operand, it is the rows that go in fine steps. Heights that a product has anyway
// are left out, so the shape of a product's tile tells whether it is flipped.
OPFORGE_HOST_DEVICE constexpr bool is_flipped_tile(TileShape tile) {
  constexpr Instance kInstance = kMainInstance;  // device code cannot refer to the original
  return kInstance.computes(flip(tile)) && tile.rows >= kLeastFineWidth && tile.rows != 2 * kGroupRows &&
         tile.rows != 3 * kGroupRows;
}

// Each costs build time in every op that has it. Hopper's come first.
constexpr Instance kInstances[] = {
    kMainInstance,
    {Family::kSm90, {192, 192}},
    {Family::kSm90, {256, 64}},
    {Family::kSm80, {128, 128}},
    {Family::kSm80, {64, 128}},
    {Family::kSm80, kThinTile},
    {Family::kSimt, {128, 128}},
    {Family::kSimt, {64, 128}},
    {Family::kSimt, {128, 64}},
    {Family::kSimt, {32, 128}},
    {Family::kSimt, kDotTile},
};

// Hopper's blocks may run in pairs. One above the other, they share their loads of B; side by side, those of A.
constexpr TileShape kClusters[] = {{1, 1}, {2, 1}, {1, 2}};

}  // namespace opforge
