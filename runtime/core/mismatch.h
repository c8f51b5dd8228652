// What is said when a build and a machine do not fit. Each sentence names both sides, and the remedy.
// A compute capability is 90 for 9.0, and a CUDA version 12040 for 12.4.
#pragma once

#include "base.h"

#include <string>
#include <vector>

namespace opforge OPFORGE_HIDDEN {

[[gnu::cold]] inline std::string spell_capability(int capability) {
  return std::to_string(capability / 10) + "." + std::to_string(capability % 10);
}

[[gnu::cold]] inline std::string spell_cuda_version(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

[[gnu::cold]] inline std::string build_again_for(int capability) {
  return "build again with " + spell_capability(capability) + " in TORCH_CUDA_ARCH_LIST or --arch";
}

[[gnu::cold]] inline std::string explain_missing_code(int capability, const std::vector<int>& built) {
  std::string text = "this build has no code for a GPU of compute capability " + spell_capability(capability);
  for (size_t i = 0; i < built.size(); ++i) text += (i == 0 ? ", only for " : ", ") + spell_capability(built[i]);
  return text + "; " + build_again_for(capability);
}

[[gnu::cold]] inline std::string explain_new_ptx(int capability, int toolkit, int driver) {
  return "for this GPU the build has only PTX from CUDA " + spell_cuda_version(toolkit) +
         ", but the driver supports CUDA " + spell_cuda_version(driver) + "; update the driver, or " +
         build_again_for(capability);
}

[[gnu::cold]] inline std::string explain_old_driver(int toolkit, int driver) {
  return "this build is from CUDA " + spell_cuda_version(toolkit) + ", but the driver supports CUDA " +
         spell_cuda_version(driver) + "; update the driver, or build again with CUDA " + std::to_string(driver / 1000);
}

}  // namespace opforge
