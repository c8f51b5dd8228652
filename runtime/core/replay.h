// A model's calls come again with the same layouts. Their launches are kept and given each call's addresses, which
// spares the host their layout, their plan and their tensor maps.
#pragma once

#include "call_key.h"
#include "context.h"

#include <memory>
#include <utility>

namespace opforge OPFORGE_HIDDEN {

class RecordedLaunch {
 public:
  RecordedLaunch(const void* kernel, std::string_view bytes) : kernel_(kernel), arguments_(bytes) {}
  virtual ~RecordedLaunch() = default;

  bool is_of(const void* kernel) const { return kernel == kernel_; }
  RelocatableArguments& arguments() { return arguments_; }
  virtual void repeat(const Addresses& addresses, GpuContext& context) = 0;  // on that context's stream

 private:
  const void* kernel_;
  RelocatableArguments arguments_;
};

// What one call asked of its context. The call is then rehearsed: it is planned with its addresses disguised, and
// nothing is allocated or launched.
class Recording {
 public:
  explicit Recording(const CallKey& key) : key_(key) {}

  const CallKey& key() const { return key_; }
  bool is_whole() const { return is_whole_; }
  bool is_rehearsing() const { return is_rehearsing_; }

  void note_workspace(size_t bytes, void* address) {
    is_whole_ = is_whole_ && workspace_bytes_ == 0;
    workspace_bytes_ = bytes;
    workspace_ = address;
  }

  void note_launch(std::unique_ptr<RecordedLaunch> launch) {
    is_whole_ = is_whole_ && launches_.size() < kMostLaunches;
    if (is_whole_) launches_.push_back(std::move(launch));
  }

  void start_rehearsal() { is_rehearsing_ = true; }
  void* disguised_workspace() const {
    return bit_cast<void*>(disguise(bit_cast<uint64_t>(workspace_), key_.addresses().size()));
  }

  // A plan that comes out otherwise has depended on an address, and is never replayed.
  void note_rehearsed_launch(const void* kernel, std::string_view arguments) {
    is_whole_ = is_whole_ && rehearsed_launches_ < launches_.size() && launches_[rehearsed_launches_]->is_of(kernel);
    if (!is_whole_) return;
    Addresses addresses = key_.addresses();
    if (workspace_bytes_ > 0) addresses.push_back(bit_cast<uint64_t>(workspace_));
    launches_[rehearsed_launches_++]->arguments().find_addresses(arguments, addresses);
  }

  void end_rehearsal() { is_whole_ = is_whole_ && rehearsed_launches_ == launches_.size(); }

  void replay(Addresses addresses, GpuContext& context) {
    if (workspace_bytes_ > 0) addresses.push_back(bit_cast<uint64_t>(context.workspace(workspace_bytes_)));
    for (const auto& launch : launches_) launch->repeat(addresses, context);
  }

 private:
  static constexpr size_t kMostLaunches = 8;

  CallKey key_;
  void* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;
  std::vector<std::unique_ptr<RecordedLaunch>> launches_;
  size_t rehearsed_launches_ = 0;
  bool is_whole_ = true;  // one workspace at most, and few launches, all rehearsed
  bool is_rehearsing_ = false;
};

class ReplayMemory {
 public:
  int64_t replays() const { return replays_; }

  // Calls `replay(recording)` if there is one, and else `work(values, recording to fill, or null)`.
  template <typename Replay, typename Work>
  void run(const CallKey& key, const CallValues& values, const Replay& replay, const Work& work) {
    Slot& slot = slots_[key.hash() >> (64 - kSlotBits)];
    // Recording takes time too, which a call that comes only once should not pay.
    const bool has_recurred = std::exchange(slot.latest_hash, key.hash()) == key.hash();
    const bool is_known = slot.recording != nullptr && slot.recording->key() == key;
    if (is_known && slot.recording->is_whole()) {
      ++replays_;
      return replay(*slot.recording);
    }
    if (is_known || !has_recurred) return work(values, nullptr);

    auto recording = std::make_unique<Recording>(key);
    work(values, recording.get());
    if (recording->is_whole()) {
      recording->start_rehearsal();
      work(DisguisedValues(values).get(), recording.get());
      recording->end_rehearsal();
    }
    slot.recording = std::move(recording);
  }

 private:
  static constexpr int kSlotBits = 10;

  struct Slot {
    uint64_t latest_hash = 0;
    std::unique_ptr<Recording> recording;
  };

  std::vector<Slot> slots_ = std::vector<Slot>(1 << kSlotBits);
  int64_t replays_ = 0;
};

}  // namespace opforge
