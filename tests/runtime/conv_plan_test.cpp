#include "core/conv_plan.h"

#include "catch.h"

#include <vector>

namespace opforge {
namespace {

constexpr ProductKind kHalf = ProductKind::of<PatchProduct<float16, float16>>();
constexpr ProductKind kGradient = ProductKind::of<FilterGradient<float16, float16>>();
constexpr Gpu kHopper = {132, Family::kSm90};
constexpr int kBatch = 8;
constexpr int kSize = 56;

// A channels-last layer with square filters, padded to keep its size at stride 1.
ConvProblem layer(int channels, int filters, int taps, int stride = 1, int groups = 1) {
  const int outputs = (kSize - 1) / stride + 1;
  const int64_t own = channels / groups;
  const Slide slide = {kSize, stride, 1, taps / 2};
  ConvProblem problem = {{nullptr, {int64_t{kSize} * kSize * channels, 0, int64_t{kSize} * channels, channels}, 1, own},
                         {},
                         {{}, slide, slide},
                         0,
                         {kBatch, 1, outputs, outputs},
                         {1, taps, taps, channels / groups},
                         groups,
                         filters / groups};
  problem.b = {nullptr, {0, taps * own, own, 1}, own * taps * taps, own * taps * taps * problem.columns};
  return problem;
}

ConvPlan plan(const ConvProblem& problem) { return plan_conv(problem, {kHalf, kHopper, {}}); }

TEST_CASE("an ordinary channels-last layer is one launch", "[runtime]") {
  const ConvPlan ordinary = plan(layer(128, 128, 3));
  CHECK(ordinary.gemm.kernel.family == Family::kSm90);
  CHECK(ordinary.gemm.workspace_bytes == 0);
}

TEST_CASE("a tuning entry tells apart layers that are padded to the same size", "[runtime]") {
  const KernelChoice unusual = {Family::kSm90, {64, 32}, {1, 1}, 2};
  Tuning tuning;
  tuning.kernels.push_back({kHopper.multiprocessors, {kBatch * kSize * kSize, 256, int64_t{9} * 96}, {}, unusual});
  ChoiceMemory memory;
  const auto planned = [&](int channels) {
    return plan_conv(layer(channels, 256, 3), {kHalf, kHopper, tuning, &memory});
  };
  REQUIRE(planned(96).shape.k == planned(128).shape.k);
  CHECK(planned(96).gemm.kernel.tile == unusual.tile);
  CHECK_FALSE(planned(128).gemm.kernel.tile == unusual.tile);
}

TEST_CASE("gathered pixels have no kernel that needs TMA", "[runtime]") {
  constexpr ProductKind kGathered = ProductKind::of<Gathered<PatchProduct<float16, float16>>>();
  CHECK_FALSE(kGathered.is_built_with(kMainInstance));
  CHECK(plan_conv(layer(128, 128, 3), {kGathered, kHopper, {}}).gemm.kernel.family == Family::kSm80);
}

TEST_CASE("a phase that no tap reaches stays on the best family, and needs no workspace", "[runtime]") {
  ConvProblem problem = layer(128, 128, 1);
  problem.terms[1] = 0;
  CHECK(plan(problem).gemm.kernel.family == Family::kSm90);
  CHECK(plan(problem).gemm.workspace_bytes == 0);
  CHECK(plan_conv(problem, {kHalf, {108, Family::kSm80}, {}}).gemm.kernel.family == Family::kSimt);
}

TEST_CASE("a filter's gradient is costed with its B as it will be packed", "[runtime]") {
  ConvProblem problem = layer(128, 128, 3);
  problem.b.channel_stride = int64_t{kSize} * kSize;
  CHECK(detail::workload_of_tiles({}, problem, kGradient, Family::kSm90).transposes_b);
  CHECK_FALSE(detail::workload_of_tiles({}, problem, kHalf, Family::kSm90).transposes_b);
}

TEST_CASE("few channels go through the window, with no workspace", "[runtime]") {
  for (const int channels : {1, 3, 4}) {
    const ConvPlan windowed = plan(layer(channels, 200, 7, 2));
    CHECK(windowed.method == ConvMethod::kWindow);
    CHECK(windowed.window.shared_bytes(2) <= kPlainSharedBytes);
    CHECK(windowed.gemm.workspace_bytes == 0);
  }
  CHECK(plan(layer(3, 64, 16, 16)).method == ConvMethod::kTiles);
}

TEST_CASE("a packed image holds each pixel once", "[runtime]") {
  for (const ProductKind& kind : {kHalf, kGradient}) {
    for (const int channels : {1, 3, 5, 45}) {
      for (const int stride : {1, 2, 4}) {
        const ConvPlan packed = plan_conv(layer(channels, 64, 7, stride), {kind, kHopper, {}});
        CHECK(packed.image.stride_of(0) <= int64_t{kSize + 7} * (kSize + 7) * round_up(channels, 8));
      }
    }
  }
}

TEST_CASE("the segments of a depthwise filter hold each tap once, a stride's worth of pixels apart", "[runtime]") {
  const int positions[4] = {1, 1, 1, 1};
  for (int taps = 1; taps <= 19; ++taps) {
    for (const Slide& width : {Slide{99, 1, 1}, Slide{99, 2, 1}, Slide{99, 1, 2}, Slide{99, 6, 2}, Slide{99, 30, 1}}) {
      const int terms[4] = {1, 1, taps, 1};
      const depthwise::Layout layout(positions, terms, width, 4);
      std::vector<int> seen(taps);
      for (int index = 0; index < layout.segment_count; ++index) {
        const depthwise::Segment segment = layout.segment(index);
        for (int tap = 0; tap < segment.taps; ++tap) ++seen.at(segment.first.at[2] + tap * layout.tap_step.value());
        CHECK((segment.taps <= 1 || layout.tap_step.value() * width.dilation == width.stride));
      }
      CHECK(seen == std::vector<int>(taps, 1));
    }
  }
}

TEST_CASE("what TMA cannot address goes to the sm80 kernel", "[runtime]") {
  CHECK(plan(layer(64, 64, 3, 9)).gemm.kernel.family == Family::kSm80);
  CHECK(plan(layer(64, 64, 259)).gemm.kernel.family == Family::kSm80);
  CHECK(plan(layer(192, 192, 3, 1, 2)).gemm.kernel.family == Family::kSm80);
  CHECK(plan(layer(128, 128, 3, 1, 2)).gemm.kernel.family == Family::kSm90);

  ConvProblem far = layer(64, 64, 35);
  CHECK(plan(far).gemm.kernel.family == Family::kSm90);
  far.slides[0].size = far.terms[0] = 2;
  CHECK(plan(far).gemm.kernel.family == Family::kSm80);
}

TEST_CASE("small groups and narrow layers take kernels of their own, with no workspace", "[runtime]") {
  for (const ConvProblem& problem : {layer(32, 32, 3), layer(16, 32, 3, 2), layer(128, 128, 3, 1, 32),
                                     layer(216, 216, 3, 2, 9), layer(64, 128, 3, 1, 64)}) {
    CHECK(plan(problem).method == ConvMethod::kNarrow);
    CHECK(plan(problem).gemm.workspace_bytes == 0);
  }
  CHECK(plan(layer(64, 64, 3)).method == ConvMethod::kTiles);
  CHECK(plan(layer(32, 256, 3)).method == ConvMethod::kTiles);
  CHECK(plan(layer(64, 64, 3, 1, 64)).method == ConvMethod::kDepthwise);
  CHECK(plan_conv(layer(64, 128, 3, 1, 64), {kHalf, {72, Family::kSimt}, {}}).method == ConvMethod::kDirect);
  CHECK(plan_conv(layer(32, 32, 3), {kHalf, kHopper, {{{128, 32}}}}).method == ConvMethod::kTiles);
}

TEST_CASE("a filter's gradient merges groups into whole lines, or else all of them", "[runtime]") {
  const auto merged = [](int channels, int groups) {
    const ConvPlan gradient = plan_conv(layer(channels, channels, 3, 1, groups), {kGradient, kHopper, {}});
    CHECK((gradient.gemm.merged_groups == 1 || gradient.gemm.workspace_bytes > gradient.gemm.partials_offset));
    return gradient.gemm.merged_groups;
  };
  CHECK(merged(128, 32) == 16);
  CHECK(merged(216, 9) == 9);
  CHECK(merged(128, 2) == 1);
  CHECK(merged(24 * 13, 13) == 1);
  CHECK(plan_conv(layer(2, 8192, 63, 1, 2), {kGradient, kHopper, {}}).gemm.merged_groups == 1);
}

TEST_CASE("a depthwise image too large to pack is read where it lies", "[runtime]") {
  constexpr int kHuge = 8192;
  ConvProblem problem = layer(32, 32, 3, 1, 32);
  problem.slides[1].size = problem.slides[2].size = problem.positions[2] = problem.positions[3] = kHuge;
  problem.image = {nullptr, {0, 0, kHuge, 1}, 0, int64_t{kHuge} * kHuge};
  CHECK_FALSE(plan(problem).image.needed);
}

TEST_CASE("depthwise blocks take every run, a few at a time", "[runtime]") {
  for (const int channels : {2, 96, 3072, 20000}) {
    for (const int images : {1, 7, 300}) {
      ConvProblem problem = layer(channels, channels, 3, 1, channels);
      problem.positions[0] = images;
      const ConvPlan planned = plan(problem);
      const depthwise::Layout& layout = planned.depthwise;
      const int block_runs = layout.slot_runs * layout.block_slots;
      CHECK(planned.gemm.blocks == layout.channel_blocks.value() * ceil_div(layout.run_count, block_runs));
      CHECK(layout.slot_runs <= 32);
    }
  }
}

TEST_CASE("a depthwise stride whose steps would not fit an int takes the direct kernel", "[runtime]") {
  CHECK(plan(layer(64, 64, 3, 1 << 20, 64)).method == ConvMethod::kDepthwise);
  CHECK(plan(layer(64, 64, 3, 1 << 26, 64)).method == ConvMethod::kDirect);
}

TEST_CASE("advancing an odometer agrees with dividing", "[runtime]") {
  const int extents[4] = {2, 3, 5, 128};
  const Odometer odometer(extents, extents);
  const int64_t strides[4] = {1000000, 100000, 1000, 1};
  Odometer::Digits digits = odometer[0];
  for (int number = 0; number < count_of(extents); number += 64, odometer.advance(digits, 64)) {
    REQUIRE(digits.offset(strides) == odometer[number].offset(strides));
  }
}

}  // namespace
}  // namespace opforge
