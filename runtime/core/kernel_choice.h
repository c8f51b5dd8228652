// A choice of kernel for a product, and the families that a GPU allows.
#pragma once

#include "error.h"
#include "product_kind.h"

#include <optional>

namespace opforge OPFORGE_HIDDEN {

struct Gpu {
  int multiprocessors = 1;
  Family best_family = Family::kSimt;  // of the code that this binary holds for the device
  std::optional<Family> forced_family;
};

// Where the last wave of large tiles would leave most of the chip idle, a second launch takes the result's last rows,
// or its last columns, in small ones. It starts on the multiprocessors that the first leaves free.
struct Tail {
  TileShape tile = {0, 0};
  int first_row = 0;
  int first_column = 0;

  constexpr bool exists() const { return tile.rows > 0; }

  constexpr GemmShape cut_from(GemmShape shape) const {
    shape.m -= first_row;
    shape.n -= first_column;
    return shape;
  }

  constexpr GemmShape body_of(GemmShape shape) const {
    if (first_row > 0) shape.m = first_row;
    if (first_column > 0) shape.n = first_column;
    return shape;
  }
};

struct KernelChoice {
  Family family = Family::kSimt;
  TileShape tile = {32, 128};
  TileShape cluster = {1, 1};
  int splits = 1;
  Tail tail = {};  // follows from the others, and from the problem
  bool is_flipped = false;
};

// The axis along which each operand's elements lie closest. A kernel that is fastest for one pair may be slow for
// another.
struct InnerAxes {
  char of_a = 'k';  // or 'm'
  char of_b = 'k';  // or 'n'
};

// With its tile and its cluster as the instructions see them.
constexpr KernelChoice as_multiplied(KernelChoice kernel) {
  if (!kernel.is_flipped) return kernel;
  kernel.tile = flip(kernel.tile);
  kernel.cluster = flip(kernel.cluster);
  return kernel;
}

// The most that is multiplied, which may be wider than what is loaded and stored.
constexpr TileShape instruction_tile_of(const KernelChoice& kernel) {
  const TileShape tile = as_multiplied(kernel).tile;
  return {tile.rows, round_up(tile.columns, kernel.family == Family::kSm90 ? kTileWidthStep : 1)};
}

// What a whole cluster covers of the result.
constexpr TileShape result_tile_of(const KernelChoice& kernel, const ProductKind& kind) {
  return {kernel.tile.rows * kernel.cluster.rows, kernel.tile.columns * kernel.cluster.columns / kind.products};
}

constexpr const char* kFamilyVariable = "OPFORGE_KERNELS";

inline std::optional<Family> parse_family(const char* name) {
  const std::string_view text = name == nullptr ? "" : name;
  if (text.empty()) return std::nullopt;
  for (const Family family : {Family::kSm90, Family::kSm80, Family::kSimt}) {
    if (text == kFamilyNames[static_cast<int>(family)]) return family;
  }
  fail({kFamilyVariable, " must be sm90, sm80 or simt, got '", text, "'"});
}

inline Family usable_family(const Gpu& gpu) {
  const Family family = gpu.forced_family.value_or(gpu.best_family);
  if (family < gpu.best_family) {
    fail({kFamilyVariable, " asks for a kernel family that this GPU, or this build for it, does not have"});
  }
  return family;
}

}  // namespace opforge
