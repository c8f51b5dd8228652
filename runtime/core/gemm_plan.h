// Decides how a product runs on a GPU: the family, the tile, the split of K, and which operands are repacked.
#pragma once

#include "error.h"
#include "tiling.h"

#include <cstddef>
#include <iterator>
#include <optional>

namespace opforge OPFORGE_HIDDEN {

enum class Family { kSm90, kSm80, kSimt };  // each can run those after it

struct Gpu {
  int multiprocessors = 1;
  Family best_family = Family::kSimt;  // of the code that this binary holds for the device
  std::optional<Family> forced_family;
};

struct KernelChoice {
  Family family = Family::kSimt;
  int tile = 0;     // a row of the family's table
  int cluster = 1;  // blocks, stacked along M, that share their loads of B
  int splits = 1;
};

constexpr int count_tile_shapes(Family family) {
  return family == Family::kSm90   ? std::size(kSm90Tiles)
         : family == Family::kSm80 ? std::size(kSm80Tiles)
                                   : std::size(kSimtTiles);
}

constexpr TileShape tile_of(const KernelChoice& kernel) {
  if (kernel.family == Family::kSm90) return kSm90Tiles[kernel.tile];
  return kernel.family == Family::kSm80 ? kSm80Tiles[kernel.tile] : kSimtTiles[kernel.tile];
}

// A small B that every tile shares stays in Hopper's ring of stages. Fetched anew for each tile, its few lines
// would be asked of L2 by every block at once.
constexpr int kMostKeptSteps = 4;

constexpr bool can_keep_b(const GemmShape& shape, const KernelChoice& kernel, int steps) {
  return shape.n <= tile_of(kernel).columns && shape.batches() == 1 && kernel.splits == 1 && steps <= kMostKeptSteps;
}

// What planning needs to know of a MatrixProduct.
struct ProductKind {
  int operand_bytes;
  int accumulator_bytes;
  bool on_tensor_cores;
  bool is_float;
  bool reads_patches;
  bool sums_positions;

  template <typename Product>
  static constexpr ProductKind of() {
    using A = typename Product::A;
    return {sizeof(A),
            sizeof(typename Product::Accumulator),
            Product::kOnTensorCores,
            kIsFloat<A>,
            Product::kReadsPatches,
            Product::kSumsPositions};
  }

  // Products are often short, and convolutions narrow. Only a true float32 product, which has no faster family,
  // earns the large simt tile. 160 columns suit the channels of diffusion models, but cannot be loaded transposed.
  constexpr bool is_built_with(Family family, int tile) const {
    const TileShape shape = tile_of({family, tile});
    if (family == Family::kSimt) return shape.rows < 128 || (operand_bytes == 4 && !on_tensor_cores && !reads_patches);
    if (shape.columns % kPanelLines != 0) return on_tensor_cores && reads_patches && !sums_positions;
    return on_tensor_cores && (family == Family::kSm80 || (reads_patches ? shape.rows : shape.columns) >= 128);
  }
};

struct OperandPlan {
  Matrix matrix;  // as the main kernel reads it; when repacked, its data is at `workspace_offset`
  bool transposed = false;
  bool repacked = false;
  size_t workspace_offset = 0;
};

// The launches, in order: a repack if either operand needs one, the main kernel, a reduction if K is split.
struct GemmPlan {
  KernelChoice kernel;
  TileSchedule schedule;
  int blocks = 0;
  OperandPlan a;
  OperandPlan b;
  size_t partials_offset = 0;
  size_t workspace_bytes = 0;
};

inline std::optional<Family> parse_family(const char* name) {
  const std::string_view text = name == nullptr ? "" : name;
  if (text.empty()) return std::nullopt;
  if (text == "sm90") return Family::kSm90;
  if (text == "sm80") return Family::kSm80;
  if (text == "simt") return Family::kSimt;
  fail({"OPFORGE_KERNELS must be sm90, sm80 or simt, got '", text, "'"});
}

// Whether TMA and cp.async can address the matrix: dense lines that start on 16-byte boundaries.
inline bool has_aligned_rows(const Matrix& matrix, int64_t rows, int64_t columns, int element_bytes) {
  const auto aligned = [&](int64_t stride) { return stride * element_bytes % 16 == 0 && stride < (int64_t{1} << 36); };
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && (columns == 1 || matrix.column_stride == 1) &&
         (rows == 1 || (matrix.row_stride >= columns && aligned(matrix.row_stride))) && aligned(matrix.outer_stride) &&
         aligned(matrix.inner_stride);
}

inline Matrix transpose(const Matrix& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride, matrix.outer_stride, matrix.inner_stride};
}

namespace detail {

inline OperandPlan examine_operand(const Matrix& matrix, int rows, int64_t k, int element_bytes) {
  if (has_aligned_rows(matrix, rows, k, element_bytes)) return {matrix};
  // Tensor cores transpose 16-bit operands only.
  const bool transposed = element_bytes == 2 && has_aligned_rows(transpose(matrix), k, rows, element_bytes);
  return {matrix, transposed, !transposed};
}

inline size_t reserve(size_t& workspace_bytes, int64_t bytes) {
  const size_t offset = workspace_bytes;
  workspace_bytes += round_up<int64_t>(bytes, 256);
  return offset;
}

inline void reserve_repacked(OperandPlan& operand, int rows, const GemmShape& shape, int element_bytes,
                             size_t& workspace_bytes) {
  if (!operand.repacked) return;
  const int64_t row_bytes = shape.k * element_bytes;
  const int64_t pitch =
      round_up<int64_t>(row_bytes, row_bytes > 4 * int64_t{kLineBytes} ? kLineBytes : 16) / element_bytes;

  // An operand that batches share is copied once.
  const int64_t inner_copies = operand.matrix.inner_stride == 0 ? 1 : shape.inner_batches;
  const int64_t outer_copies = operand.matrix.outer_stride == 0 ? 1 : shape.outer_batches;
  const int64_t slab = pitch * rows;
  operand.matrix = {nullptr, pitch, 1, outer_copies == 1 ? 0 : slab * inner_copies, inner_copies == 1 ? 0 : slab};
  operand.workspace_offset = reserve(workspace_bytes, slab * inner_copies * outer_copies * element_bytes);
}

inline int count_steps(Family family, const ProductKind& kind, int64_t k) {
  const int step = family == Family::kSimt ? kSimtStepWords * (kind.is_float ? 1 : 4) : kLineBytes / kind.operand_bytes;
  return larger(static_cast<int>(ceil_div<int64_t>(k, step)), 1);  // K = 0 is one step of zeros
}

inline int count_tiles(const GemmShape& shape, const KernelChoice& kernel) {
  const TileShape tile = tile_of(kernel);
  return shape.batches() * ceil_div(shape.m, tile.rows * kernel.cluster) * kernel.cluster *
         ceil_div(shape.n, tile.columns);
}

// Rows that do not start on a cache line make every load touch two.
inline bool straddles_lines(const Matrix& matrix, int element_bytes) {
  const int64_t pitch = larger(matrix.row_stride, matrix.column_stride) * element_bytes;
  return pitch % 16 == 0 && pitch % kLineBytes != 0;
}

// In clock cycles, roughly: the constants are fitted to an H200, and only the order of the candidates matters.
inline double estimate_cycles(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu,
                              const KernelChoice& kernel) {
  const GemmShape& shape = problem.shape;
  const TileShape tile = tile_of(kernel);
  const int steps = ceil_div(count_steps(kernel.family, kind, shape.k), kernel.splits);
  const int blocks = count_tiles(shape, kernel) * kernel.splits;
  const double multiprocessors = gpu.multiprocessors;
  const double area = tile.rows * tile.columns;

  // A step multiplies, and competes with the other blocks for L2.
  const double multiplying = area / (kernel.family == Family::kSm90   ? 32
                                     : kernel.family == Family::kSm80 ? 14
                                                                      : 5) +
                             290;
  const double lines = tile.rows + static_cast<double>(tile.columns) / kernel.cluster;
  const double loading =
      lines * smaller(blocks / multiprocessors, 1.0) * (straddles_lines(problem.b, kind.operand_bytes) ? 2.8 : 0.7);
  const double computing = ceil_div(blocks, gpu.multiprocessors) * (steps * (multiplying + loading) + area / 18) +
                           2100 * (kernel.cluster - 1);

  // Patches repeat an image's pixels, which come from DRAM once.
  const double operand_bytes =
      kind.reads_patches ? 0
                         : static_cast<double>(shape.k) * kind.operand_bytes * shape.batches() * (shape.m + shape.n);
  const double partial_bytes = static_cast<double>(shape.elements()) * kind.accumulator_bytes * kernel.splits;
  const double reducing = kernel.splits == 1 ? 0 : 4300 + partial_bytes / (1.5 * multiprocessors);
  return larger(computing, operand_bytes / (12 * multiprocessors)) + 0.11 * computing + reducing;
}

struct Candidate {
  KernelChoice kernel;
  double cycles;
};

inline Candidate choose_within(Family family, const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu) {
  const GemmShape& shape = problem.shape;
  Candidate best = {{}, HUGE_VAL};
  const auto consider = [&](const KernelChoice& kernel) {
    const double cycles = estimate_cycles(problem, kind, gpu, kernel);
    if (cycles < best.cycles) best = {kernel, cycles};
  };
  for (int tile = 0; tile < count_tile_shapes(family); ++tile) {
    // A tall tile hides the latency of short sums, but would load more than a square one for a second column.
    const TileShape own = tile_of({family, tile});
    if (!kind.is_built_with(family, tile) || (own.rows > 2 * own.columns && shape.n > own.columns)) continue;
    const bool can_pair = family == Family::kSm90 && shape.m > own.rows && own.columns > kPanelLines &&
                          gpu.multiprocessors > 1 &&
                          !can_keep_b(shape, {family, tile}, count_steps(family, kind, shape.k));
    for (int cluster = 1; cluster <= (can_pair ? 2 : 1); ++cluster) {
      const KernelChoice whole = {family, tile, cluster, 1};
      consider(whole);
      // Split K as far as it takes to give every multiprocessor a block, or half as far.
      const int filling = smaller(gpu.multiprocessors / count_tiles(shape, whole), count_steps(family, kind, shape.k));
      if (filling > 1) consider({family, tile, cluster, filling});
      if (filling > 3) consider({family, tile, cluster, filling / 2});
    }
  }
  return best;
}

}  // namespace detail

inline Family usable_family(const Gpu& gpu) {
  const Family family = gpu.forced_family.value_or(gpu.best_family);
  if (family < gpu.best_family) {
    fail({"OPFORGE_KERNELS asks for a kernel family that this GPU, or this build for it, does not have"});
  }
  return family;
}

inline KernelChoice choose_kernel(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu) {
  const GemmShape& shape = problem.shape;
  const Family family = usable_family(gpu);
  // TMA takes no empty axis, and 32-bit coordinates.
  const bool suits_tensor_cores = kind.on_tensor_cores && shape.k > 0 && shape.k <= (1 << 30);
  const detail::Candidate first =
      detail::choose_within(suits_tensor_cores ? family : Family::kSimt, problem, kind, gpu);
  const bool repacks = first.kernel.family != Family::kSimt &&
                       (detail::examine_operand(problem.a, shape.m, shape.k, kind.operand_bytes).repacked ||
                        detail::examine_operand(problem.b, shape.n, shape.k, kind.operand_bytes).repacked);
  if (!repacks || gpu.forced_family) return first.kernel;

  // Repacking costs a launch, which a tiny product does not earn back.
  constexpr double kRepackCycles = 5000;
  const detail::Candidate direct = detail::choose_within(Family::kSimt, problem, kind, gpu);
  return direct.cycles < first.cycles + kRepackCycles ? direct.kernel : first.kernel;
}

inline GemmPlan schedule_kernel(const GemmShape& shape, const ProductKind& kind, const Gpu& gpu,
                                const KernelChoice& kernel) {
  const TileShape tile = tile_of(kernel);
  GemmPlan plan;
  plan.kernel = kernel;
  plan.schedule = TileSchedule(shape, {tile.rows * kernel.cluster, tile.columns},
                               detail::count_steps(kernel.family, kind, shape.k), kernel.splits);
  const bool persistent = kernel.family == Family::kSm90;
  plan.blocks = persistent ? smaller(plan.schedule.count(), gpu.multiprocessors / kernel.cluster) * kernel.cluster
                           : plan.schedule.count();
  return plan;
}

inline void reserve_partials(GemmPlan& plan, const GemmShape& shape, const ProductKind& kind) {
  plan.partials_offset = plan.workspace_bytes;
  if (plan.schedule.splits() > 1)
    plan.workspace_bytes += shape.elements() * plan.schedule.splits() * kind.accumulator_bytes;
}

inline GemmPlan plan_gemm(const GemmProblem& problem, const ProductKind& kind, const Gpu& gpu,
                          const KernelChoice& kernel) {
  const GemmShape& shape = problem.shape;
  GemmPlan plan = schedule_kernel(shape, kind, gpu, kernel);
  plan.a = {problem.a};
  plan.b = {problem.b};
  if (kernel.family != Family::kSimt) {
    plan.a = detail::examine_operand(problem.a, shape.m, shape.k, kind.operand_bytes);
    plan.b = detail::examine_operand(problem.b, shape.n, shape.k, kind.operand_bytes);
    detail::reserve_repacked(plan.a, shape.m, shape, kind.operand_bytes, plan.workspace_bytes);
    detail::reserve_repacked(plan.b, shape.n, shape, kind.operand_bytes, plan.workspace_bytes);
  }
  reserve_partials(plan, shape, kind);
  return plan;
}

}  // namespace opforge
