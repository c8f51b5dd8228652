#include "catch.h"
#include "emit/schema.h"
#include "emit/templates.h"
#include "generator/support.h"

namespace opforge::gen {
namespace {

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST_CASE("the libtorch binding spells dtypes as torch does", "[generator]") {
  const std::string binding = generate(read_from_repository("ops/mylib.op")).at("lib.cpp");
  CHECK(contains(binding, ".variant({torch::kI8, torch::kI8, torch::kI32}, torch::kI32)"));
  CHECK(contains(binding, "TORCH_LIBRARY(lib, library)"));
}

TEST_CASE("an epilogue keeps the user's names and reads as the description does", "[generator]") {
  const Files files = generate(R"(
def f(x: int8[..., K], w: int8[N, K], x_scale: float32[..., 1], w_scale: float32[N], bias: bfloat16[N] = None) -> bfloat16:
    y = linear(x, w) * x_scale * w_scale + bias
    return gelu(y, approximate="tanh")
)");
  CHECK(contains(files.at("f_epilogue.h"), R"(
  using Inputs = InputList<PerRow<float>, PerColumn<float>, PerColumn<bfloat16>>;
  using Result = bfloat16;

  // y = linear(x, w) * x_scale * w_scale + bias
  // return gelu(y, approximate="tanh")
  OPFORGE_HOST_DEVICE float operator()(int32_t acc, float x_scale, float w_scale, float bias) const {
    const float y = static_cast<float>(acc) * x_scale * w_scale + bias;
    return gelu_tanh(y);
  }
)"));
  CHECK(split(files.at("f_kernel.cu"), '\n').size() < 40);
}

TEST_CASE("a kernel file quotes the options too", "[generator]") {
  const std::string text = "@options(precision=\"tf32\")\ndef f(a: float32[N, N]) -> float32: return a @ a";
  CHECK(contains(generate(text).at("f_kernel.cu"), "// @options(precision=\"tf32\")\n// def f("));
}

TEST_CASE("a schema has every kind of argument", "[generator]") {
  const Source source("lib.op", R"(
T = half | bfloat16
def f(out: T[N], x: T[N] = 1, n: int = -3, s: int[2] = 4, *, a: Scalar = 2, e: float = 1e-5, b: bool, d: T = half) -> None:
    out[...] = x
)");
  CHECK(schema_of(compile("lib", source, Binding::kStable).library.ops[0]) ==
        "f(Tensor(a!) out, Tensor? x=None, SymInt n=-3, int[2] s=[4, 4], *, float a=2.0, float e=1e-05, bool b, "
        "ScalarType d=5) -> ()");
}

TEST_CASE("how a description was saved does not change a byte", "[generator]") {
  const std::string clean = read_from_repository("ops/quantised.op");
  const Files expected = generate(clean);
  CHECK(generate("\xef\xbb\xbf" + clean) == expected);
  CHECK(generate(replace_all(clean, "\n", "\r\n")) == expected);
  CHECK(generate(replace_all(clean, "\n", "\r")) == expected);
  CHECK(generate(replace_all(clean, "    ", "\t")) == expected);
  CHECK(generate(replace_all(replace_all(clean, ") ->", ",) ->"), "K]", "K,]")) == expected);
  CHECK(generate(replace_all(clean, ":\n",
                             ":  # gr\xc3\xb6\xc3\x9f"
                             "er \xe2\x86\x92\n\n")) == expected);
  CHECK(generate(replace_all(clean, " * ", " \\\n * ")) == expected);
  CHECK(generate(clean.substr(0, clean.size() - 1)) == expected);
}

TEST_CASE("a function with no slot called input has a method form too", "[generator]") {
  const auto tables_of = [](const std::string& value) {
    const std::string head =
        "def f(x: half[M, K], w: half[E, K, N], offs: int32[E], bias: half[E, N]) -> half: return ";
    return replace_all(generate(head + value).at("lib/_ops.py"), hash_of("return " + value), "the body's hash");
  };
  CHECK(tables_of("x.grouped_mm(w, offs) + bias[offs.group_index()]") ==
        tables_of("grouped_mm(x, w, offs) + bias[group_index(offs)]"));
}

TEST_CASE("no kernel source sees PyTorch, and no file names a path", "[generator]") {
  for (const auto& [path, text] : generate(read_from_repository("ops/dense.op"))) {
    INFO(path);
    CHECK_FALSE(contains(text, OPFORGE_ROOT));
    const bool is_binding = path == "lib.cpp" || path == "backward/lib_opforge_backward.cpp";
    if (is_binding || path.starts_with("opforge_runtime/torch/")) continue;
    for (const char* include : {"#include <torch", "#include <ATen", "#include <c10", "/torch/"}) {
      CHECK_FALSE(contains(text, include));
    }
  }
}

TEST_CASE("a docstring reaches no file but the stubs, and stays a string there", "[generator]") {
  const Files files = generate("def f(x: int8[N]) -> int8:\n    '''MARK \"\"\" */ {{library}} \\\\'''\n    return x\n");
  for (const auto& [path, text] : files) CHECK(contains(text, "MARK") == (path == "lib/__init__.pyi"));
  CHECK(contains(files.at("lib/__init__.pyi"), R"("    MARK \"\"\" */ {{library}} \\\n")"));
}

TEST_CASE("an export keeps each op's name where C++ allows, and never gives it another's", "[generator]") {
  std::string text;
  for (const char* name : {"gelu", "gelu_", "new", "new_", "Scale", "EOF"})
    text += cat("def ", name, "(x: int8[N]) -> int8: return x\n");
  const std::string header = generate(text, Binding::kDriver).at("lib.hpp");
  for (const auto& [name, op] : Fields{{"gelu", "gelu"},
                                       {"gelu_", "gelu_"},
                                       {"new__", "new"},
                                       {"new_", "new_"},
                                       {"Scale", "Scale"},
                                       {"EOF_", "EOF"}}) {
    CHECK(contains(header, cat("auto& ", name, " = ::opforge::lib_library::", op, "_op::run;")));
  }
}

TEST_CASE("no two sources share a stem, and no library would replace PyTorch", "[generator]") {
  const std::string text = "def f(x: int8[N]) -> int8: return x";
  CHECK(compile("f_kernel", Source("f_kernel.op", text), Binding::kStable).files.contains("f_kernels.cu"));
  CHECK(contains(diagnose(text, "Torch_"), "is taken"));
}

TEST_CASE("a convolution is built for groups of channels only if it may have several", "[generator]") {
  const auto has_groups = [](const std::string& groups) {
    const std::string text =
        "def f(x: float16[N, C, H, W], w: float16[K, D, R, S], g: int) -> float16:\n"
        "    return conv2d(x, w" +
        groups + ")";
    return contains(generate(text).at("f_epilogue.h"), "InChannelGroups<PatchProduct<");
  };
  CHECK_FALSE(has_groups(""));
  CHECK_FALSE(has_groups(", groups=1"));
  for (const char* groups : {", groups=2", ", groups=g", ", groups=C"}) CHECK(has_groups(groups));
}

TEST_CASE("a pad's value may be an infinity, however it is written", "[generator]") {
  for (const char* value : {"-math.inf", "-float('inf')", "float('-inf')"}) {
    const Files files = generate(cat("def f(x: half[N, C, L], w: half[K, C, R]) -> half:\n",
                                     "  return conv1d(pad(x, (1, 1), value=", value, "), w)"));
    CHECK(contains(files.at("lib.cpp"), "-infinity()"));
    CHECK(contains(files.at("lib/_ops.py"), R"("_fill": -_torch.inf)"));
  }
}

TEST_CASE("a gradient that passes a limit blames the backward pass, not the body", "[generator]") {
  const Files files = generate("def f(x: float32[N]) -> float32:\n" + repeat("  x = gelu(x)\n", 100) + "  return x");
  CHECK(contains(files.at("lib/_ops.py"), "its backward pass is too large for one op (a body may have at most"));
}

TEST_CASE("a backward pass can spell the least int64", "[generator]") {
  const Files files = generate("def f(x: float32[N]) -> float32: return x * (-2) ** 63");
  CHECK_FALSE(contains(files.at("lib/_ops.py"), "too large"));
}

TEST_CASE("a normalized_shape may be one size with arithmetic in it", "[generator]") {
  CHECK_NOTHROW(generate("def f(x: float32[M, 2 * K]) -> float32: return rms_norm(x, 2 * K)"));
}

TEST_CASE("a template indents a block, and drops an empty one", "[generator]") {
  CHECK(substitute("a {{x}}\n  {{block}}\n  {{none}}\nb{{{x}}}\n",
                   {{"x", "{{none}}"}, {"block", "1\n\n2"}, {"none", ""}}) == "a {{none}}\n  1\n\n  2\nb{{{none}}}\n");
}

TEST_CASE("a long line folds between arguments", "[generator]") {
  const std::string line = "f(" + repeat("g(first, second), ", 12) + "\"a, b\")";
  const Strings folded = split(fold(line, 20), '\n');
  REQUIRE(folded.size() == 3);
  for (const std::string& part : folded) CHECK(part.size() <= 100);
  CHECK(folded[0].ends_with("second),"));
  CHECK(replace_all(join(folded, "\n"), "\n    ", " ") == line);
}

}  // namespace
}  // namespace opforge::gen
