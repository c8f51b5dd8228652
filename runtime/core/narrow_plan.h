// Decides how the narrow kernel would run a convolution: which groups it bundles, and on what tile.
#pragma once

#include "conv_problem.h"
#include "narrow_layout.h"
#include "window_layout.h"
#include "workload.h"

#include <numeric>
#include <optional>

namespace opforge OPFORGE_HIDDEN {
namespace narrow {

// Small groups would leave a tile mostly padding. With one group, a tile is bound by loading a line for each tap of
// each position. The constants here and in estimate_cycles are fitted to an H100's times for about a hundred layers.
inline bool pays(const ConvProblem& problem, int bytes, bool ignores_batch) {
  const int64_t group_bytes = int64_t{problem.terms[3]} * bytes;
  if (problem.groups > 1 || group_bytes > kLineBytes) return group_bytes < kLineBytes;
  if (problem.terms[3] <= window::kChannels) return false;  // tiles fold so few into whole rows of taps
  constexpr double kStepsToFinish = 4.5;
  const double steps_for_a_line = group_bytes == kLineBytes ? 5 : 6.5;
  const double steps = static_cast<double>(ceil_div<int64_t>(group_bytes, kChunkBytes)) / 2 *
                       ceil_div(problem.columns, kStripColumns) * problem.slides[2].stride;
  const double taps = 1.0 * problem.terms[0] * problem.terms[1] * problem.terms[2];

  // Tiles start sooner, unless so few channels have to be packed for them.
  constexpr double kFewestLines = 1e5;
  const bool is_large = ignores_batch || taps * static_cast<double>(count_of(problem.positions)) >= kFewestLines;
  return taps * (steps_for_a_line - steps) >= kStepsToFinish && (is_large || group_bytes <= 2 * kChunkBytes);
}

struct Tile {
  int images;
  int down;
  int across;
  int columns;
};

// A bundle starts on a whole chunk, and has as many groups as a strip's columns and half a line's channels allow.
// Nothing where one strip of its filters would take most of the shared memory.
inline std::optional<Bundle> bundle_groups(const ConvProblem& problem, int bytes) {
  const int64_t group_bytes = int64_t{problem.terms[3]} * bytes;
  const int64_t least = kChunkBytes / std::gcd<int64_t>(group_bytes, kChunkBytes);
  const int64_t most = smaller<int64_t>(kStripColumns / problem.columns, kLineBytes / 2 / group_bytes);
  const auto groups = static_cast<int>(smaller<int64_t>(larger(most / least * least, least), problem.groups));
  const int64_t chunks = ceil_div<int64_t>(groups * group_bytes, kChunkBytes);
  const int64_t all_chunks = chunks * problem.terms[0] * problem.terms[1] * problem.terms[2];
  if (all_chunks * kChunkBytes * kStripColumns > kPortableSharedBytes * 2 / 3) return {};
  return Bundle{groups, groups * problem.terms[3], groups * problem.columns, static_cast<int>(chunks),
                static_cast<int>(ceil_div<int64_t>(all_chunks, 2))};
}

// What a tile needs, and how many there are.
struct Tiling {
  Bundle bundle;
  Tile tile;
  double pixels;
  double shared_bytes;
  int64_t tiles;
  int64_t parts;
  int64_t blocks_of_part;  // which stay, and take tile after tile

  Tiling(const ConvProblem& problem, const Bundle& bundled, const Tile& shape, const Gpu& gpu)
      : bundle(bundled),
        tile(shape),
        pixels(1.0 * tile.images * problem.count_pixels(0, 1) * problem.count_pixels(1, tile.down) *
               round_up(problem.count_pixels(2, tile.across), problem.slides[2].stride)),
        shared_bytes(bundle.filters_offset() + tile.columns * bundle.filter_pitch() +
                     pixels * pitch_for(bundle.chunks)),
        tiles(int64_t{ceil_div(problem.positions[0], tile.images)} * problem.positions[1] *
              ceil_div(problem.positions[2], tile.down) * ceil_div(problem.positions[3], tile.across)),
        parts(int64_t{ceil_div(problem.groups, bundle.groups)} * ceil_div(bundle.columns, tile.columns)) {
    const int room = gpu.best_family == Family::kSm90 ? 228 * 1024 : kPortableSharedBytes + 1024;
    const int resident = smaller(static_cast<int>(room / (shared_bytes + 1024)), kMostResidentBlocks);
    blocks_of_part = smaller(tiles, larger<int64_t>(int64_t{resident} * gpu.multiprocessors / parts, 1));
  }
};

// A multiprocessor is bound by its multiplications, by its loads, or by one block's doing both in turn.
inline double estimate_cycles(const Tiling& tiling, const Gpu& gpu) {
  const Bundle& bundle = tiling.bundle;
  const Tile& tile = tiling.tile;
  const int strips = ceil_div(tile.images * tile.down * tile.across, kStripPositions) * (tile.columns / kStripColumns);
  const double strip = bundle.steps * 28 + 300;
  const double loading = tiling.pixels * bundle.chunks * kChunkBytes / 24;
  const int64_t blocks = tiling.blocks_of_part;
  const auto rounds = static_cast<double>(ceil_div(tiling.tiles, blocks));
  const auto together = static_cast<double>(ceil_div<int64_t>(blocks * tiling.parts, gpu.multiprocessors));
  const double alone = 4000 + loading + round_up(strips, kWarps) * strip;
  const double filling = together * tile.columns * bundle.filter_pitch() / 32;
  return filling + rounds * detail::soft_maximum({together * strips * strip, together * loading, alone});
}

// Tiles of about so many positions that cover an image evenly. They take only as many images as fit, so the batch
// never decides whether this kernel runs.
inline Tiling shape_tiles(const ConvProblem& problem, const Bundle& bundle, const Gpu& gpu, int positions,
                          Tile widest) {
  const auto evenly = [](int size, int most) { return ceil_div(size, ceil_div(size, most)); };
  Tile tile = widest;
  tile.across = smaller(problem.positions[3], smaller(widest.across, positions));
  tile.down = evenly(problem.positions[2], positions / tile.across);
  const Tiling single(problem, bundle, tile, gpu);
  const double room = (kPortableSharedBytes - single.shared_bytes) / (single.pixels * pitch_for(bundle.chunks));
  const int most = smaller(positions / (tile.across * tile.down), 1 + static_cast<int>(larger(room, 0.0)));
  tile.images = evenly(problem.positions[0], most);
  return tile.images == 1 ? single : Tiling(problem, bundle, tile, gpu);
}

// Nothing where no tile fits.
inline std::optional<Tiling> choose_tiling(const ConvProblem& problem, int bytes, const Gpu& gpu) {
  const std::optional<Bundle> bundle = bundle_groups(problem, bytes);
  if (!bundle) return {};
  std::optional<Tiling> best;
  double least = HUGE_VAL;
  for (const int widest : {8, 16, 32, kMostPositions}) {
    for (int columns = kStripColumns; columns < smaller(bundle->columns, 2 * kStripColumns) + kStripColumns;
         columns *= 2) {
      for (int positions = kStripPositions; positions <= kMostPositions; positions *= 2) {
        const Tiling tiling = shape_tiles(problem, *bundle, gpu, positions, {1, 1, widest, columns});
        if (tiling.shared_bytes > kPortableSharedBytes) break;
        const double cycles = estimate_cycles(tiling, gpu);
        if (cycles < least) best = tiling;
        least = smaller(least, cycles);
      }
    }
    if (widest >= problem.positions[3]) break;
  }
  return best;
}

inline Layout lay_out(const ConvProblem& problem, const Tiling& tiling, const Piece& piece) {
  const auto odometer = [](std::initializer_list<int> extents) { return Odometer(extents.begin(), extents.begin()); };
  const Bundle& bundle = tiling.bundle;
  const Tile& tile = tiling.tile;
  const int* terms = problem.terms;
  const int pieces = ceil_div(terms[3], piece.channels);
  const int depth = problem.count_pixels(0, 1);
  const int width = problem.count_pixels(2, tile.across);

  Layout layout = {bundle, Divisor(problem.columns), terms[3], problem.groups * terms[3],
                   problem.groups * problem.columns};
  layout.blocks_of_part = static_cast<int>(tiling.blocks_of_part);
  layout.all_parts = Divisor(static_cast<int>(tiling.parts));
  layout.bundle_parts = Divisor(ceil_div(bundle.columns, tile.columns));
  layout.part_columns = tile.columns;
  layout.terms = odometer({terms[0], terms[1], terms[2], bundle.chunks});
  layout.pieces = odometer({terms[0], terms[1], terms[2], pieces});
  layout.filter_pieces = Divisor(terms[0] * terms[1] * terms[2] * pieces);
  layout.piece = piece;

  layout.tiles = odometer({ceil_div(problem.positions[0], tile.images), problem.positions[1],
                           ceil_div(problem.positions[2], tile.down), ceil_div(problem.positions[3], tile.across)});
  layout.positions = odometer({tile.images, 1, tile.down, tile.across});
  layout.tile_count = static_cast<int>(tiling.tiles);
  layout.tile_positions = tile.images * tile.down * tile.across;

  layout.verticals = odometer({tile.images, depth, width, bundle.chunks});
  layout.vertical_count = tile.images * depth * width * bundle.chunks;
  layout.window_height = problem.count_pixels(1, tile.down);
  layout.stride = Divisor(problem.slides[2].stride);
  layout.phase_width = ceil_div(width, problem.slides[2].stride);
  layout.window_offset = layout.place_of_filter(tile.columns);
  layout.shared_bytes = static_cast<int>(tiling.shared_bytes);
  return layout;
}

}  // namespace narrow
}  // namespace opforge
