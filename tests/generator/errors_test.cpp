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
  CHECK(description.find_first_not_of('\n') == std::string::npos);  // or the last case lacks its ===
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

TEST_CASE("an update through a conversion is refused only where that may be no copy", "[generator]") {
  const std::string body = " -> float32:\n  y = x.float()\n  y += 1\n  return y * x\n";
  CHECK(diagnose("def f(x: float16[N])" + body).empty());
  CHECK(contains(diagnose("def f(x: float32[N])" + body), "would also change"));
  CHECK(contains(diagnose("T = float16 | float32\ndef f(x: T[N])" + body), "would also change"));
}

TEST_CASE("an overload must differ in more than its sizes' names", "[generator]") {
  const auto after = [](const std::string& first, const std::string& second) {
    return diagnose(
        cat("def f(x: int8[", first, "]) -> int8: return x\ndef f(x: int8[", second, "]) -> int8: return -x"));
  };
  CHECK(contains(after("M, 2 * N", "A, 2 * B"), "would never run"));
  CHECK(after("M, M", "A, B").empty());
}

TEST_CASE("a pin is checked against the kernels of the fused op", "[generator]") {
  const std::string chunked =
      "def f(x: int8[M, K], w: int8[2 * N, K]) -> int32:\n  a, b = linear(x, w).chunk(2, -1)\n  return a * b";
  CHECK(diagnose("@options(tile=(128, 128))\n" + chunked).empty());
  CHECK(contains(diagnose("@options(tile=(128, 96))\n" + chunked), "no kernel of this op has this tile"));

  const std::string fine = "@options(tile=(128, 112))\n";
  CHECK(diagnose(fine + "def f(x: int8[M, K], w: int8[N, K]) -> int32: return linear(x, w)").empty());
  CHECK(contains(diagnose(fine + chunked), "no kernel of this op has this tile"));

  const std::string gathered =
      "def f(t: int8[P, C], i: int32[N, L], w: int8[K, C, R]) -> int32: return conv1d(t[i].mT, w)";
  CHECK(diagnose("@options(tile=(64, 128))\n" + gathered).empty());
  CHECK(contains(diagnose("@options(tile=(128, 96))\n" + gathered), "no kernel of this op has this tile"));
  CHECK(contains(diagnose("@options(cluster=(2, 1))\n" + gathered), "no kernel of this op runs in this cluster"));
}

TEST_CASE("a flipped pin is accepted where some call could take it", "[generator]") {
  const std::string head = "T = float32 | float16\n@options(tile=(256, 64))\ndef f(";
  const std::string product = head + "x: T[M, K], w: T[N, K], ";
  CHECK(diagnose(product + "c: T[M, N] = None) -> T: return linear(x, w) + c").empty());
  CHECK(diagnose(product + "row: T[M, 1], column: T[N]) -> T: return linear(x, w) * row + column").empty());
  CHECK(diagnose(product + "out: T[M, N]) -> None: out[...] = linear(x, w)").empty());
  CHECK(diagnose(head + "x: T[N, C, L], w: T[K, C, R]) -> T: return conv1d(x, w)").empty());  // not flipped here
}

TEST_CASE("a convolution whose written numbers agree is accepted", "[generator]") {
  const std::string head = "def f(x: half[N, 6, L], w: half[4, 3, R], y: half[N, 4, P], n: int) -> half: return ";
  for (const char* value : {"conv1d(x, w, groups=2)", "conv1d(x, w, stride=n, padding='same', groups=n)",
                            "conv_transpose1d(y, w, groups=2)", "conv1d_input(x.shape, w, y, groups=2)",
                            "conv1d_weight(x, w.shape, y, groups=2)"}) {
    CHECK(diagnose(head + value).empty());
  }
}

TEST_CASE("None is accepted exactly where PyTorch takes it", "[generator]") {
  const std::string head = "def f(x: half[B, N, N]) -> half: return ";
  for (const char* value : {"conv1d(pad(x, (1, 1), value=None), x, None)", "grouped_mm(x, x, offs=None)",
                            "layer_norm(x, [N], None, None)", "rms_norm(x, [N], None, None)"}) {
    CHECK(diagnose(head + value).empty());
  }
  for (const char* value : {"conv1d(x, x, groups=None)", "conv1d(pad(x, (1, 1), None), x)", "x.chunk(1, None)[0]",
                            "sum(x, -1, None)", "layer_norm(x, [N], eps=None)"}) {
    CHECK(contains(diagnose(head + value), "cannot be None"));
  }
}

TEST_CASE("the functions are those of the manual", "[generator]") {
  CHECK(contains(diagnose(returning("_shift(x, x)")), "unknown function"));
  CHECK(contains(diagnose(returning("conv_transpos1d(x, x)")), "did you mean 'conv_transpose1d'?"));
  CHECK(contains(diagnose("def f(w: int8[K, C, R], g: int8[N, K, P]) -> int32: return conv1d_input(5, w, g)"),
                 "expected 3 values, got 1"));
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
