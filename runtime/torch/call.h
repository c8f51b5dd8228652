// One call of an op, from PyTorch's arguments to the kernels. Include an adapter first: libtorch.h or stable.h.
#pragma once

#include "../core/call_list.h"
#include "../core/replay.h"
#include "../cpu/convolution.h"
#include "../cpu/elementwise.h"
#include "../cpu/product.h"
#include "../cpu/rows.h"

#include <cstdlib>
#include <memory>
#include <optional>

namespace opforge OPFORGE_HIDDEN {

inline Argument to_argument(const std::optional<Tensor>& tensor) {
  return tensor && tensor->defined() ? to_argument(*tensor) : absent_argument();
}

// PyTorch lets None through for a required tensor, as an undefined one.
inline void check_given(const char* name, const Tensor& tensor) {
  if (!tensor.defined()) fail({name, " must be a tensor, got None"});
}

#ifndef OPFORGE_CPU_ONLY
// Workspace comes from PyTorch's allocator for each call, so streams and CUDA graphs never share any.
class TorchGpuContext final : public GpuContext {
 public:
  TorchGpuContext(int device, const Tuning& tuning, Recording* recording = nullptr)
      : GpuContext(device, current_stream(device), tuning, recording), guard_(device) {}

  void* workspace(size_t bytes) override {
    if (recording() != nullptr && recording()->is_rehearsing()) return recording()->disguised_workspace();
    workspace_ = allocate({static_cast<int64_t>(bytes)}, {1}, ScalarType::Byte, device());
    void* address = workspace_->mutable_data_ptr();
    if (recording() != nullptr) recording()->note_workspace(bytes, address);
    return address;
  }

  void warn(const char* message) override { warn_user(message); }

 private:
  DeviceGuard guard_;
  std::optional<Tensor> workspace_;
};

inline ReplayMemory& replays_of_thread() {
  static thread_local ReplayMemory memory;
  return memory;
}
#endif

class TorchBackend {
 public:
  using Tensor = opforge::Tensor;

  TorchBackend(int device, const Tuning& tuning, Recording* recording = nullptr)
      : device_(device), tuning_(tuning), recording_(recording) {}

  static Argument describe(const Tensor& tensor) { return to_argument(tensor); }

  Tensor allocate(const Extents& sizes, const Extents& strides, DType dtype) const {
    return opforge::allocate(sizes, strides, dtype, device_);
  }

  static void* address_of(const Tensor& out) { return out.mutable_data_ptr(); }

  static void* claim(std::string_view name, const Tensor& out) {
    record_write(name, out);
    return address_of(out);  // a copy-on-write tensor moves here
  }

  template <typename Epilogue, typename Problem>
  void solve(const Epilogue& epilogue, const Problem& problem) const {
    if (device_ == kCpuDevice) return run_on_cpu(epilogue, problem, cpu_threads());
#ifdef OPFORGE_CPU_ONLY
    fail({"this build has CPU kernels only; build again with nvcc at hand, and a GPU or TORCH_CUDA_ARCH_LIST"});
#else
    TorchGpuContext context(device_, tuning_, recording_);
    run_on_gpu(epilogue, problem, context);
#endif
  }

  template <typename MakeKey, typename Work>
  void replay_or(const CallValues& values, [[maybe_unused]] const MakeKey& make_key, const Work& work) const {
#ifndef OPFORGE_CPU_ONLY
    if (device_ != kCpuDevice && referee == nullptr) {
      CallKey key = make_key();
      if (const char* family = std::getenv(kFamilyVariable)) key.add_bytes(family, std::strlen(family));
      const auto replay = [&](Recording& recording) {
        TorchGpuContext context(device_, tuning_);
        recording.replay(key.addresses(), context);
      };
      const auto plan = [&](const CallValues& planned, Recording* recording) {
        work(TorchBackend(device_, tuning_, recording), planned);
      };
      return replays_of_thread().run(key, values, replay, plan);
    }
#endif
    work(*this, values);
  }

 private:
  int device_;
  const Tuning& tuning_;
  [[maybe_unused]] Recording* recording_;
};

using Call = CallOn<TorchBackend>;
using CallList = CallListOn<TorchBackend>;

}  // namespace opforge
