// What the kernels take that copy an operand, or otherwise prepare for a main kernel.
#pragma once

#include "../core/group_schedule.h"
#include "../core/panels.h"
#include "bounds.h"

namespace opforge OPFORGE_HIDDEN {

// Each thread copies a chunk of 16 bytes from one row, or from several of a large and dense matrix.
constexpr int kRepackThreads = kPanelLines * kLineChunks;
constexpr int kDenseRows = 2;  // where it is dense along K
constexpr int kQuadRows = 4;   // where it is dense down the rows: one load brings an element of each

struct RepackJob {
  Matrix source;
  Matrix destination;  // its rows are padded to 16 bytes, and nothing reads the padding
  int rows;
  bool along_k;     // threads and blocks follow the source's denser axis
  int width_shift;  // a block has 2 ** width_shift chunks of each of its rows
  int thread_rows;
  Divisor fast_tiles;  // along the denser axis
  Divisor slow_tiles;
  Divisor inner_batches;
  int blocks;
};

template <typename Bits>
struct Repack {
  using Bounds = BlockBounds<kRepackThreads, 4>;  // fewer leave memory idle
  RepackJob jobs[3];
  int k;
};

constexpr int kSpanThreads = 256;
constexpr int kSpanWarps = kSpanThreads / kWarpSize;

struct SpanArguments {
  GroupOffsets offsets;
  int groups;
  int length;  // of the ragged axis
  GroupSpan* spans;
  int span_count;
  TileHeights heights;
  int moved_spans;  // this many of the shortest go last, with the rest of their groups
  int* claims;      // set to 0, if there is one

  // Their rows past the last offset are cleared.
  Matrix results[kMaxResults];
  int result_bytes[kMaxResults];
  int result_count;
  int columns;
};

template <bool kRaggedRows>
struct FindSpans : SpanArguments {
  using Bounds = BlockBounds<kSpanThreads>;
};

constexpr int kPackThreads = 256;
constexpr int kPackSlabs = 4;  // a thread works out its place once for this many

struct PackArguments {
  const void* source;
  void* destination;
  int64_t slabs;       // along axis 0
  int slab_runs;       // a thread writes one run of neighbouring elements
  Divisor extents[4];  // of axes 2 to 5, the last in runs
  int sizes[5];        // of axes 1 to 5
  int leads[5];
  int steps[5];
  bool pairs_rows;
  int64_t strides[6];
};

template <typename Bits, int kRun>
struct Pack : PackArguments {
  using Bounds = BlockBounds<kPackThreads>;
};

template <typename Bits>
struct WriteFill {
  using Bounds = BlockBounds<16 / sizeof(Bits)>;
  Bits* destination;
  Bits value;
};

struct ClaimArguments {
  RowIndex scatter;
  Odometer positions;
  int64_t strides[4];
  int* last_writers;
};

template <bool kClears>
struct ClaimRows : ClaimArguments {
  using Bounds = BlockBounds<kPackThreads>;
};

}  // namespace opforge
