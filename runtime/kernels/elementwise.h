// What the elementwise kernel takes.
#pragma once

#include "../core/problem.h"
#include "bounds.h"

namespace opforge OPFORGE_HIDDEN {
namespace elementwise {

constexpr int kThreads = 256;
constexpr int kRunsPerThread = 2;

// 16 bytes of the narrowest tensor, unless that is over 32 of the widest.
template <typename Result, typename... In>
OPFORGE_HOST_DEVICE constexpr int run_length(InputList<In...>) {
  int length = 16 / sizeof(Result);
  ((length = larger<int>(length, 16 / sizeof(typename In::Element))), ...);
  ((length = smaller<int>(length, 32 / sizeof(typename In::Element))), ...);
  return smaller<int>(length, 32 / sizeof(Result));
}

template <typename Epilogue>
constexpr int kRunLength = run_length<typename Epilogue::Result>(typename Epilogue::Inputs{});

struct Operand {
  Strided tensor;
  bool by_vector;  // every run is dense and aligned
};

template <typename Epilogue>
struct Arguments {
  Epilogue epilogue;
  int row_length;
  int runs;
  Divisor extents[kMaxElementwiseRank];  // of axis 0 in runs
  Operand out;
  Operand inputs[Epilogue::Inputs::kSlots];
};

// Axes past the problem's rank have extent 1.
template <typename Epilogue, typename Inputs, int kRank>
struct Map : Arguments<Epilogue> {
  using Bounds = BlockBounds<kThreads>;
};

}  // namespace elementwise
}  // namespace opforge
