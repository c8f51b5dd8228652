// How a block of the Hopper kernel learns its next tile, where tiles differ in cost. One thread takes a number from a
// counter in memory, looks up that tile, and passes it to the other warps of its cluster through a ring of slots.
#pragma once

#include "sm90_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// One thread's place in the queue, which lies after the ring's barriers.
class TileQueue {
 public:
  OPFORGE_DEVICE explicit TileQueue(uint32_t ring_barriers) : first_(ring_barriers + kRingBarrierBytes) {}

  OPFORGE_DEVICE void init() const { init_barriers<kSlots>(first_, 1); }

  // Fills the slot that this thread takes from next.
  OPFORGE_DEVICE void put(RaggedTile tile, bool is_for_pair) const {
    const int4 words = {tile.group, tile.row, tile.column, tile.end_row};
    pass_words(slot(), words, barrier());
    if (is_for_pair) pass_words_to_block(slot(), words, barrier(), 1);
  }

  OPFORGE_DEVICE RaggedTile take() {
    wait_for_phase<Scope::kCluster>(barrier(), taken_ / kSlots % 2);
    const RaggedTile tile = *static_cast<const RaggedTile*>(__cvta_shared_to_generic(slot()));
    ++taken_;
    return tile;
  }

 private:
  // No slot is filled again while it is wanted: the thread that puts is a producer, and a tile has a step or more, so
  // it leads any warp by at most the ring's stages and two more tiles.
  static constexpr uint32_t kSlots = 2 * kMostStages;
  static_assert(kRingBarrierBytes + kSlots * (kBarrierBytes + sizeof(RaggedTile)) <= kAlignment);

  OPFORGE_DEVICE uint32_t barrier() const { return first_ + taken_ % kSlots * kBarrierBytes; }
  OPFORGE_DEVICE uint32_t slot() const {
    return first_ + kSlots * kBarrierBytes + taken_ % kSlots * sizeof(RaggedTile);
  }

  uint32_t first_;
  uint32_t taken_ = 0;
};

}  // namespace sm90
}  // namespace opforge
