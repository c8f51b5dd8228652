#include "core/choosing.h"
#include "core/gemm_plan.h"

#include "catch.h"

namespace opforge {
namespace {

using Half = MatrixProduct<bfloat16, bfloat16>;
constexpr ProductKind kHalf = ProductKind::of<Half>();
constexpr Gpu kHopper = {132, Family::kSm90};
constexpr Workload kSquare = {{4096, 4096, 4096}, Family::kSm90};
constexpr KernelChoice kUnlikely = {Family::kSm90, {192, 32}, {1, 2}, 3};

KernelChoice choose(const Workload& workload, const Tuning& tuning, const Gpu& gpu = kHopper) {
  return Chooser{kHalf, gpu, tuning}.choose(workload);
}

bool is_same(const KernelChoice& a, const KernelChoice& b) {
  return a.family == b.family && a.tile == b.tile && a.cluster == b.cluster && a.splits == b.splits;
}

TEST_CASE("every candidate has an instance that the op is built with", "[runtime]") {
  for (const ProductKind& kind :
       {kHalf, ProductKind::of<Paired<Half>>(), ProductKind::of<Grouped<Gathered<Half>, Ragged::kRows>>(),
        ProductKind::of<MatrixProduct<float8_e4m3fn, float8_e4m3fn>>(),
        ProductKind::of<PatchProduct<int8_t, int8_t>>()}) {
    for (const Family family : {Family::kSm90, Family::kSm80, Family::kSimt}) {
      const auto candidates = detail::list_candidates({{300, 500, 9000}, family}, kind, kHopper, {});
      CHECK_FALSE(candidates.empty());
      for (const detail::Candidate& each : candidates) {
        CHECK((each.kernel.family == family || each.kernel.tile == kDotTile));
        CHECK(std::count_if(std::begin(kInstances), std::end(kInstances), [&](const Instance& instance) {
                return instance.family == each.kernel.family && kind.has_tile(instance, each.kernel.tile);
              }) == 1);
        CHECK(std::isfinite(each.cycles));
      }
    }
  }
}

TEST_CASE("a tile that fills the chip in one wave beats a larger one that needs two", "[runtime]") {
  const KernelChoice kernel = choose({{33 * 192, 4 * 192, 4096}, Family::kSm90}, {});
  CHECK(kernel.tile == TileShape{192, 192});
  CHECK(choose(kSquare, {}).tile == TileShape{128, 256});
}

TEST_CASE("a tile is flipped where that fits the rows, and only where the call allows it", "[runtime]") {
  Workload workload = {{2 * 144, 62 * 128, 4096}, Family::kSm90};
  CHECK_FALSE(choose(workload, {}).is_flipped);
  workload.may_flip = true;
  const KernelChoice kernel = choose(workload, {});
  CHECK(kernel.is_flipped);
  CHECK(kernel.tile == TileShape{144, 128});
  CHECK(as_multiplied(kernel).tile == TileShape{128, 144});
  CHECK(choose(workload, {{{96, 64}}}).tile == TileShape{96, 64});

  CHECK_FALSE(choose(workload, {{}, /*is_batch_invariant=*/true}).is_flipped);
  CHECK(choose(workload, {{{}, {}, 2}}).splits == 2);
  for (const auto transposes : {&Workload::transposes_a, &Workload::transposes_b}) {
    Workload transposed = workload;
    transposed.*transposes = true;
    CHECK_FALSE(choose(transposed, {}).is_flipped);
  }
}

TEST_CASE("a tile's shape tells whether it is flipped, and a flipped one is a launch of its own", "[runtime]") {
  for (const ProductKind& kind : {kHalf, ProductKind::of<Grouped<Half, Ragged::kRows>>()}) {
    Workload workload = {{4231, 1032, 1024, 1, kind.is_plain() ? 1 : 8}, Family::kSm90};
    workload.may_flip = true;
    int flipped = 0;
    for (const auto& [kernel, cycles] : detail::list_candidates(workload, kind, kHopper, {})) {
      CHECK(std::isfinite(cycles));
      CHECK(kernel.is_flipped == is_flipped_tile(kernel.tile));
      if (!kernel.is_flipped) continue;
      ++flipped;
      CHECK(kMainInstance.computes(instruction_tile_of(kernel)));
      CHECK((kernel.splits == 1 && !kernel.tail.exists()));
    }
    CHECK(flipped == 20 * (kind.is_plain() ? 3 : 2));
  }
}

TEST_CASE("a fine width fills the chip, where the product has loops for it", "[runtime]") {
  constexpr Workload kPlain = {{10 * 128, 13 * 112, 8192}, Family::kSm90};
  CHECK(choose(kPlain, {}).tile == TileShape{128, 112});

  const auto offers_fine_widths = [](const Workload& workload, const ProductKind& kind) {
    const auto candidates = detail::list_candidates(workload, kind, kHopper, {});
    return std::any_of(candidates.begin(), candidates.end(),
                       [](const detail::Candidate& each) { return is_fine_width(each.kernel.tile.columns); });
  };
  for (const auto transposes : {&Workload::transposes_a, &Workload::transposes_b}) {
    Workload transposed = kPlain;
    transposed.*transposes = true;
    CHECK_FALSE(offers_fine_widths(transposed, kHalf));
  }
  CHECK_FALSE(offers_fine_widths(kPlain, ProductKind::of<Paired<Half>>()));
  CHECK_FALSE(offers_fine_widths(kPlain, ProductKind::of<Grouped<Half, Ragged::kRows>>()));
  CHECK_FALSE(offers_fine_widths(kPlain, ProductKind::of<PatchProduct<int8_t, int8_t>>()));

  constexpr Workload kSmall = {{256, 256, 8192}, Family::kSm90};
  CHECK_FALSE(offers_fine_widths(kSmall, kHalf));
  CHECK(choose(kSmall, {{{128, 112}}}).tile == TileShape{128, 112});
}

TEST_CASE("small tiles of transposed operands fill the chip with K whole", "[runtime]") {
  const GemmProblem gradient = {{768, 192, 1880}, {nullptr, 1, 768}, {nullptr, 1, 192}, {nullptr, 192, 1}};
  CHECK(is_same(choose(workload_of(gradient, kHalf, kHopper), {}), {Family::kSm90, {64, 64}}));
}

TEST_CASE("steps that are transposed in their stage are slow however narrow, so K is split", "[runtime]") {
  constexpr ProductKind kTf32 = ProductKind::of<MatrixProduct<float, float, Precision::kTf32>>();
  const GemmProblem problem = {{12, 3904, 4416}, {nullptr, 4416, 1}, {nullptr, 1, 3904}, {nullptr, 3904, 1}};
  CHECK(Chooser{kTf32, kHopper, {}}.choose(workload_of(problem, kTf32, kHopper)).splits > 1);
}

TEST_CASE("in one long wave, a cluster shares the larger operand", "[runtime]") {
  CHECK(choose({{512, 4096, 4096}, Family::kSm90}, {}).cluster == TileShape{2, 1});
  CHECK(choose({{4096, 512, 4096}, Family::kSm90}, {}).cluster == TileShape{1, 2});
}

TEST_CASE("cutting off a tail does not make unaligned results cheap to store", "[runtime]") {
  const KernelChoice kernel = {Family::kSm90, {128, 256}, {1, 1}, 1, {{128, 32}, 0, 4096}};
  const auto cycles = [&](int n) {
    return detail::estimate_body({{4096, n, 512}, Family::kSm90}, kHalf, kHopper, kernel).cycles;
  };
  CHECK(cycles(4097) > cycles(4104));
}

TEST_CASE("a B that can stay in shared memory is not shared by a cluster instead", "[runtime]") {
  const Workload narrow = {{200704, 128, 128}, Family::kSm90};
  CHECK(can_keep_b(narrow.shape, kHalf, choose(narrow, {}), /*transposes_b=*/false));
}

TEST_CASE("a B that is transposed in its stage cannot stay there, so a cluster may share it", "[runtime]") {
  constexpr ProductKind kTf32 = ProductKind::of<MatrixProduct<float, float, Precision::kTf32>>();
  const Tuning pinned = {{{128, 128}, {2, 1}}};
  Workload workload = {{1024, 128, 128}, Family::kSm90};
  CHECK(Chooser{kTf32, kHopper, pinned}.choose(workload).cluster.area() == 1);
  workload.transposes_b = true;
  CHECK(Chooser{kTf32, kHopper, pinned}.choose(workload).cluster.area() == 2);
}

TEST_CASE("a B streams past L2 only if it is loaded once, and could not stay there", "[runtime]") {
  constexpr KernelChoice kSingle = {Family::kSm90, {128, 256}};
  CHECK(streams_b({128, 8192, 4096}, kHalf, kSingle));
  CHECK_FALSE(streams_b({129, 8192, 4096}, kHalf, kSingle));
  CHECK(streams_b({129, 8192, 4096}, kHalf, {Family::kSm90, {128, 256}, {2, 1}}));
  CHECK_FALSE(streams_b({128, 2048, 4096}, kHalf, kSingle));
  CHECK_FALSE(streams_b({128, 8192, 4096, 1, 3}, kHalf, kSingle));

  constexpr ProductKind kGrouped = ProductKind::of<Grouped<Half, Ragged::kRows>>();
  CHECK(streams_b({1024, 1024, 1024, 1, 32}, kGrouped, kSingle));
  CHECK_FALSE(streams_b({4096, 1024, 1024, 1, 32}, kGrouped, kSingle));
  CHECK_FALSE(streams_b({256, 1024, 1024, 1, 8}, kGrouped, kSingle));
}

TEST_CASE("half a wave of short tiles goes last, if they are flipped and K is long", "[runtime]") {
  constexpr ProductKind kGrouped = ProductKind::of<Grouped<Half, Ragged::kRows>>();
  KernelChoice kernel = {Family::kSm90, {256, 128}};
  CHECK(count_moved_spans({9000, 264, 1096, 1, 16}, kGrouped, kernel, 132) == 0);
  kernel.is_flipped = true;
  CHECK(count_moved_spans({9000, 264, 1096, 1, 16}, kGrouped, kernel, 132) == 22);
  CHECK(count_moved_spans({9000, 264, 512, 1, 16}, kGrouped, kernel, 132) == 0);
  CHECK(count_moved_spans({9000, 20000, 1096, 1, 16}, kGrouped, kernel, 132) == 1);
  kernel.cluster = {1, 2};
  CHECK(count_moved_spans({9000, 768, 1096, 1, 16}, kGrouped, kernel, 132) == 11);
}

TEST_CASE("few results take the dot kernel, unless a family is forced", "[runtime]") {
  const Workload few = {{100, 12, 1002}, Family::kSm90, /*repacked_rows=*/112};
  CHECK(choose(few, {}).tile == kDotTile);
  CHECK(choose(few, {}, {132, Family::kSm90, Family::kSm90}).family == Family::kSm90);
  CHECK(choose({{1000, 1000, 1002}, Family::kSm90, /*repacked_rows=*/2000}, {}).family == Family::kSm90);
}

TEST_CASE("few aligned rows take the thin kernel, unless their sums must not depend on M", "[runtime]") {
  const auto with_rows = [](int m) {
    Workload workload = {{m, 3072, 3072}, Family::kSm90};
    workload.spacing = dot::Spacing::kInChunks;
    return workload;
  };
  CHECK(choose(with_rows(4), {}).tile == kThinTile);
  CHECK(choose(with_rows(4), {{}, /*is_batch_invariant=*/true}).family == Family::kSm90);
  CHECK(choose(with_rows(48), {}).family == Family::kSm90);
  CHECK_FALSE(choose({{4, 3072, 3072}, Family::kSm90}, {}).tile == kThinTile);
}

TEST_CASE("neighbouring blocks share the operand that their cluster does not, or else the larger", "[runtime]") {
  const auto second_tile = [](const GemmShape& shape, TileShape cluster) {
    const Work work = schedule_kernel(shape, kHalf, kHopper, {Family::kSm90, {128, 64}, cluster}).schedule[1];
    return TileShape{work.row, work.column};
  };
  CHECK(second_tile({2048, 512, 64}, {1, 1}) == TileShape{0, 64});
  CHECK(second_tile({512, 2048, 64}, {1, 1}) == TileShape{128, 0});
  CHECK(second_tile({512, 2048, 64}, {2, 1}) == TileShape{0, 64});
  CHECK(second_tile({2048, 512, 64}, {1, 2}) == TileShape{128, 0});
}

TEST_CASE("a sliver that would cost a further wave becomes a tail", "[runtime]") {
  const Workload wide = {{4096, 4097, 4096}, Family::kSm90};
  CHECK(choose(wide, {}).tail.first_column == 4096);
  CHECK(choose({{4096, 4104, 4096}, Family::kSm90}, {{{128, 256}}}).tail.first_column == 4096);
  CHECK(choose({{4232, 4096, 4096}, Family::kSm90}, {}).tail.first_row == 4096);
  CHECK_FALSE(choose(kSquare, {}).tail.exists());
  CHECK_FALSE(choose({{33 * 128, 4 * 64 + 8, 4096}, Family::kSm90}, {{{128, 64}}}).tail.exists());
  CHECK_FALSE(choose(wide, {{}, false, {{132, wide.shape, {}, {Family::kSm90, {128, 256}, {2, 1}, 2}}}}).tail.exists());
}

TEST_CASE("blocks share their loads where rows start within a sector", "[runtime]") {
  const auto cluster_for = [](int pitch) {
    const GemmProblem problem = {{160, 11520, 2432}, {nullptr, pitch, 1}, {nullptr, pitch, 1}, {nullptr, 11520, 1}};
    return choose(workload_of(problem, kHalf, kHopper), {}).cluster;
  };
  CHECK(cluster_for(2432).area() == 1);
  CHECK(cluster_for(2440).area() == 2);
}

TEST_CASE("a B of few cache lines is asked for less often than short tiles would", "[runtime]") {
  const GemmProblem problem = {{20000, 768, 8}, {nullptr, 8, 1}, {nullptr, 8, 1}, {nullptr, 768, 1}};
  const KernelChoice kernel = choose(workload_of(problem, kHalf, kHopper), {});
  CHECK(result_tile_of(kernel, kHalf).rows >= 256);
}

TEST_CASE("a copy of short rows is costed at its own pitch", "[runtime]") {
  const auto alignment_for = [](int k) {
    return workload_of({{512, 512, k}, {nullptr, k, 1}, {nullptr, k, 1}}, kHalf, kHopper).b_alignment;
  };
  CHECK(alignment_for(19) == 16);
  CHECK(alignment_for(1019) == kLineBytes);
}

TEST_CASE("a tile of four-byte results ends on a whole box", "[runtime]") {
  Workload workload = {{420, 14528, 256}, Family::kSm90};
  CHECK(choose(workload, {}).tile.columns % 32 != 0);
  workload.has_wide_results = true;
  CHECK(choose(workload, {}).tile.columns % 32 == 0);
}

TEST_CASE("groups of several tiles' rows take the tall tile, which reads each B less often", "[runtime]") {
  const Chooser chooser = {ProductKind::of<Grouped<Half, Ragged::kRows>>(), kHopper, {}};
  CHECK(chooser.choose({{16384, 1408, 2048, 1, 64}, Family::kSm90}).tile.rows == 128);
  CHECK(chooser.choose({{512, 1536, 2048, 1, 128}, Family::kSm90}).tile.rows == 64);
}

TEST_CASE("groups of a few rows take narrow tiles, whose last ones end soon", "[runtime]") {
  const Chooser chooser = {ProductKind::of<Grouped<Half, Ragged::kRows>>(), kHopper, {}};
  for (const int groups : {8, 40, 200})
    CHECK(chooser.choose({{3 * groups, 2048, 3072, 1, groups}, Family::kSm90}).tile.columns <= 96);
}

TEST_CASE("flipped groups share their loads once there are many waves of them", "[runtime]") {
  const auto choose_for = [](int columns) {
    Workload workload = {{9000, columns, 3072, 1, 12}, Family::kSm90};
    workload.may_flip = true;
    const Tuning flipped = {{{256, 128}}};
    return Chooser{ProductKind::of<Grouped<Half, Ragged::kRows>>(), kHopper, flipped}.choose(workload);
  };
  CHECK(choose_for(1024).cluster.area() == 1);
  CHECK(choose_for(16384).cluster.area() == 2);
}

TEST_CASE("a pin holds where it can be met, and leaves the rest to the model", "[runtime]") {
  CHECK(is_same(choose(kSquare, {{kUnlikely.tile, kUnlikely.cluster, kUnlikely.splits}}), kUnlikely));
  CHECK(choose(kSquare, {{{}, {1, 2}}}).tile == TileShape{128, 256});
  CHECK(choose({{64, 64, 128}, Family::kSm90}, {{{64, 64}, {2, 1}, 50}}).splits == 2);
  const KernelChoice older = choose({kSquare.shape, Family::kSm80}, {{kUnlikely.tile, kUnlikely.cluster}});
  CHECK(is_same(older, {Family::kSm80, {128, 128}}));
}

TEST_CASE("a pinned split keeps its partial sums within an int", "[runtime]") {
  const GemmShape shape = {16384, 16384, 65536};
  CHECK(choose({shape, Family::kSm90}, {{{}, {}, 1024}}).splits * shape.elements() <= INT32_MAX);
}

TEST_CASE("a tuned kernel is for its own shape and GPU, and yields to a pin", "[runtime]") {
  Tuning tuning = {{}, false, {{132, kSquare.shape, {}, kUnlikely}}};
  CHECK(is_same(choose(kSquare, tuning), kUnlikely));
  CHECK(choose({{4096, 4096, 4032}, Family::kSm90}, tuning).splits == 1);
  CHECK(choose(kSquare, tuning, {114, Family::kSm90}).splits == 1);
  CHECK(choose({kSquare.shape, Family::kSm80}, tuning).family == Family::kSm80);
  CHECK(choose({kSquare.shape, Family::kSm90, /*repacked_rows=*/0, /*transposes_a=*/true}, tuning).tile.rows <= 128);
  tuning.pin.tile = {64, 64};
  CHECK(choose(kSquare, tuning).tile == tuning.pin.tile);
  tuning = {{}, false, {{132, kSquare.shape, {}, {Family::kSm90, {100, 7}}}}};
  CHECK(is_same(choose(kSquare, tuning), choose(kSquare, {})));
}

TEST_CASE("a tuned kernel is for its own layout, also where the other is repacked", "[runtime]") {
  constexpr Matrix kAlongK = {nullptr, 4096, 1};
  constexpr Matrix kAcrossK = {nullptr, 1, 4096};
  const Tuning tuning = {{}, false, {{132, kSquare.shape, {'k', 'n'}, kUnlikely}}};
  for (const ProductKind& kind : {kHalf, ProductKind::of<MatrixProduct<int8_t, int8_t>>()}) {
    ChoiceMemory memory;
    const auto is_tuned = [&](const Matrix& a, const Matrix& b) {
      const Workload workload = workload_of({kSquare.shape, a, b}, kind, kHopper);
      return is_same(Chooser{kind, kHopper, tuning, &memory}.choose(workload), kUnlikely);
    };
    CHECK(is_tuned(kAlongK, kAcrossK));
    CHECK(is_tuned(kAlongK, {nullptr, 2, 8192}));
    CHECK_FALSE(is_tuned(kAlongK, kAlongK));
    CHECK_FALSE(is_tuned(kAcrossK, kAlongK));
    CHECK_FALSE(is_tuned(kAcrossK, kAcrossK));
  }
}

TEST_CASE("a pair runs along K if either does, since the other is then copied", "[runtime]") {
  constexpr ProductKind kPair = ProductKind::of<Paired<Half>>();
  GemmProblem problem = {{64, 64, 64}, {nullptr, 64, 1}, {nullptr, 1, 64}};
  problem.second_b = problem.b;
  CHECK(workload_of(problem, kPair, kHopper).inner_axes.of_b == 'n');
  problem.second_b = problem.a;
  CHECK(workload_of(problem, kPair, kHopper).inner_axes.of_b == 'k');
}

TEST_CASE("a single row runs along K, whatever its strides", "[runtime]") {
  CHECK(workload_of({{1, 64, 64}, {nullptr, 1, 64}, {nullptr, 64, 1}}, kHalf, kHopper).inner_axes.of_a == 'k');
  CHECK(workload_of({{2, 64, 64}, {nullptr, 1, 64}, {nullptr, 64, 1}}, kHalf, kHopper).inner_axes.of_a == 'm');
}

TEST_CASE("a batch-invariant op keeps one family and whole sums at every M", "[runtime]") {
  const Tuning invariant = {{}, true, {{132, {1, 64, 16384}, {}, {Family::kSm90, {64, 64}, {1, 1}, 8}}}};
  CHECK(choose({{1, 64, 16384}, Family::kSm90}, {}).splits > 1);
  CHECK(choose({{1, 8, 9}, Family::kSm90, /*repacked_rows=*/9}, {}).family == Family::kSimt);
  for (int m = 1; m < 100000; m *= 3) {
    CHECK(choose({{m, 64, 16384}, Family::kSm90}, invariant).splits == 1);
    CHECK(choose({{m, 8, 9}, Family::kSm90, /*repacked_rows=*/m + 8}, invariant).family == Family::kSm90);
  }
}

TEST_CASE("remembered choices are those that would be made anew", "[runtime]") {
  const Tuning plain;
  const Tuning pinned = {{{64, 32}}};
  ChoiceMemory memory;
  for (int call = 0; call < 400; ++call) {
    const Tuning& tuning = call % 3 == 0 ? pinned : plain;
    const Workload workload = {{1 << call * call % 13, 768, 3072}, Family::kSm90, /*repacked_rows=*/0, call % 7 == 0};
    REQUIRE(is_same(Chooser{kHalf, kHopper, tuning, &memory}.choose(workload), choose(workload, tuning)));
  }
}

}  // namespace
}  // namespace opforge
