// A model's calls come again with the same addresses, since PyTorch's allocator hands out the same blocks. Their
// launches are kept, which spares the host their layout, their plan and their tensor maps.
#pragma once

#include "call_key.h"
#include "context.h"

#include <memory>
#include <utility>

namespace opforge OPFORGE_HIDDEN {

class RecordedLaunch {
 public:
  virtual ~RecordedLaunch() = default;
  virtual void repeat(GpuContext& context) const = 0;  // on that context's stream
};

// What one call asked of its context.
class Recording {
 public:
  explicit Recording(const CallKey& key) : key_(key) {}

  void note_workspace(size_t bytes, const void* address) {
    is_whole_ = is_whole_ && workspace_bytes_ == 0 && launches_.empty();
    workspace_bytes_ = bytes;
    workspace_ = address;
  }

  void note_launch(std::unique_ptr<RecordedLaunch> launch) {
    is_whole_ = is_whole_ && launches_.size() < kMostLaunches;
    if (is_whole_) launches_.push_back(std::move(launch));
  }

  const CallKey& key() const { return key_; }
  bool is_whole() const { return is_whole_; }

  // Launches nothing, and says so, if the workspace lies elsewhere this time.
  bool replay(GpuContext& context) const {
    if (workspace_bytes_ > 0 && context.workspace(workspace_bytes_) != workspace_) return false;
    for (const auto& launch : launches_) launch->repeat(context);
    return true;
  }

 private:
  static constexpr size_t kMostLaunches = 8;

  CallKey key_;
  size_t workspace_bytes_ = 0;
  const void* workspace_ = nullptr;
  std::vector<std::unique_ptr<RecordedLaunch>> launches_;
  bool is_whole_ = true;  // a later workspace could be found to have moved only after some launches
};

class ReplayMemory {
 public:
  // Calls `replay(recording)` if there is one, and `work(recording to fill, or null)` unless that succeeds.
  template <typename Replay, typename Work>
  void run(const CallKey& key, const Replay& replay, const Work& work) {
    Slot& slot = slots_[key.hash() >> (64 - kSlotBits)];
    // Recording takes time too, which a call that comes only once should not pay.
    const bool has_recurred = std::exchange(slot.latest_hash, key.hash()) == key.hash();
    const Recording* known = slot.recording != nullptr && slot.recording->key() == key ? slot.recording.get() : nullptr;
    if (known != nullptr && known->is_whole() && replay(*known)) return;
    const bool may_pay = has_recurred && (known == nullptr || known->is_whole());
    auto recording = may_pay ? std::make_unique<Recording>(key) : nullptr;
    work(recording.get());
    if (recording != nullptr) slot.recording = std::move(recording);
  }

 private:
  static constexpr int kSlotBits = 10;

  struct Slot {
    uint64_t latest_hash = 0;
    std::unique_ptr<Recording> recording;
  };

  std::vector<Slot> slots_ = std::vector<Slot>(1 << kSlotBits);
};

}  // namespace opforge
