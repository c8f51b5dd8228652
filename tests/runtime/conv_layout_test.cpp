#include "core/conv_layout.h"
#include "catch.h"

namespace opforge {
namespace {

TEST_CASE("a batch of too many positions is cut into whole images", "[runtime]") {
  constexpr int kWidth = 10;
  std::vector<char> memory(1024);
  ConvCall call = {{ConvKind::kForward, 1, 7}, {memory.data(), 2, {kWidth, 0, 0, 0, 1}}, {memory.data(), 2}};
  call.geometry.axes[2] = {kWidth, 1, kWidth};
  call.results = {{memory.data(), 4, {kWidth, 0, 0, 0, 1}}};

  int64_t images = 0;
  const auto visit = [&](const ConvProblem& problem) {
    CHECK(problem.positions[0] <= 2);
    CHECK(problem.image.data == memory.data() + images * kWidth * 2);
    CHECK(problem.out.data == memory.data() + images * kWidth * 4);
    images += problem.positions[0];
  };
  for_each_conv(call, 0, visit, 25);
  CHECK(images == 7);
  CHECK_THROWS(for_each_conv(call, 0, visit, kWidth - 1));
}

TEST_CASE("a number or an expression that a convolution does not give is an error", "[runtime]") {
  NamedSizes named;
  named.offer({"H", 14, "x"});
  Geometry geometry;
  geometry.batch = 8;
  CHECK_NOTHROW(check_derived_size(geometry, 0, 8, named));
  for (const Size& size : {Size(7), Size("H") / 2})
    CHECK_THROWS_AS(check_derived_size(geometry, 0, size, named), Error);
}

}  // namespace
}  // namespace opforge
