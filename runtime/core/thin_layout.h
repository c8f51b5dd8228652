// How the thin kernel's warps share K. Each takes a few lines of its tile's rows in a turn.
#pragma once

#include "tiles.h"

namespace opforge OPFORGE_HIDDEN {
namespace thin {

constexpr int kMostWarps = 16;
constexpr int kLinesInFlight = 2;  // of each row, for each warp

// Few blocks need many warps to keep memory busy. Among many, a warp needs several turns to earn back its start.
OPFORGE_HOST_DEVICE constexpr int count_warps(int lines, int blocks_each) {
  constexpr int kTurnsEach = 5;
  const int turns = ceil_div(lines, kLinesInFlight);
  return smaller(turns, blocks_each == 1 ? kMostWarps : blocks_each <= 4 || turns >= 8 * kTurnsEach ? 8 : 4);
}

}  // namespace thin
}  // namespace opforge
