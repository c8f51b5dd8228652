// What a warp of the window kernel or of the narrow kernel multiplies at a time, and a lane's share of it.
#pragma once

#include "base.h"

namespace opforge OPFORGE_HIDDEN {

constexpr int kStripPositions = 64;
constexpr int kStripColumns = 32;
constexpr int kStripLaneRows = kStripPositions / 8;
constexpr int kStripLaneColumns = kStripColumns / 4;

}  // namespace opforge
