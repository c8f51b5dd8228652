// What the Hopper kernel's producers and consumers go through in step: a block's tiles, and a ring of stages.
#pragma once

#include "assignment.cuh"
#include "sm90_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// Calls `visit` with each of this block's tiles.
template <typename Epilogue, typename Tile, typename Visit>
OPFORGE_DEVICE void for_each_tile(const Gemm<Epilogue, Tile>& kernel, Visit visit) {
  const Problems<Epilogue, Arguments<Epilogue>>& problems = kernel;
  const Arguments<Epilogue>& first = first_problem(problems);
  const int shift = first.cluster.area() - 1;
  const int rank = blockIdx.x & shift;
  for (int index = blockIdx.x >> shift; index < count_assignments(problems); index += gridDim.x >> shift) {
    auto own = assign(problems, index);
    if (Epilogue::Product::kRagged == Ragged::kRows && own.work.steps < 0) break;
    if (Epilogue::Product::kReadsPatches && first.task.shape.k == 0) own.work.steps = 0;
    own.work.row += rank * (first.cluster.rows - 1) * first.tile.rows;
    own.work.column += rank * (first.cluster.columns - 1) * (first.tile.columns / Epilogue::Product::kCount);
    visit(own.arguments, own.work);
  }
}

// A sibling has waited for the operands before it let this kernel start.
template <typename Epilogue>
OPFORGE_DEVICE void await_operands(const Arguments<Epilogue>& arguments) {
  if (arguments.follows_sibling) {
    let_next_kernel_start();
  } else {
    await_previous_kernel();
  }
}

// One thread's place in the ring. A stage's `full` barrier counts its bytes in; `empty` counts its readers out.
struct Ring {
  uint32_t barriers;
  uint32_t first_stage;
  int stage_bytes;
  int length;
  int stage = 0;
  uint32_t lap = 0;  // parity

  // A's panels come first, and then B's.
  OPFORGE_DEVICE uint32_t line(int number) const { return first_stage + stage * stage_bytes + number * kLineBytes; }
  OPFORGE_DEVICE uint32_t full() const { return barriers + stage * kBarrierBytes; }
  OPFORGE_DEVICE uint32_t empty() const { return full() + kMostStages * kBarrierBytes; }

  OPFORGE_DEVICE void advance() {
    if (++stage == length) {
      stage = 0;
      lap ^= 1;
    }
  }

  OPFORGE_DEVICE void skip(int steps) {
    const uint32_t ahead = stage + steps;
    lap ^= ahead / length % 2;
    stage = static_cast<int>(ahead % length);
  }
};

}  // namespace sm90
}  // namespace opforge
