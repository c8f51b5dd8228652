// Decides whether the window kernel suits a convolution, and on what tile.
#pragma once

#include "conv_problem.h"
#include "kernel_choice.h"
#include "window_layout.h"

#include <optional>

namespace opforge OPFORGE_HIDDEN {
namespace window {

// Nothing where the window and one strip of filters do not fit, or where most of the tiles would be empty.
inline std::optional<Layout> lay_out(const ConvProblem& problem, int bytes, int width_shift, const Gpu& gpu) {
  const int tile[kSpatialAxes] = {1, kTilePositions >> width_shift, 1 << width_shift};
  const int taps[4] = {1, problem.terms[0], problem.terms[1], problem.terms[2]};
  int tiles[4] = {problem.positions[0]};
  int pixels[4] = {1};
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    pixels[axis + 1] = problem.count_pixels(axis, tile[axis]);
    tiles[axis + 1] = ceil_div(problem.positions[axis + 1], tile[axis]);
  }
  if (count_of(pixels) >= kPlainSharedBytes || count_of(tiles) * kTilePositions > 3 * count_of(problem.positions))
    return {};

  Layout layout = {width_shift,
                   Odometer(tiles, tiles),
                   static_cast<int>(count_of(tiles)),
                   Odometer(pixels, pixels),
                   static_cast<int>(count_of(pixels)),
                   Odometer(taps, taps)};
  layout.loading_columns = Divisor(smaller(pixels[3], kThreads));
  layout.loading_rows = kThreads / layout.loading_columns.value();
  layout.steps = ceil_div(static_cast<int>(count_of(taps)) * kChannels * bytes, kStepBytes);
  layout.filters_offset = kTapsOffset + layout.steps * kStepBytes;
  layout.window_offset = layout.filters_offset;
  const int strip_bytes = layout.steps * kStepBytes * kStripColumns;
  const int room = (kPlainSharedBytes - layout.shared_bytes(bytes)) / strip_bytes;
  if (room < 1) return {};
  const int strips = ceil_div(problem.columns, kStripColumns);
  const int filling = gpu.multiprocessors * kBlocksPerMultiprocessor / layout.tile_count;  // blocks, for a tile
  layout.strips = ceil_div(strips, larger(ceil_div(strips, room), filling));
  layout.window_offset += layout.strips * strip_bytes;
  return layout;
}

inline std::optional<Layout> choose_layout(const ConvProblem& problem, int bytes, const Gpu& gpu) {
  constexpr int kMostColumns = 1 << 20;  // blocks for further columns are the grid's rows, which are few
  if (problem.groups > 1 || problem.terms[3] > kChannels || problem.columns > kMostColumns) return {};
  // Loading a pixel costs about as much as finishing a position.
  const auto cost = [](const Layout& layout) {
    return int64_t{layout.tile_count} * (layout.pixel_count + 4 * kTilePositions);
  };
  std::optional<Layout> best;
  for (int width_shift = 0; 1 << width_shift <= kTilePositions; ++width_shift) {
    const std::optional<Layout> layout = lay_out(problem, bytes, width_shift, gpu);
    if (layout && (!best || cost(*layout) <= cost(*best))) best = layout;
  }
  return best;
}

}  // namespace window
}  // namespace opforge
