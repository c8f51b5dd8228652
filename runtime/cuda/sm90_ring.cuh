// What the Hopper kernel's producers and consumers go through in step: a block's tiles, and a ring of stages.
#pragma once

#include "assignment.cuh"
#include "sm90_queue.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// One thread's place among its block's tiles.
template <typename Epilogue>
class TileWalk {
 public:
  OPFORGE_DEVICE TileWalk(const Problems<Epilogue, Arguments<Epilogue>>& problems, TileQueue queue)
      : problems_(problems), arguments_(&first_problem(problems)), queue_(queue), index_(blockIdx.x >> shift()) {}

  OPFORGE_DEVICE bool has_tile() const { return has_tile_; }
  OPFORGE_DEVICE const Arguments<Epilogue>& arguments() const {
    return Product::kIsListed ? *arguments_ : first_problem(problems_);
  }
  OPFORGE_DEVICE const Work& work() const { return work_; }

  // One warp calls this after a tile's last load, so that the tile goes to the block that is soonest free. The first
  // block of a cluster claims for both.
  OPFORGE_DEVICE void claim_next() const {
    if constexpr (kQueuesTiles<Product>) {
      if ((blockIdx.x & shift()) != 0) return;
      const RaggedRowSchedule& schedule = arguments().task.schedule;
      if (is_elected())
        queue_.put(schedule.look_up((gridDim.x >> shift()) + atomicAdd(schedule.claims(), 1)), shift() > 0);
      __syncwarp();
    }
  }

  // Moves to the first tile, or the next.
  OPFORGE_DEVICE void advance() {
    if constexpr (kQueuesTiles<Product>) {
      if (has_advanced_) {
        has_advanced_ = false;
        return;
      }
      const RaggedRowSchedule& schedule = arguments().task.schedule;
      enter(schedule.work_of(has_tile_ ? queue_.take() : schedule.look_up(index_)));
    } else {
      has_tile_ = index_ < count_assignments(problems_);
      if (!has_tile_) return;
      const auto own = assign(problems_, index_);
      arguments_ = &own.arguments;
      enter(own.work);
    }
  }

  // Does the next `advance` now, if that means a wait for the queue.
  OPFORGE_DEVICE void advance_early() {
    if constexpr (kQueuesTiles<Product>) {
      advance();
      has_advanced_ = true;
    }
  }

 private:
  using Product = typename Epilogue::Product;

  OPFORGE_DEVICE int shift() const { return first_problem(problems_).cluster.area() - 1; }

  // Takes this block's part of its cluster's tile, and counts that tile off.
  OPFORGE_DEVICE void enter(const Work& work) {
    const Arguments<Epilogue>& first = first_problem(problems_);
    const int rank = blockIdx.x & shift();
    if (!kQueuesTiles<Product>) index_ += gridDim.x >> shift();
    work_ = work;
    if (kCanFlip<Epilogue> && first.is_flipped) {
      work_.row = work.column;
      work_.column = work.row;
    }
    if (Product::kReadsPatches && first.task.shape.k == 0) work_.steps = 0;
    work_.row += rank * (first.cluster.rows - 1) * first.tile.rows;
    work_.column += rank * (first.cluster.columns - 1) * (first.tile.columns / Product::kCount);
    has_tile_ = !kQueuesTiles<Product> || work_.steps >= 0;
  }

  const Problems<Epilogue, Arguments<Epilogue>>& problems_;
  const Arguments<Epilogue>* arguments_;
  TileQueue queue_;
  int index_;
  bool has_tile_ = false;
  bool has_advanced_ = false;
  Work work_ = {};
};

template <typename Epilogue, typename Visit>
OPFORGE_DEVICE void for_each_tile(TileWalk<Epilogue>& walk, Visit visit) {
  for (; walk.has_tile(); walk.advance()) visit(walk.arguments(), walk.work());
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
  OPFORGE_DEVICE uint32_t empty() const { return full() + kToEmptyBarriers; }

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
