// Holds a pinned tile, cluster and split against the kernels that the fused op is built with.
#pragma once

#include "plan/fusion.h"

namespace opforge::gen {

// Refuses a pin that no GPU could meet for any of the variants.
void check_pin(const Definition& definition, const Fusion& fusion);

}  // namespace opforge::gen
