// One launch, as CUDA's driver takes it.
#pragma once

#include "device.h"

namespace opforge OPFORGE_HIDDEN {

class KernelStart {
 public:
  template <typename Kernel>
  KernelStart(const Grid& grid, const Kernel& arguments)
      : grid_(grid),
        threads_(grid.threads.value_or(Kernel::Bounds::kThreads)),
        shared_bytes_(grid.shared_bytes.value_or(Kernel::Bounds::kSharedBytes)),
        arguments_(&arguments) {}

  CUresult run(decltype(&cuLaunchKernelEx) launch, CUfunction function, const Device& device, void* stream) const {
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
    void* parameters[] = {const_cast<void*>(arguments_)};
    return launch(&config, function, parameters, nullptr);
  }

 private:
  const Grid& grid_;
  unsigned threads_;
  unsigned shared_bytes_;
  const void* arguments_;
};

}  // namespace opforge
