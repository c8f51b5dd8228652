#include "core/functions.h"

#include <algorithm>
#include <climits>
#include <limits>

#include "catch.h"

namespace opforge {
namespace {

template <typename T>
T from_bits(unsigned bits) {
  return {static_cast<typename T::Bits>(bits)};
}

template <typename T>
void check_every_value() {
  int faults = 0;
  for (unsigned bits = 0; bits < T::kLargest; ++bits) {
    const double low = widen(from_bits<T>(bits));
    const double high = widen(from_bits<T>(bits + 1));
    const double middle = (low + high) / 2;
    const bool right =
        low < high && round_to<T>(low).bits == bits && round_to<T>(-high).bits == (T::kSign | (bits + 1)) &&
        round_to<T>(middle).bits == bits + bits % 2 && round_to<T>(std::nextafter(middle, low)).bits == bits &&
        round_to<T>(std::nextafter(middle, high)).bits == bits + 1;
    faults += right ? 0 : 1;
  }
  CHECK(faults == 0);
  CHECK(std::isnan(widen(round_to<T>(std::numeric_limits<float>::quiet_NaN()))));
}

TEST_CASE("narrow floats round once, to nearest even", "[runtime]") {
  check_every_value<float16>();
  check_every_value<bfloat16>();
  check_every_value<float8_e4m3fn>();
  check_every_value<float8_e5m2>();
  CHECK(widen(round_to<bfloat16>((int64_t{257} << 54) + 1)) == 0x1.02p62F);
}

TEST_CASE("16-bit floats overflow, and fp8 saturates", "[runtime]") {
  CHECK(widen(round_to<float16>(65519.0F)) == 65504.0F);
  CHECK(widen(round_to<float16>(65520.0F)) == infinity());
  CHECK(widen(round_to<bfloat16>(1e300)) == infinity());
  CHECK(widen(round_to<float8_e4m3fn>(infinity())) == 448.0F);
  CHECK(widen(round_to<float8_e5m2>(-1e9F)) == -57344.0F);
}

TEST_CASE("integers saturate, and NaN becomes 0", "[runtime]") {
  CHECK(round_to<uint8_t>(-1.0F) == 0);
  CHECK(round_to<uint8_t>(int64_t{256}) == 255);
  CHECK(round_to<int32_t>(3e9F) == INT32_MAX);
  CHECK(round_to<int64_t>(-1e30) == INT64_MIN);
  CHECK(round_to<int64_t>(std::numeric_limits<double>::quiet_NaN()) == 0);
}

TEST_CASE("64-bit integers saturate exactly at each limit", "[runtime]") {
  for (int bit = 0; bit < 63; ++bit) {
    const int64_t power = int64_t{1} << bit;
    for (const int64_t value : {power - 1, power, power + 1, -power - 1, -power, 1 - power, INT64_MIN, INT64_MAX}) {
      CHECK(round_to<int32_t>(value) == std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
      CHECK(round_to<int16_t>(value) == std::clamp<int64_t>(value, INT16_MIN, INT16_MAX));
      CHECK(round_to<uint8_t>(value) == std::clamp<int64_t>(value, 0, UINT8_MAX));
    }
  }
}

TEST_CASE("the fit behind float gelu holds everywhere", "[runtime]") {
  double worst = 0;
  for (int step = -400000; step <= 400000; ++step) {
    const float x = static_cast<float>(step) / 10000;
    if (step != 0) worst = larger(worst, abs((gelu(x) - gelu(double{x})) / x));
  }
  CHECK(worst < 2.5e-7);
  CHECK(gelu(1e30F) == 1e30F);
  CHECK(gelu(-1e30F) == 0);
}

TEST_CASE("a divisor divides every int", "[runtime]") {
  int faults = 0;
  const auto check = [&](int value) {
    const Divisor divisor(value);
    for (const int n : {0, 1, value - 1, value, INT_MAX / value * value - 1, INT_MAX / value * value, INT_MAX}) {
      const auto [quotient, remainder] = divisor.divide(n);
      faults += quotient == n / value && remainder == n % value ? 0 : 1;
    }
  };
  for (int value = 1; value < 100000; ++value) check(value);
  for (const int value : {(1 << 30) - 1, 1 << 30, (1 << 30) + 1, INT_MAX}) check(value);
  CHECK(faults == 0);
}

}  // namespace
}  // namespace opforge
