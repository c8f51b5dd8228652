// What the kernel takes that runs an op by rows.
#pragma once

#include "../core/problem.h"
#include "bounds.h"

namespace opforge OPFORGE_HIDDEN {
namespace rows {

constexpr int kRunLength = 8;
constexpr int kMostThreads = 512;

// Of one element of each input that differs from row to row.
template <typename... In>
OPFORGE_HOST_DEVICE constexpr int count_held_bytes(InputList<In...> /*inputs*/) {
  return (0 + ... + (kIsPerElement<In> ? sizeof(typename In::Element) : 0));
}

template <typename Epilogue>
constexpr int kHeldBytes = count_held_bytes(typename Epilogue::Inputs{});

// A thread holds as many runs as fit in about 128 bytes, and at least one.
template <typename Epilogue>
constexpr int kRuns = kHeldBytes<Epilogue> <= 4   ? 4
                      : kHeldBytes<Epilogue> <= 8 ? 2
                                                  : 1;

struct Operand {
  Laid tensor;
  bool by_vector;  // every whole run is dense and aligned
};

template <typename Epilogue>
struct Arguments {
  Epilogue epilogue;
  int64_t length;
  Odometer rows;
  Divisor row_threads;  // a power of two up to a warp, or whole warps
  int block_rows;
  int rows_ahead;  // a plain call brings that later row to L2, unless this is 0
  Operand results[Epilogue::Results::kCount];
  Operand inputs[Epilogue::Inputs::kSlots];
};

// Nearly every call is plain, which is spared most index arithmetic: its rows fit in their threads' registers, lie one
// stride apart, and consist of whole runs that are dense and aligned in every tensor.
template <typename Epilogue, bool kIsPlain>
struct Passes : Arguments<Epilogue> {
  // Left to itself the compiler may aim at two blocks, for which the general kernel would spill wider rows.
  using Bounds = BlockBounds<kMostThreads, kIsPlain || kHeldBytes<Epilogue> <= 2 ? 0 : 1>;
};

}  // namespace rows
}  // namespace opforge
