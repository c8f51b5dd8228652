// The kernel for groups of few channels, on which a tile's copy of each pixel for each tap would cost more than the
// multiplications. Warps pick their operands out of a window of the image.
#pragma once

#include "finish_run.cuh"
#include "narrow_loaders.cuh"
#include "strip_mma.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace narrow {

// Part of a tile, from its first position and the block's first column.
struct Strip {
  int position;
  int column;
};

OPFORGE_DEVICE const Seat& seat_of(int position, const uint8_t* shared) {
  return reinterpret_cast<const Seat*>(shared + kSeatsOffset)[position];
}

template <typename Epilogue, typename Accumulator>
OPFORGE_DEVICE void multiply(Accumulator (&sums)[kStripLaneRows][kStripLaneColumns],
                             const Convolve<Epilogue>& arguments, const Strip& strip, const uint8_t* shared) {
  using Product = typename Epilogue::Product;
  const Layout& layout = arguments.layout;
  const uint32_t base = held_shared_address(shared);
  const int* taps = reinterpret_cast<const int*>(shared + kTapsOffset) + lane_index() / 16;
  const int pitch = layout.bundle.filter_pitch();
  uint32_t filters = base + layout.place_of_filter(strip.column) + (lane_index() / 16 * 8 + lane_index() % 8) * pitch +
                     lane_index() / 8 % 2 * kChunkBytes;
  int starts[kStripLaneRows / 2];
#pragma unroll
  for (int i = 0; i < kStripLaneRows / 2; ++i)
    starts[i] = seat_of(strip.position + 16 * i + lane_index() % 16, shared).place;

#pragma unroll 2
  for (int step = 0; step < layout.bundle.steps; ++step, filters += 2 * kChunkBytes) {
    const int tap = taps[2 * step];
    uint32_t b[8];
    sm80::load_matrices<false>(b, filters);
    sm80::load_matrices<false>(b + 4, filters + 16 * pitch);
#pragma unroll
    for (int row = 0; row < kStripLaneRows; row += 2) {
      // Past the last tap a lane reads zeros, because a real pixel could be infinite.
      uint32_t a[4];
      sm80::load_matrices<false>(a, base + larger(tap, 0) + (tap >= 0 ? 1 : 0) * starts[row / 2]);
      multiply_quarters<Product>(sums + row, a, b);
    }
  }
}

// One result, from the channels of its own group alone.
template <typename Epilogue>
OPFORGE_DEVICE float sum_alone(const Convolve<Epilogue>& arguments, const Part& part, int position, int column,
                               const uint8_t* shared) {
  using A = typename Epilogue::Product::A;
  using B = typename Epilogue::Product::B;
  const Layout& layout = arguments.layout;
  const int first = part.first_channel_of(layout, column);
  const int* taps = reinterpret_cast<const int*>(shared + kTapsOffset);
  const uint8_t* pixels = shared + seat_of(position, shared).place;
  const uint8_t* filter = shared + layout.place_of_filter(column);
  float sum = 0;
#pragma unroll 1
  for (int chunk = 0; chunk < 2 * layout.bundle.steps && taps[chunk] >= 0 && sum == sum;
       chunk += layout.bundle.chunks) {
    const auto* a = reinterpret_cast<const A*>(pixels + taps[chunk]);
    const auto* b = reinterpret_cast<const B*>(filter + chunk * kChunkBytes);
#pragma unroll 1
    for (int channel = first; channel < first + layout.group_channels; ++channel)
      sum += widen(a[channel]) * widen(b[channel]);
  }
  return sum;
}

// A pixel that is not finite makes a NaN of the other groups' zeros too. So each NaN is summed again.
template <typename Epilogue>
OPFORGE_DEVICE void mend_nans(float (&sums)[kStripLaneRows][kStripLaneColumns], const Convolve<Epilogue>& arguments,
                              const Part& part, const Strip& strip, const uint8_t* shared) {
  constexpr int kCount = kStripLaneRows * kStripLaneColumns;
  float totals[kStripLaneColumns] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) totals[i % kStripLaneColumns] += sums[i / kStripLaneColumns][i % kStripLaneColumns];
#pragma unroll
  for (int i = 1; i < kStripLaneColumns; ++i) totals[0] += totals[i];
  if (totals[0] == totals[0]) return;

#pragma unroll 1
  for (int index = 0; index < kCount; ++index) {  // it stays rolled, so the sums move round to be reached
    const int position = strip.position + index / kStripLaneColumns * 8 + lane_index() / 4;
    const int column = strip.column + lane_index() % 4 * kStripLaneColumns + index % kStripLaneColumns;
    float sum = sums[0][0];
    if (sum != sum && column < part.columns) sum = sum_alone(arguments, part, position, column, shared);
#pragma unroll
    for (int i = 1; i < kCount; ++i)
      sums[(i - 1) / kStripLaneColumns][(i - 1) % kStripLaneColumns] =
          sums[i / kStripLaneColumns][i % kStripLaneColumns];
    sums[kStripLaneRows - 1][kStripLaneColumns - 1] = sum;
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void compute_strip(const Convolve<Epilogue>& arguments, const Part& part, const Odometer::Digits& corner,
                                  const Strip& strip, const uint8_t* shared) {
  using Product = typename Epilogue::Product;
  const Layout& layout = arguments.layout;
  typename Product::Accumulator sums[kStripLaneRows][kStripLaneColumns] = {};
  multiply(sums, arguments, strip, shared);
  if constexpr (Product::kHasChannelGroups && kIsFloat<typename Product::A>) {
    if (layout.bundle.groups > 1) mend_nans(sums, arguments, part, strip, shared);
  }

  const int column = strip.column + lane_index() % 4 * kStripLaneColumns;
  const ColumnRun run = {part.first_column + column, part.columns - column, arguments.by_vector};
  finish_runs(arguments.output, corner, run, sums, [&](int row) {
    const Seat seat = seat_of(strip.position + 8 * row + lane_index() / 4, shared);
    return Displacement{seat.down, seat.across, seat.exists ? seat.images : Displacement::kNowhere};
  });
}

template <typename Epilogue>
OPFORGE_DEVICE void run(const Convolve<Epilogue>& arguments) {
#if __CUDA_ARCH__ >= 800
  using Product = typename Epilogue::Product;
  extern __shared__ __align__(128) uint8_t shared[];
  const Layout& layout = arguments.layout;
  const Divisor::Result block = layout.all_parts.divide(blockIdx.x);
  const Part part(layout, block.remainder);
  set_up(layout, arguments.patches, shared);
  __syncthreads();
  await_previous_kernel();

#pragma unroll 1
  for (int tile = block.quotient; tile < layout.tile_count; tile += layout.blocks_of_part) {
    const Odometer::Digits corner = layout.corner_of(tile);
    load_window<typename Product::A>(layout, arguments.patches, part, corner, shared_address(shared));
    if (tile == block.quotient) load_filters<typename Product::B>(layout, arguments.b, part, shared);
    sm80::commit_copies();
    sm80::wait_for_copies<0>();
    __syncthreads();

    const int shift = part.columns > kStripColumns ? 1 : 0;
#pragma unroll 1
    for (int number = warp_index(); (number >> shift) * kStripPositions < layout.tile_positions; number += kWarps)
      compute_strip(arguments, part, corner, {(number >> shift) * kStripPositions, (number & shift) * kStripColumns},
                    shared);
    __syncthreads();
  }
#endif
}

}  // namespace narrow
}  // namespace opforge
