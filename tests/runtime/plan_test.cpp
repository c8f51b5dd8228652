#include "core/gemm_plan.h"
#include "core/opening.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <vector>

#include "catch.h"

namespace opforge {
namespace {

constexpr ProductKind kHalf = ProductKind::of<MatrixProduct<bfloat16, bfloat16>>();
constexpr ProductKind kInt8 = ProductKind::of<MatrixProduct<int8_t, int8_t>>();
constexpr ProductKind kFloat = ProductKind::of<MatrixProduct<float, float>>();
constexpr ProductKind kTf32 = ProductKind::of<MatrixProduct<float, float, Precision::kTf32>>();
constexpr Gpu kHopper = {132, Family::kSm90};

GemmProblem dense(int m, int n, int k) { return {{m, n, k}, {nullptr, k, 1}, {nullptr, k, 1}, {nullptr, n, 1}}; }

GemmPlan plan(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu = kHopper) {
  return plan_product(problem, Chooser{kind, gpu, {}}, {});
}

bool covers_every_step_once(const GemmShape& shape, TileShape tile, Order order, int steps, int splits) {
  const TileSchedule schedule(shape, tile, order, steps, splits);
  std::map<std::array<int, 4>, int> done;
  for (int index = 0; index < schedule.count(); ++index) {
    const Work work = schedule[index];
    int& so_far = done[{work.batch.outer, work.batch.inner, work.row, work.column}];
    const BatchIndex batch = shape.batch(work.slab % shape.batches());
    if (work.first_step != so_far || work.steps <= 0 || work.row >= shape.m || work.column >= shape.n ||
        batch.outer != work.batch.outer || batch.inner != work.batch.inner) {
      return false;
    }
    so_far += work.steps;
  }
  const size_t tiles = size_t{1} * shape.batches() * ceil_div(shape.m, tile.rows) * ceil_div(shape.n, tile.columns);
  return done.size() == tiles &&
         std::all_of(done.begin(), done.end(), [&](auto& entry) { return entry.second == steps; });
}

TEST_CASE("float32 blocks fill each multiprocessor twice", "[runtime]") {
  CHECK(plan(dense(1280, 1536, 4096), kFloat).blocks > 1.5 * kHopper.multiprocessors);
}

TEST_CASE("float32 takes a half tile where a full one would be half empty", "[runtime]") {
  CHECK(plan(dense(192, 8192, 4096), kFloat).kernel.tile == TileShape{64, 128});
  CHECK(plan(dense(8192, 192, 4096), kFloat).kernel.tile == TileShape{128, 64});
  CHECK(plan(dense(8192, 8192, 4096), kFloat).kernel.tile == TileShape{128, 128});
}

TEST_CASE("simt blocks start early only if they are brief, few and whole along K", "[runtime]") {
  constexpr KernelChoice kWhole = {Family::kSimt, {32, 128}};
  CHECK(starts_early({320, 1280, 64}, kWhole, 100, kHopper));
  CHECK_FALSE(starts_early({320, 1280, 4096}, kWhole, 100, kHopper));
  CHECK_FALSE(starts_early({960, 1280, 64}, kWhole, 300, kHopper));
  CHECK_FALSE(starts_early({160, 1280, 64}, {Family::kSimt, {32, 128}, {1, 1}, 2}, 100, kHopper));
}

TEST_CASE("tf32 repacks a transposed weight only for many rows", "[runtime]") {
  const auto repacks = [&](int m, int batches, int64_t batch_stride_of_b, const Gpu& gpu = kHopper) {
    GemmProblem problem = dense(m, 4096, 4096);
    problem.shape.inner_batches = batches;
    problem.b = transpose(problem.b);
    problem.b.inner_stride = batch_stride_of_b;
    return plan(problem, kTf32, gpu).b.repacked;
  };
  CHECK_FALSE(repacks(400, 1, 0));
  CHECK(repacks(4096, 1, 0));
  CHECK(repacks(400, 16, 0));
  CHECK_FALSE(repacks(400, 16, int64_t{4096} * 4096));
  CHECK_FALSE(repacks(4096, 1, 0, {108, Family::kSm80}));
}

TEST_CASE("a schedule visits every step of every tile once", "[runtime]") {
  int faults = 0;
  for (int m = 1; m < 7000; m += 251) {
    for (const int n : {1, 256, 257, 1300}) {
      for (int splits = 1; splits <= 7; ++splits) {
        faults += covers_every_step_once({m, n, 1, 2, 3}, {256, 256}, Order::kDown, 7, splits) ? 0 : 1;
        faults += covers_every_step_once({n, m, 1, 2, 3}, {128, 256}, Order::kAcross, 7, splits) ? 0 : 1;
      }
    }
  }
  CHECK(faults == 0);
}

// In blocks of 64 x 32, which divide every tile on Hopper.
void count_coverage(std::map<std::array<int, 2>, int>& counts, const GemmPlan& plan, const GemmShape& shape) {
  const TileShape tile = result_tile_of(plan.kernel, kHalf);
  for (int index = 0; index < plan.schedule.count(); ++index) {
    const Work work = plan.schedule[index];
    for (int row = work.row; row < smaller(work.row + tile.rows, shape.m); row += kGroupRows) {
      for (int column = work.column; column < smaller(work.column + tile.columns, shape.n); column += kTileWidthStep)
        ++counts[{row, column}];
    }
  }
}

TEST_CASE("a kernel and its tail cover the result once between them", "[runtime]") {
  int tails = 0;
  for (int m = 2000; m < 6000; m += 467) {
    const GemmProblem problem = dense(m, 8200 - m, 4096);
    const GemmShape& shape = problem.shape;
    for (const detail::Candidate& each : detail::list_candidates({shape, Family::kSm90}, kHalf, kHopper, {})) {
      if (!each.kernel.tail.exists()) continue;
      ++tails;
      const GemmPlan body = plan_gemm(problem, kHalf, kHopper, each.kernel);
      std::map<std::array<int, 2>, int> counts;
      count_coverage(counts, body, shape);
      count_coverage(counts, plan_tail(body, shape, kHalf, kHopper), shape);
      CHECK(counts.size() == size_t{1} * ceil_div(shape.m, kGroupRows) * ceil_div(shape.n, kTileWidthStep));
      CHECK(std::all_of(counts.begin(), counts.end(), [](auto& entry) { return entry.second == 1; }));
    }
  }
  CHECK(tails > 10);
}

TEST_CASE("the swizzle permutes a panel, and spreads a column over all banks", "[runtime]") {
  std::set<int> places;
  for (int byte = 0; byte < kLineBytes; ++byte) {
    std::set<int> banks;
    for (int line = 0; line < kPanelLines; ++line) {
      places.insert(swizzled(line, byte));
      if (line < 8) banks.insert(swizzled(line, byte) % kLineBytes / 16);
    }
    CHECK(banks.size() == 8);
  }
  CHECK(places.size() == kPanelBytes);
  CHECK(*places.rbegin() == kPanelBytes - 1);
}

TEST_CASE("small M with long K fills the chip", "[runtime]") {
  for (const Family family : {Family::kSm90, Family::kSm80, Family::kSimt}) {
    for (const int m : {1, 16, 64}) {
      for (const int n : {512, 4096, 14336}) {
        INFO("family " << static_cast<int>(family) << ", M " << m << ", N " << n);
        // Half of the multiprocessors already draw the memory's whole bandwidth; unsplit, N = 512 would use 4.
        CHECK(plan(dense(m, n, 16384), kHalf, {132, family}).blocks >= 64);
      }
    }
  }
}

TEST_CASE("one row of tiles is spread over the chip, in one wave and the same instructions", "[runtime]") {
  const auto columns_for = [](GemmShape shape, TileShape tile, int column_step = 8) {
    return spread_columns({Family::kSm90, tile}, {shape, Family::kSm90}, kHalf, kHopper, column_step).tile.columns;
  };
  CHECK(columns_for({16, 5000, 4096}, {64, 64}) == 40);
  CHECK(columns_for({16, 5000, 4096}, {64, 64}, 16) == 48);
  CHECK(columns_for({65, 5000, 4096}, {64, 64}) == 64);
  CHECK(columns_for({16, 2000, 4096}, {64, 64}) == 64);  // the half that is free lets the next kernel start
  Workload transposed = {{16, 5000, 4096}, Family::kSm90};
  transposed.transposes_a = true;
  CHECK(spread_columns({Family::kSm90, {64, 64}}, transposed, kHalf, kHopper, 8).tile.columns == 64);
  for (int n = 1; n <= 132 * 128; n += 97) REQUIRE(ceil_div(n, columns_for({16, n, 4096}, {64, 128})) <= 132);
}

TEST_CASE("warp groups take lone steps only where none can get a whole tile ahead", "[runtime]") {
  for (int stages = 2; stages <= 12; ++stages) {
    for (int steps = 1; steps <= 20; ++steps) {
      const int lone = count_lone_steps({4096, 4096, int64_t{64} * steps}, kHalf, {Family::kSm90, {128, 256}},
                                        /*transposes_either=*/false, stages);
      CHECK((lone == 0 || (lone < steps && lone < stages && steps + lone > stages)));
      CHECK((lone > 0 || steps <= stages));
    }
  }
}

TEST_CASE("warp groups that transpose each step take none alone", "[runtime]") {
  const auto lone_steps = [](const ProductKind& kind, bool transposes_either) {
    return count_lone_steps({1024, 8192, 4096}, kind, {Family::kSm90, {128, 256}}, transposes_either, /*stages=*/4);
  };
  CHECK(lone_steps(kTf32, true) == 0);
  CHECK(lone_steps(kTf32, false) == 3);
  CHECK(lone_steps(kHalf, true) == 3);
}

TEST_CASE("an opening is each line of the first steps, and nothing outside the matrix", "[runtime]") {
  constexpr int kRows = 100;
  constexpr int kPitch = 256;
  std::vector<char> memory(size_t{2} * kPitch * kPitch);
  const auto lines_of = [&](bool transposed, int k, int steps) {
    const Matrix matrix = {memory.data(), kPitch, 1};
    const Opening opening(transposed ? transpose(matrix) : matrix, transposed, kRows, k, 2, steps);
    std::set<ptrdiff_t> offsets;
    for (int line = 0; line < opening.count(); ++line) offsets.insert(opening.address_of(line) - memory.data());
    return std::pair<ptrdiff_t, ptrdiff_t>(offsets.size(), offsets.empty() ? 0 : *offsets.rbegin());
  };
  using Lines = std::pair<ptrdiff_t, ptrdiff_t>;  // how many, and the last
  CHECK(lines_of(false, 200, 2) == Lines{2 * kRows, 2 * (99 * kPitch + 64)});
  CHECK(lines_of(false, 200, 9) == Lines{4 * kRows, 2 * (99 * kPitch + 192)});
  CHECK(lines_of(true, 200, 1) == Lines{2 * 64, 2 * (63 * kPitch + 64)});
  CHECK(lines_of(true, 200, 9) == Lines{2 * 200, 2 * (199 * kPitch + 64)});
  CHECK(lines_of(false, 200, 0).first == 0);
}

TEST_CASE("a large aligned product fills the chip, with no workspace", "[runtime]") {
  const GemmPlan large = plan(dense(8192, 8192, 8192), kHalf);
  CHECK(large.kernel.family == Family::kSm90);
  CHECK(large.blocks == 132);
  CHECK(large.workspace_bytes == 0);
}

TEST_CASE("an operand is repacked only if tensor cores cannot read it", "[runtime]") {
  GemmProblem problem = dense(1024, 1024, 1024);
  problem.b = transpose(problem.b);
  CHECK(plan(problem, kHalf).b.transposed);
  CHECK(plan(problem, kHalf).workspace_bytes == 0);
  CHECK(plan(problem, kInt8).b.repacked);
  CHECK_FALSE(plan(problem, kInt8).a.repacked);

  problem.shape.inner_batches = 50;
  CHECK(plan(problem, kInt8).workspace_bytes == size_t{1024} * 1024);  // shared by the batches, so copied once
  CHECK(plan(dense(1024, 1024, 1023), kHalf).a.matrix.row_stride == 1024);
}

TEST_CASE("the family follows the dtype, the binary and OPFORGE_KERNELS", "[runtime]") {
  const GemmProblem problem = dense(512, 512, 512);
  CHECK(plan(problem, kFloat).kernel.family == Family::kSimt);
  CHECK(plan(problem, kHalf, {132, Family::kSm80}).kernel.family == Family::kSm80);
  CHECK(plan(problem, kHalf, {132, Family::kSm90, parse_family("simt")}).kernel.family == Family::kSimt);
  CHECK(plan(dense(5, 5, 5), kHalf).kernel.family == Family::kSimt);
  CHECK(plan(dense(5, 5, 5), kHalf, {132, Family::kSm90, Family::kSm90}).kernel.family == Family::kSm90);
  CHECK_THROWS_AS(plan(problem, kHalf, {132, Family::kSm80, Family::kSm90}), Error);
}

}  // namespace
}  // namespace opforge
