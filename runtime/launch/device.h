// The host's view of a GPU and of a launch. The code in this folder turns a plan into launches, for any Launcher:
//   device(), context()     what it runs on
//   launch(grid, kernel)    starts the kernel that takes this struct of kernels/
#pragma once

#include "../core/gemm_plan.h"
#include "../kernels/bounds.h"

#include <cuda.h>

namespace opforge OPFORGE_HIDDEN {

struct Grid {
  int blocks;
  int rows = 1;
  int cluster = 1;
  std::optional<int> shared_bytes = {};  // these two, if less than the kernel's most
  std::optional<int> threads = {};
  bool starts_early = true;  // while the kernel before drains
};

// What the probe kernel's attributes tell of the code that was loaded for a GPU.
struct Probe {
  int most_threads;
  int ptx_version;
};

struct Device {
  Gpu gpu;
  bool overlaps_launches;  // its kernels call await_previous_kernel
  bool lacks_sm90a_build;
  decltype(&cuTensorMapEncodeTiled) encode_tiled = nullptr;
  decltype(&cuTensorMapEncodeIm2col) encode_im2col = nullptr;
  decltype(&cuTensorMapReplaceAddress) move_map = nullptr;

  Device(int capability, int multiprocessors, const Probe& probe)
      : gpu{multiprocessors,
            probe.most_threads == kThreadsOfSm90aProbe ? Family::kSm90
            : probe.ptx_version >= 80                  ? Family::kSm80
                                                       : Family::kSimt,
            {}},
        overlaps_launches(probe.ptx_version >= 90),
        lacks_sm90a_build(capability == 90 && gpu.best_family != Family::kSm90) {}
};

inline void check_map(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  fail({"internal error: the driver refused a tensor map (CUresult ", std::to_string(status), ")"});
}

}  // namespace opforge
