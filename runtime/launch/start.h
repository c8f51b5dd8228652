// One launch, as CUDA's driver takes it.
#pragma once

#include "device.h"

namespace opforge OPFORGE_HIDDEN {

class KernelStart {
 public:
  template <typename Kernel>
  static KernelStart of(const Grid& grid) {
    return {grid, grid.threads.value_or(Kernel::Bounds::kThreads),
            grid.shared_bytes.value_or(Kernel::Bounds::kSharedBytes)};
  }

  CUresult run(decltype(&cuLaunchKernelEx) launch, CUfunction function, const void* arguments, const Device& device,
               void* stream) const {
    CUlaunchAttribute attributes[2] = {};
    CUlaunchConfig config = {static_cast<unsigned>(grid_.blocks),
                             static_cast<unsigned>(grid_.rows),
                             1,
                             threads_,
                             1,
                             1,
                             shared_bytes_,
                             static_cast<CUstream>(stream),
                             attributes,
                             0};
    if (device.overlaps_launches && grid_.starts_early) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (grid_.cluster > 1) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[config.numAttrs++].value.clusterDim = {static_cast<unsigned>(grid_.cluster), 1, 1};
    }
    void* parameters[] = {const_cast<void*>(arguments)};
    return launch(&config, function, parameters, nullptr);
  }

 private:
  KernelStart(const Grid& grid, int threads, int shared_bytes)
      : grid_(grid), threads_(threads), shared_bytes_(shared_bytes) {}

  Grid grid_;
  unsigned threads_;
  unsigned shared_bytes_;
};

}  // namespace opforge
