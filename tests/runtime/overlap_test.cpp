#include <random>

#include "catch.h"
#include "core/overlap.h"
#include "offsets.h"

namespace opforge {
namespace {

struct RandomView {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  TensorView view;
  Offsets bytes;

  RandomView(std::mt19937& dice, char* memory) : sizes(dice() % 4), strides(sizes.size()) {
    for (int64_t& size : sizes) size = static_cast<int64_t>(dice() % 5);
    for (int64_t& stride : strides) stride = static_cast<int64_t>(dice() % 14);
    const int width = 1 << dice() % 3;
    const auto start = static_cast<int64_t>(dice() % 30);
    view = {memory + start * width, width, kCpuDevice, static_cast<int>(sizes.size()), sizes.data(), strides.data()};
    for (const int64_t element : offsets_of(start, sizes, strides)) {
      for (int byte = 0; byte < width; ++byte) bytes.insert(element * width + byte);
    }
  }
};

TEST_CASE("overlap agrees with listing every byte", "[runtime]") {
  std::mt19937 dice(3);
  std::vector<char> memory(1024);
  for (int trial = 0; trial < 20000; ++trial) {
    const RandomView a(dice, memory.data());
    const RandomView b(dice, memory.data());
    REQUIRE(overlap(a.view, b.view) ==
            std::any_of(a.bytes.begin(), a.bytes.end(), [&](int64_t x) { return b.bytes.count(x); }));
    REQUIRE(overlaps_itself(a.view) == (std::adjacent_find(a.bytes.begin(), a.bytes.end()) != a.bytes.end()));
  }
}

}  // namespace
}  // namespace opforge
