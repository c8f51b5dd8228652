// What a description's options and its tuning file ask of the choice of a kernel.
#pragma once

#include "kernel_choice.h"

#include <vector>

namespace opforge OPFORGE_HIDDEN {

// What is left at 0 is free.
struct Pin {
  TileShape tile = {0, 0};
  TileShape cluster = {0, 0};
  int splits = 0;
};

[[gnu::cold]] inline std::string explain_unmet_pin(TileShape pinned, const KernelChoice& chosen) {
  const auto spell = [](TileShape tile) {
    return "(" + std::to_string(tile.rows) + ", " + std::to_string(tile.columns) + ")";
  };
  return "an op pins tile=" + spell(pinned) + ", which its " + kFamilyNames[static_cast<int>(chosen.family)] +
         " kernels lack for these dtypes, sizes and layouts; it runs " + spell(chosen.tile);
}

struct TunedKernel {
  int multiprocessors;
  GemmShape shape;
  InnerAxes inner_axes;
  KernelChoice kernel;
};

struct Tuning {
  Pin pin;
  bool is_batch_invariant = false;
  std::vector<TunedKernel> kernels;
};

// While `opforge tune` runs, it makes the choices. It is given the problem and the candidates, the likeliest first, as
// rows of integers, and returns a candidate's number.
using Referee = int (*)(const int64_t* problem, const int* candidates, int count);
inline Referee referee = nullptr;

}  // namespace opforge
