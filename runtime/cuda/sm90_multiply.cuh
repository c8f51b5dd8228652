// The loops in which a consumer of the Hopper kernel multiplies what arrives in the ring.
#pragma once

#include "sm90_ring.cuh"
#include "sm90_transpose.cuh"
#include "sm90_wgmma.cuh"
#include "trim.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// One warp's view of one tile's steps.
template <typename Epilogue, typename Tile>
struct Consumer {
  using Product = typename Epilogue::Product;
  const Arguments<Epilogue>& arguments;
  const Work& work;
  Ring& ring;
  int warp;
  int group = warp / 4;

  // Two warp groups share a tile, or have one each in turn: then one's epilogue runs beside the other's steps.
  bool takes_turns = Tile::kGroups == 2 && arguments.tile.rows == kGroupRows;
  int first_row = takes_turns ? 0 : group * kGroupRows;
  uint32_t first_a = place_of(ring.first_stage + (lines_before_a() + first_row) * kLineBytes);
  uint32_t first_b =
      place_of(ring.first_stage + (arguments.tile.rows + arguments.b_for(work).lines_before(work.column)) * kLineBytes);

  // A stage is refilled by every block of the cluster, so a lane for each tells it that this warp has read it.
  bool releases = lane_index() < arguments.cluster.area();
  uint32_t first_empty = address_in_block(ring.barriers + kToEmptyBarriers, releases ? lane_index() : 0);

  OPFORGE_DEVICE int lines_before_a() const {
    if constexpr (Product::kReadsPatches || Product::kGathers) {
      return 0;
    } else {
      return arguments.a.lines_before(work.row);
    }
  }

  // A last tile takes a narrower instruction. That would cut off a second product, and a transposed A has fewer widths.
  OPFORGE_DEVICE int multiplied_columns() const {
    if (Product::kCount == 2) return arguments.tile.columns;
    const int left = arguments.end_column(work) - work.column;
    const bool has_fewer = kMayTransposeA<Product> && arguments.a.transposed;
    return smaller(arguments.tile.columns, has_fewer ? round_up(left, kTransposedWidthStep) : left);
  }

  // Every warp group helps to trim a ragged sum.
  OPFORGE_DEVICE bool is_needed() const {
    return work.column < arguments.end_column(work) &&
           (Product::kRagged == Ragged::kSum || work.row + first_row < arguments.end_row(work));
  }

  OPFORGE_DEVICE bool has_steps() const {
    return (Product::kRagged != Ragged::kSum && !Product::kReadsPatches) || work.steps > 0;
  }

  OPFORGE_DEVICE void release(int stage) const { arrive_in_cluster(first_empty + stage * kBarrierBytes, releases); }

  template <int kColumns, bool kTransposeA, bool kTransposeB, typename Accumulator>
  OPFORGE_DEVICE void start_step(Accumulator* sums, int first_column = 0, bool accumulates = true) const {
    const uint32_t to_stage = ring.stage * (ring.stage_bytes / uint32_t{kDescriptorUnit});
    Wgmma<typename Product::A, typename Product::B>::template start_step<kColumns, kTransposeA, kTransposeB>(
        sums, first_a + to_stage, first_b + to_stage + first_column * kLineBytes / kDescriptorUnit, accumulates);
  }

  OPFORGE_DEVICE void await_step(int step) const {
    wait_for_phase(ring.full(), ring.lap);
    if constexpr (Product::kGathers) show_writes_to_copy_engine();  // wgmma reads as that engine does
    if constexpr (Product::kRagged == Ragged::kSum) trim_step(step);
  }

  OPFORGE_DEVICE bool has_transposed_operand() const { return arguments.a.transposed || arguments.b[0].transposed; }

  // Every warp group that shares the tile helps, while the step before is multiplied.
  OPFORGE_DEVICE void transpose_step() const {
    const int rows = arguments.tile.rows;
    const int first_line = arguments.a.transposed ? 0 : rows;
    const int end_line = arguments.b[0].transposed ? ring.stage_bytes / kLineBytes : rows;
    transpose_squares(ring.line(0), first_line, end_line, takes_turns ? warp % 4 : warp, rows / kPatchRows);
    show_writes_to_copy_engine();
    takes_turns ? sync_group() : sync_consumers<Tile::kConsumerThreads>();
  }

  OPFORGE_DEVICE void trim_step(int step) const {
    using T = typename Product::A;
    constexpr int kStepElements = kInLine<T>;
    constexpr int kThreads = Tile::kConsumerThreads;
    const int k = work.k_origin + step * kStepElements;
    if (k >= work.group_first && k + kStepElements <= work.group_end) return;
    const int first = larger(work.group_first - k, 0);
    const int end = smaller(work.group_end - k, kStepElements);
    const int thread = threadIdx.x - Tile::kProducerThreads;
    const int b_lines = ring.stage_bytes / kLineBytes - Tile::kRows;
    trim_panels<T, kThreads>(ring.line(0), Tile::kRows, arguments.a.transposed, first, end, thread);
    trim_panels<T, kThreads>(ring.line(Tile::kRows), b_lines, arguments.b[0].transposed, first, end, thread);
    show_writes_to_copy_engine();
    sync_consumers<kThreads>();
  }

  // Two groups that share a tile may take its last steps one after the other. Each one's epilogue then runs beside the
  // other's steps, of this tile or of the next.
  OPFORGE_DEVICE int lone_steps() const { return kTakesLoneSteps<Product, Tile> ? arguments.lone_steps : 0; }

  // Those after which the second group waits for the first, unless they are all.
  OPFORGE_DEVICE int steps_before_pause() const { return work.steps - (group > 0 ? lone_steps() : 0); }

  // Once the last step has arrived. A barrier's parity would mislead a group that waited a whole lap ahead.
  OPFORGE_DEVICE void end_turn() const {
    if (takes_turns || (lone_steps() > 0 && group < Tile::kGroups - 1)) signal_as_group(group);
  }
};

// Some of a tile's steps, and the stage of the last that was started.
struct StepRange {
  int first;
  int end;
  int last_stage = 0;
};

// Keeps one step in flight behind the one being issued, so the tensor cores never drain.
template <int kColumns, bool kTransposeA, bool kTransposeB, bool kInStage = false, typename Epilogue, typename Tile,
          typename Accumulator>
OPFORGE_DEVICE void multiply_as(Accumulator* sums, const Consumer<Epilogue, Tile>& consumer, StepRange& range) {
  Ring& ring = consumer.ring;
  int step = range.first;
#pragma unroll 1
  do {
    consumer.await_step(step);
    if constexpr (kInStage) consumer.transpose_step();
    consumer.template start_step<kColumns, kTransposeA, kTransposeB>(sums, 0, step > 0);
    wait_for_wgmmas<1>();
    if (step > range.first) consumer.release(range.last_stage);
    range.last_stage = ring.stage;
    ring.advance();
  } while (++step < range.end);
}

template <int kFirst, int kColumns, typename Epilogue, typename Tile>
OPFORGE_DEVICE void promote_columns(float* sums, float* partial, const Consumer<Epilogue, Tile>& consumer,
                                    bool ends_step) {
  // Were this known to be false, the compiler would give each part registers of its own, and run out.
  const bool accumulates = consumer.ring.length == 0;
  consumer.template start_step<kColumns, false, false>(partial, kFirst, accumulates);
  wait_for_wgmmas<0>();
  pin<kColumns / 2>(partial);
  if (ends_step) consumer.release(consumer.ring.stage);
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) sums[kFirst / 2 + i] += partial[i];
}

// Each step's sum starts from zero and is added in float32, in two parts where the registers would not hold it.
// While one warp group adds, the other has the tensor cores.
template <int kColumns, typename Epilogue, typename Tile>
OPFORGE_DEVICE void multiply_promoting(float* sums, const Consumer<Epilogue, Tile>& consumer) {
  constexpr int kPart = kColumns > kMostPromotedColumns ? round_up(kColumns / 2, kTileWidthStep) : kColumns;
  float partial[kPart / 2] = {};
#pragma unroll 1
  for (int step = 0; step < consumer.work.steps; ++step, consumer.ring.advance()) {
    consumer.await_step(step);
    promote_columns<0, kPart>(sums, partial, consumer, kPart == kColumns);
    if constexpr (kPart < kColumns) promote_columns<kPart, kColumns - kPart>(sums, partial, consumer, true);
  }
}

template <int kColumns, typename Epilogue, typename Tile, typename Accumulator>
OPFORGE_DEVICE void multiply_untransposed(Accumulator* sums, const Consumer<Epilogue, Tile>& consumer,
                                          StepRange& range) {
  using Product = typename Epilogue::Product;
  constexpr int kNarrower = kColumns - kFineWidthStep;
  if constexpr (is_fine_width(kNarrower) && (kHasFineWidths<Product> || kFlips<Epilogue, Tile>)) {
    if (consumer.multiplied_columns() <= kNarrower) return multiply_untransposed<kNarrower>(sums, consumer, range);
  }

  if constexpr (Product::kPromotes) {
    multiply_promoting<kColumns>(sums, consumer);
  } else {
    multiply_as<kColumns, false, false>(sums, consumer, range);
  }
}

template <int kColumns, bool kTransposeA, typename Epilogue, typename Tile>
OPFORGE_DEVICE void multiply_16_bit(float* sums, const Consumer<Epilogue, Tile>& consumer, StepRange& range) {
  if constexpr (takes_transposed_b(Epilogue::Product::kCount, kColumns)) {
    if (consumer.arguments.b[0].transposed) return multiply_as<kColumns, kTransposeA, true>(sums, consumer, range);
  }
  if constexpr (kTransposeA) {
    multiply_as<kColumns, true, false>(sums, consumer, range);
  } else {
    multiply_untransposed<kColumns>(sums, consumer, range);
  }
}

// The width and the transposition are part of the instruction, so each has its own loop; they share the epilogue.
template <int kColumns, typename Epilogue, typename Tile, typename Accumulator>
OPFORGE_DEVICE void multiply_at_width(Accumulator* sums, const Consumer<Epilogue, Tile>& consumer, StepRange& range) {
  using Product = typename Epilogue::Product;
  constexpr int kNarrower = kColumns - width_step(Product::kIsListed, Product::kCount);
  if constexpr (kNarrower > 0) {
    if (consumer.multiplied_columns() <= kNarrower) return multiply_at_width<kNarrower>(sums, consumer, range);
  }

  if constexpr (kTransposesInStage<Product>) {
    if (consumer.has_transposed_operand())
      return multiply_as<kColumns, false, false, /*kInStage=*/true>(sums, consumer, range);
  }
  if constexpr (sizeof(typename Product::A) != 2) {
    multiply_untransposed<kColumns>(sums, consumer, range);
  } else if constexpr (Product::kSumsPositions) {
    multiply_16_bit<kColumns, true>(sums, consumer, range);
  } else if constexpr (!kMayTransposeA<Product> || !takes_transposed_a(Tile::kRows, kColumns)) {
    multiply_16_bit<kColumns, false>(sums, consumer, range);
  } else if (consumer.arguments.a.transposed) {
    multiply_16_bit<kColumns, true>(sums, consumer, range);
  } else {
    multiply_16_bit<kColumns, false>(sums, consumer, range);
  }
}

// The epilogue finds a second product's sums in the upper half.
template <int kColumns, typename Accumulator, int kSums>
OPFORGE_DEVICE void part_products(Accumulator (&sums)[kSums], int columns) {
  if (columns == kColumns) {
#pragma unroll
    for (int i = kColumns / 4 - 1; i >= 0; --i) sums[kSums / 2 + i] = sums[kColumns / 4 + i];
  } else if constexpr (kColumns > 2 * kTileWidthStep) {
    part_products<kColumns - 2 * kTileWidthStep>(sums, columns);
  }
}

// Leaves the last step in flight, and returns its stage.
template <typename Epilogue, typename Tile, typename Accumulator, int kSums>
OPFORGE_DEVICE int start_multiplying(Accumulator (&sums)[kSums], const Consumer<Epilogue, Tile>& consumer) {
  StepRange range = {0, consumer.steps_before_pause()};
  if (Epilogue::Product::kPromotes || !consumer.has_steps()) {
#pragma unroll
    for (Accumulator& sum : sums) sum = 0;
  } else {
    leave_undefined<kSums>(sums);
  }
#pragma unroll 1
  while (consumer.has_steps()) {
    multiply_at_width<Tile::kColumns>(sums, consumer, range);
    if (range.end == consumer.work.steps) break;
    wait_for_wgmmas<0>();
    consumer.release(range.last_stage);
    await_group(consumer.group - 1);
    range = {range.end, consumer.work.steps};
  }
  consumer.end_turn();
  return range.last_stage;
}

template <typename Epilogue, typename Tile, typename Accumulator, int kSums>
OPFORGE_DEVICE void end_multiplying(Accumulator (&sums)[kSums], const Consumer<Epilogue, Tile>& consumer, int last) {
  using Product = typename Epilogue::Product;
  if constexpr (!Product::kPromotes) {
    wait_for_wgmmas<0>();
    pin<kSums>(sums);
    if (consumer.has_steps()) consumer.release(last);
  }
  if constexpr (Product::kCount == 2) part_products<Tile::kColumns>(sums, consumer.arguments.tile.columns);
}

// For a warp group that lies past the result's end, or its group's. The others then have the tensor cores to
// themselves.
template <typename Epilogue, typename Tile>
OPFORGE_DEVICE void pass_over_steps(const Consumer<Epilogue, Tile>& consumer) {
  Ring& ring = consumer.ring;
#pragma unroll 1
  for (int step = 0; step < consumer.work.steps; ++step, ring.advance()) {
    if (step == consumer.steps_before_pause()) await_group(consumer.group - 1);
    wait_for_phase(ring.full(), ring.lap);
    if (kTransposesInStage<typename Epilogue::Product> && consumer.has_transposed_operand()) consumer.transpose_step();
    __syncwarp();
    consumer.release(ring.stage);
  }
  consumer.end_turn();
}

}  // namespace sm90
}  // namespace opforge
