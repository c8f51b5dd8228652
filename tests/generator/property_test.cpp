#include <random>

#include "catch.h"
#include "generator/support.h"

namespace opforge::gen {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  size_t below(size_t bound) { return engine_() % bound; }
  std::string pick(const Strings& choices) { return choices[below(choices.size())]; }

 private:
  std::mt19937 engine_;
};

// Fully parenthesised, so that its meaning does not depend on the precedence under test.
std::string random_expression(Dice& dice, int depth) {
  if (depth == 0) return dice.pick({"x", "y", "2", "0.5", "N", "x.T.T"});
  const std::string left = random_expression(dice, depth - 1);
  const std::string right = random_expression(dice, static_cast<int>(dice.below(depth)));
  switch (dice.below(6)) {
    case 0:
      return cat('(', dice.pick({"-", "+", "~"}), left, ')');
    case 1:
      return cat(dice.pick({"maximum", "torch.add"}), '(', left, ", other=", right, ')');
    case 2:
      return cat('(', left, ')', dice.pick({".relu()", "[..., None]", ".T"}));
    default:
      return cat('(', left, ' ', dice.pick(split("+ - * / // @ ** < == & |", ' ')), ' ', right, ')');
  }
}

syntax::Expr parse_expression(const std::string& text) { return parse(Source("", "T = " + text)).aliases.at(0).value; }

bool same_tree(const syntax::Expr& a, const syntax::Expr& b) {
  return a.kind == b.kind && a.text == b.text && std::ranges::equal(a.children, b.children, same_tree);
}

TEST_CASE("printing an expression and parsing it gives the same tree", "[generator]") {
  Dice dice(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const std::string text = random_expression(dice, 5);
    INFO(text);
    const syntax::Expr tree = parse_expression(text);
    REQUIRE(same_tree(parse_expression(syntax::print(tree)), tree));
  }
}

TEST_CASE("operators bind as Python's do", "[generator]") {
  const std::vector<std::pair<std::string, std::string>> cases = {{"-a ** -b ** c", "-(a ** (-(b ** c)))"},
                                                                  {"a - b - c * d @ e", "(a - b) - ((c * d) @ e)"},
                                                                  {"a < b | c & d + e", "a < (b | (c & (d + e)))"},
                                                                  {"~a.T * b", "(~(a.T)) * b"}};
  for (const auto& [bare, enclosed] : cases) CHECK(same_tree(parse_expression(bare), parse_expression(enclosed)));
}

TEST_CASE("a damaged description is either compiled or reported at a place in it", "[generator]") {
  Strings seeds;
  for (const char* name :
       {"ops/mylib", "ops/dense", "ops/conv", "ops/experts", "tests/ops/descriptions/fused",
        "tests/ops/descriptions/windows", "tests/ops/descriptions/products", "tests/ops/descriptions/language"}) {
    seeds.push_back(read_from_repository(cat(name, ".op")));
  }
  const Strings pieces = split("( ) [ ] , : ... None .T @ * = -> \n \" 0 1 K def return \\ \t \xff 9999999999", ' ');
  Dice dice(2);
  int accepted = 0;
  for (int trial = 0; trial < 10000; ++trial) {
    std::string text = dice.pick(seeds);
    for (size_t edits = 1 + dice.below(3); edits > 0; --edits) {
      const std::string inserted =
          dice.below(2) == 0 ? dice.pick(pieces) : text.substr(dice.below(text.size()), dice.below(12));
      text.replace(dice.below(text.size()), dice.below(6), inserted);
    }
    INFO(text);
    const std::string report = diagnose(text);
    accepted += report.empty() ? 1 : 0;
    REQUIRE(
        (report.empty() || (report.starts_with("lib.op:") && contains(report, " error: ") && contains(report, "^"))));
  }
  CHECK(accepted > 100);
  CHECK(accepted < 5000);
}

}  // namespace
}  // namespace opforge::gen
