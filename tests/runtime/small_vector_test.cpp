#include "core/small_vector.h"

#include "catch.h"

#include <vector>

namespace {

using Few = opforge::SmallVector<int, 2>;

std::vector<int> items_of(const Few& few) { return {few.begin(), few.end()}; }

}  // namespace

TEST_CASE("a small vector keeps its items as it outgrows its own room", "[runtime]") {
  Few few = {7};
  std::vector<int> expected = {7};
  for (int i = 0; i < 20; ++i) {
    few.push_back(few[0] + i);
    expected.push_back(7 + i);
    CHECK(items_of(few) == expected);
  }
  few.erase(few.begin() + 2, few.end() - 1);
  few.erase(few.begin());
  few.extend(2);
  CHECK(items_of(few) == std::vector<int>{7, 26, 0, 0});
}

TEST_CASE("a small vector's copy shares nothing with it", "[runtime]") {
  for (const Few& original : {Few{1}, Few{1, 2, 3}}) {
    Few made = original;
    Few assigned = {4, 5, 6, 7};
    assigned = original;
    CHECK(items_of(made) == items_of(original));
    CHECK(items_of(assigned) == items_of(original));
    made[0] = assigned[0] = 9;
    CHECK(original[0] == 1);
  }
}
