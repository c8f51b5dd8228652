// What planning needs to know of a MatrixProduct, and which kernels an op with one is built with.
#pragma once

#include "epilogue.h"
#include "panels.h"
#include "tiling.h"

namespace opforge OPFORGE_HIDDEN {

struct ProductKind {
  int operand_bytes;
  int accumulator_bytes;
  bool on_tensor_cores;
  bool is_float;
  bool promotes;
  bool reads_patches;
  bool sums_positions;
  int products = 1;
  Ragged ragged = Ragged::kNone;
  bool gathers = false;
  bool is_listed = false;

  template <typename Product>
  OPFORGE_HOST_DEVICE static constexpr ProductKind of() {
    using A = typename Product::A;
    return {sizeof(A),
            sizeof(typename Product::Accumulator),
            Product::kOnTensorCores,
            kIsFloat<A>,
            Product::kPromotes,
            Product::kReadsPatches,
            Product::kSumsPositions,
            Product::kCount,
            Product::kRagged,
            Product::kGathers,
            Product::kIsListed};
  }

  // Otherwise its tiles differ too much to split K, or to keep B.
  OPFORGE_HOST_DEVICE constexpr bool is_uniform() const { return ragged == Ragged::kNone && !is_listed; }

  OPFORGE_HOST_DEVICE constexpr bool has_window_kernel() const {
    return on_tensor_cores && reads_patches && !sums_positions && !gathers;
  }

  OPFORGE_HOST_DEVICE constexpr bool has_narrow_kernel() const {
    return has_window_kernel() && operand_bytes == (is_float ? 2 : 1);
  }

  // Of whole matrices.
  OPFORGE_HOST_DEVICE constexpr bool is_plain() const { return is_uniform() && !reads_patches && !gathers; }

  // On Hopper, where neither operand is transposed.
  OPFORGE_HOST_DEVICE constexpr bool has_fine_widths() const { return is_plain() && products == 1; }

  OPFORGE_HOST_DEVICE constexpr bool can_flip() const {
    return on_tensor_cores && !reads_patches && !gathers && !is_listed && products == 1 && ragged != Ragged::kSum;
  }

  // A group's flipped tiles differ in height, so two of them cannot share their loads.
  OPFORGE_HOST_DEVICE constexpr bool can_flip_in(TileShape cluster) const {
    return ragged != Ragged::kRows || cluster.rows == 1;
  }

  // Lone steps need two warp groups, and tiles of equal length. Groups that promote their sums are fastest side by
  // side.
  OPFORGE_HOST_DEVICE constexpr bool takes_lone_steps(int tile_rows) const {
    return tile_rows == 2 * kGroupRows && !promotes && !is_listed && ragged != Ragged::kSum;
  }

  // On Hopper it is TMA that rounds to tf32 and that reads patches, and it cannot gather.
  OPFORGE_HOST_DEVICE constexpr Family best_within(Family family) const {
    if (!on_tensor_cores) return Family::kSimt;
    return family == Family::kSm90 && gathers && (operand_bytes == 4 || reads_patches) ? Family::kSm80 : family;
  }

  // Tensor cores transpose 16-bit operands. The kernels also transpose the single words of tf32 themselves.
  OPFORGE_HOST_DEVICE constexpr bool reads_transposed() const {
    return operand_bytes == 2 || (operand_bytes == 4 && is_plain());
  }

  // Hopper's does so in shared memory, anew for each tile.
  OPFORGE_HOST_DEVICE constexpr bool transposes_in_stage(Family family) const {
    return family == Family::kSm90 && operand_bytes == 4 && reads_transposed();
  }

  // Whether a call's A may be read either way round. A tile of gathered or ragged rows may start at any row, which in
  // a transposed A would not be a 16-byte boundary.
  OPFORGE_HOST_DEVICE constexpr bool may_transpose_a() const {
    return !reads_patches && !gathers && ragged != Ragged::kRows;
  }

  // On Hopper. Only a plain matrix can be the A that two blocks share.
  OPFORGE_HOST_DEVICE constexpr bool can_run_in(TileShape cluster) const {
    return best_within(Family::kSm90) == Family::kSm90 && !is_listed &&
           (cluster.columns == 1 || !(reads_patches || gathers));
  }

  OPFORGE_HOST_DEVICE constexpr int step_elements(Family family) const {
    return family == Family::kSimt ? simt_step_elements(is_float) : kLineBytes / operand_bytes;
  }

  // K = 0 is one step of zeros.
  OPFORGE_HOST_DEVICE constexpr int count_steps(Family family, int64_t k) const {
    return larger(static_cast<int>(ceil_div<int64_t>(k, step_elements(family))), 1);
  }

  // True float32 has no faster family than simt.
  OPFORGE_HOST_DEVICE constexpr bool has_float32_matrices() const {
    return operand_bytes == 4 && !on_tensor_cores && !reads_patches && !gathers;
  }

  // In the simt kernel, where the operands are aligned.
  OPFORGE_HOST_DEVICE constexpr bool loads_vectors() const { return has_float32_matrices() && products == 1; }

  // Only true float32 earns the full tile, and only a single product of whole matrices the half tiles.
  OPFORGE_HOST_DEVICE constexpr bool has_simt_size(SimtSize size) const {
    if (size == SimtSize::kHalf) return loads_vectors() && is_plain();
    return size == SimtSize::kQuarter || has_float32_matrices();
  }

  // Three warp groups have no registers for promoted sums, and only convolutions are often narrow enough for four.
  OPFORGE_HOST_DEVICE constexpr bool is_built_with(const Instance& instance) const {
    const int rows = instance.largest.rows;
    if (best_within(instance.family) != instance.family) return false;
    if (spreads_along_k(instance.largest)) return is_plain();
    if (instance.family == Family::kSimt) return has_simt_size(simt_size_of(instance.largest));
    return rows <= 128 || (rows == 192 ? is_uniform() && !gathers && !promotes && products == 1 : reads_patches);
  }

  // On Hopper, two warp groups trim a ragged sum together.
  OPFORGE_HOST_DEVICE constexpr bool has_tile(const Instance& instance, TileShape tile) const {
    if (!is_built_with(instance) || !instance.computes(tile)) return false;
    if (instance.family != Family::kSm90 || has_fine_widths()) return true;
    return tile.columns % width_step(is_listed, products) == 0 && (ragged != Ragged::kSum || tile.rows > kGroupRows);
  }
};

}  // namespace opforge
