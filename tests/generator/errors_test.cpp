#include "catch.h"
#include "generator/support.h"

namespace opforge::gen {
namespace {

std::string returning(const std::string& expression) {
  return cat("def f(x: float32[N]) -> float32:\n    return ", expression, '\n');
}

TEST_CASE("each mistake gets its report", "[generator]") {
  const Strings lines = split(read_from_repository("tests/generator/errors.txt"), '\n');
  std::string description;
  std::string report;
  std::string* part = &description;
  int cases = 0;
  for (const std::string& line : std::span(lines).subspan(1)) {
    if (line == "---") {
      part = &report;
    } else if (line == "===") {
      CHECK(diagnose(description) + "\n" == report);
      description = report = "";
      part = &description;
      ++cases;
    } else {
      *part += line + "\n";
    }
  }
  CHECK(cases > 80);
}

TEST_CASE("a library needs a free name that Python can import", "[generator]") {
  for (const char* name : {"my-lib", "2d", "_lib", "class", "caf\xc3\xa9", ""}) {
    CHECK(contains(diagnose(returning("x"), name), "cannot name a library"));
  }
  for (const char* name : {"torch", "aten", "quantized", "sparse", "load_library"}) {
    CHECK(contains(diagnose(returning("x"), name), "is taken"));
  }
}

TEST_CASE("the operands of an expression do not pass for permute's dims", "[generator]") {
  const std::string head = "def f(x: int8[M, N]) -> int8: return ";
  CHECK(diagnose(head + "permute(x, [1, 0])").empty());
  CHECK(contains(diagnose(head + "permute(x, 1 + 0)"), "dims must be whole numbers, written out"));
}

TEST_CASE("text that is not UTF-8 is named as such", "[generator]") {
  CHECK(contains(diagnose(std::string("\xff\xfe"
                                      "d\0e\0f\0",
                                      8)),
                 "UTF-16"));
  CHECK(contains(diagnose(returning("x + \xe9")), "not valid UTF-8"));
  CHECK(diagnose("# caf\xe9 in Latin-1\n" + returning("x")).empty());
}

TEST_CASE("a caret counts characters, and a long line is cut", "[generator]") {
  CHECK(contains(diagnose("def f(x: float32[N]) -> float32:\n\treturn gelu(x, '\xc3\xa9', y)\n"), "lib.op:2:22:"));
  CHECK(diagnose(returning("x" + repeat(" ", 100000) + "?")).size() < 400);
}

TEST_CASE("input up to each limit is accepted, and input past it refused", "[generator]") {
  const auto check_limit = [](size_t most, const std::string& message, const auto& make) {
    INFO(message);
    CHECK(diagnose(make(most)).empty());
    CHECK(contains(diagnose(make(most + 1)), message));
  };
  const auto numbered = [](size_t count, const std::string& before, const std::string& after) {
    std::string text;
    for (size_t i = 0; i < count; ++i) text += cat(before, i, after);
    return text;
  };
  check_limit(1 << 20, "at most 1 MiB",
              [](size_t n) { return returning("x") + repeat("#", n - returning("x").size()); });
  check_limit(256, "at most 256 ops",
              [&](size_t n) { return numbered(n, "def f", "(x: int8[N]) -> int8: return x\n"); });
  check_limit(32, "at most 32 arguments",
              [&](size_t n) { return cat("def f(", numbered(n, "x", ": int8[N], "), ") -> int8: return x0"); });
  check_limit(200, "200 levels", [](size_t n) { return returning(repeat("(", n) + "x" + repeat(")", n)); });
  check_limit(200, "200 levels", [](size_t n) { return returning(repeat("-(", n) + "x" + repeat(")", n)); });
  check_limit(200, "200 levels", [](size_t n) { return returning("x" + repeat(" + x", n)); });
  check_limit(1023, "at most 1024 values", [](size_t n) {
    return cat("def f(x: int8[N]) -> int8:\n  y = x\n", repeat("  y = y * y\n", n), "  return y\n");
  });
  check_limit(16, "at most 16 dimensions",
              [](size_t n) { return cat("def f(x: int8[", repeat("N, ", n), "]) -> int8: return x"); });
  check_limit(10, "at most 1024 dtype combinations", [&](size_t n) {
    std::string arguments;
    for (size_t i = 0; i < n; ++i) arguments += cat('x', i, ": T", i, "[N], ");
    return cat(numbered(n, "T", " = int8 | int16\n"), "def f(", arguments, ") -> int8: return x0");
  });
}

TEST_CASE("input far past the nesting limit never reaches the end of the stack", "[generator]") {
  for (const char* piece : {"(", "-", "x ** ", "x + ", "abs(", "x[", "x.", "x.abs()."}) {
    CHECK(contains(diagnose(returning(repeat(piece, 100000) + "x")), "200 levels"));
  }
}

}  // namespace
}  // namespace opforge::gen
