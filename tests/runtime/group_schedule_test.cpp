#include "core/group_schedule.h"

#include <algorithm>
#include <random>
#include <vector>

#include "catch.h"

namespace opforge {
namespace {

std::vector<int> random_ends(std::mt19937& engine, int groups, int length) {
  std::vector<int> ends(groups);
  for (int& end : ends) end = static_cast<int>(engine() % (length + 1));
  std::sort(ends.begin(), ends.end());
  return ends;
}

// As the FindSpans kernel writes them, if it moves none.
std::vector<GroupSpan> spans_of_rows(const std::vector<int>& ends, TileHeights heights) {
  std::vector<GroupSpan> spans;
  for (int group = 0, first = 0; group < static_cast<int>(ends.size()); first = ends[group++]) {
    for (int tile = 0; tile < ceil_div(ends[group] - first, heights.most); ++tile)
      spans.push_back(span_of_tiles(group, first, ends[group], heights, tile));
  }
  return spans;
}

// For each row of each column of tiles, the sum of its visitors' groups, counted from 1.
std::vector<int> visit_rows(const RaggedRowSchedule& schedule, const GemmShape& shape, TileShape tile) {
  std::vector<int> visits(static_cast<size_t>(shape.m) * ceil_div(shape.n, tile.columns));
  for (int index = 0; index < schedule.count() && schedule[index].steps >= 0; ++index) {
    const Work work = schedule[index];
    REQUIRE(work.row < work.group_end);
    for (int row = work.row; row < smaller(work.row + tile.rows, work.group_end); ++row)
      visits.at(work.column / tile.columns * shape.m + row) += work.batch.inner + 1;
  }
  return visits;
}

TEST_CASE("ragged rows are each visited once, by their own group, within the host's bound", "[runtime]") {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 300; ++trial) {
    const TileShape tile = {trial % 5 == 0 ? 176 : 32 << trial % 4, 128};
    const GemmShape shape = {1 + static_cast<int>(engine() % (trial % 3 == 0 ? 40 : 12000)), 300, 1, 1, 1 + trial % 23};
    const std::vector<int> ends = random_ends(engine, shape.inner_batches, shape.m);
    std::vector<GroupSpan> spans = spans_of_rows(ends, {tile.rows, trial % 7 < 3 ? kFineWidthStep : tile.rows});
    REQUIRE(static_cast<int>(spans.size()) <= count_spans(Ragged::kRows, shape, tile.rows));
    spans.resize(count_spans(Ragged::kRows, shape, tile.rows));

    const std::vector<int> visits = visit_rows({shape, tile, 1, spans.data()}, shape, tile);
    std::vector<int> expected(visits.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      const auto owner = std::upper_bound(ends.begin(), ends.end(), i % shape.m);
      if (owner != ends.end()) expected[i] = static_cast<int>(owner - ends.begin()) + 1;
    }
    REQUIRE(visits == expected);
  }
}

TEST_CASE("a ragged sum's steps cover its group, and none is empty", "[runtime]") {
  constexpr int kStep = 64;
  int faults = 0;
  for (int first = 0; first < 200; ++first) {
    for (int end = first; end < 400; ++end) {
      for (const bool aligned : {false, true}) {
        const GroupSpan span = {0, first, end};
        const Work work = RaggedSumSchedule({{}, {128, 128}, Order::kDown, 7, 1}, kStep, aligned, &span)[0];
        const int reach = work.k_origin + work.steps * kStep;
        const bool starts_well = work.k_origin == (aligned ? first / kStep * kStep : first);
        faults += starts_well && (first == end ? work.steps == 0 : reach >= end && reach - kStep < end) ? 0 : 1;
      }
    }
  }
  CHECK(faults == 0);
}

}  // namespace
}  // namespace opforge
