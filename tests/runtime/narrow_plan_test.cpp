#include "core/narrow_plan.h"

#include "catch.h"

#include <set>

namespace opforge {
namespace narrow {
namespace {

constexpr Gpu kHopper = {132, Family::kSm90};
constexpr int kBytes = 2;

ConvProblem layer(int images, int size, int channels, int groups, const Slide& slide, int taps) {
  ConvProblem problem = {{}, {}, {{}, slide, slide}, 0, {images, 1, size, size}, {1, taps, taps, channels}, groups};
  problem.columns = channels;
  return problem;
}

template <typename Visit>
void for_each_layout(const Visit& visit) {
  for (const int size : {1, 7, 30, 300}) {
    for (const int channels : {2, 3, 24, 40}) {
      for (const Slide& slide : {Slide{999, 1, 1}, Slide{999, 2, 1}, Slide{999, 3, 2}}) {
        const ConvProblem problem = layer(37, size, channels, 11, slide, 3);
        const std::optional<Tiling> tiling = choose_tiling(problem, kBytes, kHopper);
        if (!tiling) FAIL("no tile fits");
        if (tiling) visit(problem, lay_out(problem, *tiling, {}));
      }
    }
  }
}

TEST_CASE("each pixel of a narrow window has a place of its own, within shared memory", "[runtime]") {
  for_each_layout([](const ConvProblem& /*problem*/, const Layout& layout) {
    std::set<int> places;
    for (int number = 0; number < layout.vertical_count; ++number) {
      const Odometer::Digits own = layout.verticals[number];
      for (int down = 0; down < layout.window_height; ++down)
        places.insert(layout.place_of(own.at[0], own.at[1], down, own.at[2]) + own.at[3] * kChunkBytes);
    }
    CHECK(static_cast<int>(places.size()) == layout.vertical_count * layout.window_height);
    CHECK(layout.window_offset + *places.rbegin() + kChunkBytes <= layout.shared_bytes);
    CHECK(layout.shared_bytes <= kPortableSharedBytes);
    CHECK(layout.tile_positions <= kMostPositions);
  });
}

TEST_CASE("a position's place in a narrow window and a tap's add up to their pixel's", "[runtime]") {
  for_each_layout([](const ConvProblem& problem, const Layout& layout) {
    const Slide& slide = problem.slides[2];
    int faults = 0;
    for (int across = 0; across < layout.positions.limit(3) * slide.stride; across += slide.stride) {
      for (int tap = 0; tap < problem.terms[2] * slide.dilation; tap += slide.dilation) {
        const int sum = layout.place_of(0, 0, 0, across) + layout.place_of(0, 0, 0, tap);
        faults += across + tap < layout.verticals.limit(2) && sum == layout.place_of(0, 0, 0, across + tap) ? 0 : 1;
      }
    }
    CHECK(faults == 0);
  });
}

TEST_CASE("bundles start on whole chunks, and their parts have every column", "[runtime]") {
  for_each_layout([](const ConvProblem& /*problem*/, const Layout& layout) {
    CHECK((layout.bundle.channels * kBytes % kChunkBytes == 0 || layout.bundle.channels == layout.all_channels));
    CHECK(layout.bundle_parts.value() * layout.part_columns >= layout.bundle.columns);
    CHECK(layout.all_parts.value() / layout.bundle_parts.value() * layout.bundle.columns >= layout.all_columns);
  });
}

TEST_CASE("whether a narrow tile fits does not depend on the batch", "[runtime]") {
  std::set<bool> outcomes;
  for (int dilation = 1; dilation < 12; ++dilation) {
    const Slide slide = {999, 1, dilation};
    const bool fits = choose_tiling(layer(1, 1, 32, 1, slide, 5), kBytes, kHopper).has_value();
    CHECK(choose_tiling(layer(5000, 1, 32, 1, slide, 5), kBytes, kHopper).has_value() == fits);
    outcomes.insert(fits);
  }
  CHECK(outcomes.size() == 2);
}

}  // namespace
}  // namespace narrow
}  // namespace opforge
