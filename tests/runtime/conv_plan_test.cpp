#include "core/conv_plan.h"

#include "catch.h"

namespace opforge {
namespace {

constexpr ProductKind kHalf = ProductKind::of<PatchProduct<float16, float16>>();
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

ConvPlan plan(const ConvProblem& problem) { return plan_conv(problem, kHalf, kHopper, false); }

TEST_CASE("an ordinary channels-last layer is one launch", "[runtime]") {
  const ConvPlan ordinary = plan(layer(128, 128, 3));
  CHECK(ordinary.gemm.kernel.family == Family::kSm90);
  CHECK(ordinary.gemm.workspace_bytes == 0);
}

TEST_CASE("few channels fold into one tap, on tensor cores, well short of an im2col buffer", "[runtime]") {
  for (const int channels : {1, 3, 4}) {
    const ConvPlan folded = plan(layer(channels, 64, 7, 2));
    CHECK(folded.gemm.kernel.family == Family::kSm90);
    CHECK(folded.reading.terms[1] * folded.reading.terms[2] == 1);
    const size_t im2col_bytes = size_t{2} * folded.shape.m * folded.shape.k;
    CHECK(folded.gemm.workspace_bytes < im2col_bytes / 3);
  }
}

TEST_CASE("what TMA cannot address goes to the sm80 kernel, and tiny groups to the direct one", "[runtime]") {
  CHECK(plan(layer(64, 64, 3, 9)).gemm.kernel.family == Family::kSm80);
  CHECK(plan(layer(64, 64, 35)).gemm.kernel.family == Family::kSm80);
  CHECK(plan(layer(64, 64, 3, 1, 2)).gemm.kernel.family == Family::kSm80);
  CHECK(plan(layer(128, 128, 3, 1, 2)).gemm.kernel.family == Family::kSm90);
  CHECK(plan(layer(64, 64, 3, 1, 64)).is_direct);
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
