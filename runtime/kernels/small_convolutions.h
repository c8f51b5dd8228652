// What the kernels take that serve convolutions with too few channels for a tile.
#pragma once

#include "../core/depthwise_layout.h"
#include "../core/narrow_layout.h"
#include "../core/window_layout.h"
#include "task.h"

namespace opforge OPFORGE_HIDDEN {
namespace window {

template <typename Epilogue>
struct Convolve {
  using Bounds = BlockBounds<kThreads, Epilogue::Product::kPromotes ? 2 : kBlocksPerMultiprocessor, kPlainSharedBytes>;
  PatchMatrix<typename Epilogue::Product> a;
  Laid b;
  GemmOutput<Epilogue> output;
  Layout layout;
  int columns;
  bool by_vector;
};

}  // namespace window

namespace narrow {

template <typename Epilogue>
struct Convolve {
  using Bounds = BlockBounds<kThreads, kMostResidentBlocks, kPortableSharedBytes>;
  Patches patches;
  Laid b;
  GemmOutput<Epilogue> output;
  Layout layout;
  bool by_vector;
};

}  // namespace narrow

namespace depthwise {

template <typename Epilogue>
struct Arguments {
  using Bounds = BlockBounds<kThreads, resident_blocks(sizeof(typename Epilogue::Product::A))>;
  PatchMatrix<typename Epilogue::Product> a;
  Laid b;
  GemmTask<Epilogue> task;
  Layout layout;
};

template <typename Epilogue, int kTaps>
struct Convolve : Arguments<Epilogue> {
  bool by_vector;
};

template <typename Epilogue, int kTaps>
struct SumPositions : Arguments<Epilogue> {};

}  // namespace depthwise

namespace direct {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRows = 4;  // they share the loads of B
constexpr int kColumns = 4;

// For a filter's gradient the warps of a block share its results, and each takes a part of the long sum.
template <typename Product>
constexpr int kBlockItems = Product::kSumsPositions ? kWarpSize : kThreads;

template <typename Epilogue>
struct Convolve {
  using Bounds = BlockBounds<kThreads>;
  PatchMatrix<typename Epilogue::Product> a;
  Matrix b;
  GemmTask<Epilogue> task;
  Divisor chunks;  // of a row
  Divisor group_columns;
};

}  // namespace direct
}  // namespace opforge
