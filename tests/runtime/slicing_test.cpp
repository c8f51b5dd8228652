#include <random>

#include "catch.h"
#include "core/slicing.h"
#include "offsets.h"

namespace opforge {
namespace {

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

TEST_CASE("an int counts a slice's narrowest tiles", "[runtime]") {
  constexpr int kColumns = 104;
  Space space;
  space.axes = {{kColumns, Axis::Role::kColumn, {1}}, {kMaxExtent, Axis::Role::kBatch, {kColumns}}};
  int64_t batches = 0;
  for_each_gemm(space, [&](const GemmProblem& problem) {
    CHECK(int64_t{problem.shape.batches()} * ceil_div(kColumns, kTileWidthStep) <= kMaxExtent);
    batches += problem.shape.batches();
  });
  CHECK(batches == kMaxExtent);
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

}  // namespace
}  // namespace opforge
