#include <random>
#include <set>

#include "catch.h"
#include "core/conv_layout.h"
#include "core/slicing.h"

namespace opforge {
namespace {

using Offsets = std::multiset<int64_t>;

// Every sum of an index times a stride, over all axes.
Offsets offsets_of(int64_t start, const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides) {
  Offsets offsets = {start};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Offsets next;
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < sizes[axis]; ++index) next.insert(offset + index * strides[axis]);
    }
    offsets = next;
  }
  return offsets;
}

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

TEST_CASE("slices of a space reach each result once, within the kernels' bounds", "[runtime]") {
  constexpr int64_t kSmallExtent = 6;
  std::mt19937 dice(4);
  std::vector<char> memory(1 << 20);
  const auto offset = [&](void* data) { return static_cast<char*>(data) - memory.data(); };
  for (int trial = 0; trial < 200; ++trial) {
    Space space;
    space.data[kOutSlot] = memory.data();
    space.element_bytes[kOutSlot] = 1;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    for (int64_t stride = 1, rank = 1 + trial % 8; rank > 0; --rank, stride *= sizes.back()) {
      sizes.push_back(2 + static_cast<int64_t>(dice() % (trial % 8 < 3 ? 12 : 2)));
      strides.push_back(stride);
      const Axis::Role role = rank == 2 ? Axis::Role::kColumn : dice() % 2 == 0 ? Axis::Role::kRow : Axis::Role::kBatch;
      space.axes.push_back({sizes.back(), role, {stride}});
    }

    Offsets by_gemm;
    const auto visit_gemm = [&](const GemmProblem& problem) {
      const auto& [m, n, k, outer, inner] = problem.shape;
      const Matrix& out = problem.out;
      REQUIRE(larger(larger(m, n), outer * inner) <= kSmallExtent);
      by_gemm.merge(offsets_of(offset(out.data), {m, n, outer, inner},
                               {out.row_stride, out.column_stride, out.outer_stride, out.inner_stride}));
    };
    for_each_gemm(space, visit_gemm, kSmallExtent);
    CHECK(by_gemm == offsets_of(0, sizes, strides));

    Offsets by_elementwise;
    const auto visit_elementwise = [&](const ElementwiseProblem& problem) {
      REQUIRE(problem.rank <= kMaxElementwiseRank);
      by_elementwise.merge(offsets_of(offset(problem.out.data), {problem.sizes, problem.sizes + problem.rank},
                                      {problem.out.strides, problem.out.strides + problem.rank}));
    };
    for_each_elementwise(space, visit_elementwise, trial % 3 == 0 ? kSmallExtent : kMaxExtent);
    CHECK(by_elementwise == by_gemm);

    Offsets by_rows;
    const auto visit_rows = [&](const RowProblem& problem) {
      const Laid& out = problem.results[0];
      REQUIRE(problem.rows() <= kSmallExtent);
      by_rows.merge(offsets_of(offset(out.data), {problem.sizes, problem.sizes + 4}, {out.strides, out.strides + 4}));
    };
    for_each_rows(space, 0, visit_rows, kSmallExtent);
    CHECK(by_rows == by_gemm);
  }
}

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

TEST_CASE("a linear layer's leading dimensions become one M", "[runtime]") {
  const Operator op = {"linear",
                       nullptr,
                       {Definition()
                            .tensor("x", {"...", "K"})
                            .tensor("w", {"N", "K"})
                            .multiplies("x", "k")
                            .by("w", "nk")
                            .returns({"...", "N"}, "n")
                            .variant({DType(), DType()}, DType())}};
  char memory = 0;
  const auto tensor = [&](const Extents& sizes, const Extents& strides) {
    return TensorView{&memory, 1, kCpuDevice, static_cast<int>(sizes.size()), sizes.data(), strides.data()};
  };
  const Extents x = {3, 1, 5, 8};
  const Extents w = {7, 8};
  const Extents out = {3, 1, 5, 7};
  const std::vector<Extents> strides = {{40, 99, 8, 1}, dense_strides(w, false), dense_strides(out, false)};
  const std::vector<Argument> arguments = {{true, {}, tensor(x, strides[0])}, {true, {}, tensor(w, strides[1])}};

  const Match found = match(op, arguments.data());
  const Extents sizes = found.shapes.result_sizes();
  CHECK(std::equal(sizes.begin(), sizes.end(), out.begin(), out.end()));
  std::vector<int64_t> shapes;
  const TensorView result = tensor(out, strides[2]);
  for_each_gemm(lay_out(found, arguments.data(), &result), [&](const GemmProblem& problem) {
    shapes.insert(shapes.end(), {problem.shape.m, problem.shape.n, problem.shape.k, problem.shape.batches()});
  });
  CHECK(shapes == std::vector<int64_t>{15, 7, 8, 1});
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
