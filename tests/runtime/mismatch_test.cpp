#include "core/mismatch.h"

#include "catch.h"

namespace opforge {
namespace {

TEST_CASE("a mismatch names both sides and the remedy", "[runtime]") {
  CHECK(explain_missing_code(120, {80, 90}) ==
        "this build has no code for a GPU of compute capability 12.0, only for 8.0, 9.0; "
        "build again with 12.0 in TORCH_CUDA_ARCH_LIST or --arch");
  CHECK(explain_new_ptx(90, 13020, 13000) ==
        "for this GPU the build has only PTX from CUDA 13.2, but the driver supports CUDA 13.0; "
        "update the driver, or build again with 9.0 in TORCH_CUDA_ARCH_LIST or --arch");
  CHECK(explain_old_driver(13000, 12040) ==
        "this build is from CUDA 13.0, but the driver supports CUDA 12.4; "
        "update the driver, or build again with CUDA 12");
}

}  // namespace
}  // namespace opforge
