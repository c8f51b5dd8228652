#include "core/relocation.h"

#include "catch.h"

#include <array>

namespace {

using namespace opforge;

template <typename Arguments>
std::string_view bytes_of(const Arguments& arguments) {
  return {reinterpret_cast<const char*>(&arguments), sizeof(arguments)};
}

// `plan` makes a kernel's arguments of addresses, and is told whether it is being rehearsed.
template <typename Plan>
auto relocate(const Plan& plan, const Addresses& from, const Addresses& to) {
  Addresses disguised;
  for (size_t number = 0; number < from.size(); ++number) disguised.push_back(disguise(from[number], number));
  auto arguments = plan(from, false);
  RelocatableArguments relocatable(bytes_of(arguments));
  relocatable.find_addresses(bytes_of(plan(disguised, true)), from);
  relocatable.relocate(to, [](void* map, uint64_t address) { static_cast<uint64_t*>(map)[3] = ~address; });
  std::memcpy(&arguments, relocatable.data(), sizeof(arguments));
  return arguments;
}

constexpr uint64_t kHere = 0x7f12'3400'0010;
constexpr uint64_t kThere = 0x7fee'0000'0110;
constexpr uint64_t kLow = 0x2'0000'0210;

}  // namespace

TEST_CASE("each pointer follows its own tensor, even where two began alike", "[runtime]") {
  const auto plan = [](const Addresses& at, bool /*is_rehearsal*/) {
    return std::array<uint64_t, 5>{at[1], 7, at[0] + (uint64_t{1} << 40), at[1] - 48, 0};
  };
  CHECK(relocate(plan, {kHere, kHere}, {kThere, kLow}) == plan({kThere, kLow}, false));
}

TEST_CASE("a number that looks like an address, or like its disguise, stays", "[runtime]") {
  const auto plan = [](const Addresses& at, bool /*is_rehearsal*/) {
    return std::array<uint64_t, 3>{kHere, disguise(kHere, 0), at[0]};
  };
  CHECK(relocate(plan, {kHere}, {kThere}) == plan({kThere}, false));
}

TEST_CASE("a field stays when an old pointer fills the padding around it", "[runtime]") {
  for (int byte = 0; byte < 8; ++byte) {
    const uint64_t mask = uint64_t{0xff} << 8 * byte;
    const auto plan = [&](const Addresses& at, bool /*is_rehearsal*/) { return (at[0] & ~mask) | (kHere & mask); };
    CHECK((relocate(plan, {kHere}, {kThere}) & mask) == (kHere & mask));
  }
}

TEST_CASE("a tensor map is moved by the driver, whatever its own bytes are", "[runtime]") {
  using Words = std::array<uint64_t, 2 * MapSketch::kWords + 1>;
  const auto plan = [](const Addresses& at, bool is_rehearsal) {
    Words words = {at[0]};
    words[1] = at[1] + 32;  // as if the map began with its address
    if (is_rehearsal) {
      MapSketch::draw(&words[1], bit_cast<void*>(at[1] + 32));
      MapSketch::draw(&words[1 + MapSketch::kWords], bit_cast<void*>(at[0] - 16));
    }
    return words;
  };
  Words expected = {kLow, kThere + 32};
  expected[1 + 3] = ~(kHere + 32);
  expected[1 + MapSketch::kWords + 3] = ~(kLow - 16);
  CHECK(relocate(plan, {kHere, kThere}, {kLow, kHere}) == expected);
}
