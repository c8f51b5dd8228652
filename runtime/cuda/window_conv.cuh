// The kernel for images of at most four channels, whose taps are too short for the copy engines. A block loads the
// filters once, and then for each tile the window of pixels under it, from which lanes pick their operands directly.
#pragma once

#include "../kernels/small_convolutions.h"
#include "finish_run.cuh"
#include "strip_mma.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace window {

// Of a step's eight words of the sum, lane i gives words i % 4 and i % 4 + 4. Shared memory holds these side by side.
using WordPair = Packed<uint32_t, 2>;
constexpr int kStepWords = kStepBytes / 4;
constexpr int kFilterPairs = kStripColumns * kStepWords / 2;  // of one step of a strip

OPFORGE_DEVICE int place_in_step(int word) { return word % 4 * 2 + word % kStepWords / 4; }

// For each word of the sum: its place in the window from a position's first pixel, or -1 past the last tap.
template <typename Epilogue>
OPFORGE_DEVICE void locate_taps(const Convolve<Epilogue>& arguments, uint8_t* shared) {
  constexpr int kPixelWords = sizeof(typename Epilogue::Product::A);
  const Layout& layout = arguments.layout;
  if (threadIdx.x < kTapsOffset) shared[threadIdx.x] = 0;
  for (int word = threadIdx.x; word < layout.steps * kStepWords; word += kThreads) {
    Odometer::Digits tap = layout.taps[word / kPixelWords];
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) tap.at[axis + 1] *= arguments.a.patches.slides[axis].dilation;
    reinterpret_cast<int*>(shared + kTapsOffset)[word / kStepWords * kStepWords + place_in_step(word)] =
        tap.inside ? 4 * (layout.pixels.number(tap) * kPixelWords + word % kPixelWords) : -1;
  }
}

// Words lie in the order in which lanes read them: strip, step, quarter of the strip, lane. Columns are dealt to the
// quarters so that a lane ends up with the sums of eight neighbours; each warp loads one quarter.
template <typename Epilogue>
OPFORGE_DEVICE void load_filters(const Convolve<Epilogue>& arguments, int first_column, uint8_t* shared) {
  using B = typename Epilogue::Product::B;
  constexpr int kElements = 4 / sizeof(B);
  const Layout& layout = arguments.layout;
  const Laid& b = arguments.b;
  const int quarter = threadIdx.x / kWarpSize;
  for (int word = lane_index(); word < layout.steps * kStepWords; word += kWarpSize) {
    const Odometer::Digits tap = layout.taps[word * kElements / kChannels];
    const Odometer::Digits term = {{tap.at[1], tap.at[2], tap.at[3], word * kElements % kChannels}};
    const int elements = tap.inside ? arguments.a.patches.channels - term.at[3] : 0;
    auto* words = reinterpret_cast<Packed<B, kElements>*>(shared + layout.filters_offset) +
                  (word / kStepWords * kStripColumns + quarter * 8) * kStepWords + place_in_step(word);
    for (int strip = 0; strip < layout.strips; ++strip, words += layout.steps * kStripColumns * kStepWords) {
      B held[8][kElements] = {};
#pragma unroll
      for (int slot = 0; slot < 8; ++slot) {
        const int column = first_column + strip * kStripColumns + slot / 2 * kStripLaneColumns + 2 * quarter + slot % 2;
        const B* source = static_cast<const B*>(b.data) + term.offset(b.strides) + column * b.channel_stride;
#pragma unroll
        for (int i = 0; i < kElements; ++i) {
          if (i < elements && column < arguments.columns) held[slot][i] = source[i * b.strides[3]];
        }
      }
#pragma unroll
      for (int slot = 0; slot < 8; ++slot) words[slot * kStepWords] = sm80::to_operands(held[slot]);
    }
  }
}

// Loads every few pixels down one column of the window. `first` is the first of them in the window.
template <typename Product>
OPFORGE_DEVICE void load_column(const PatchMatrix<Product>& image, const Layout& layout, const Patches::Place& origin,
                                const Odometer::Digits& first, uint8_t* shared) {
  using A = typename Product::A;
  constexpr int kInFlight = 7;  // pixels that a thread loads before it stores any
  const Patches& patches = image.patches;
  const Slide* slides = patches.slides;
  const int z = origin.pixel[0] + first.at[1];
  const int x = origin.pixel[2] + first.at[3];
  const unsigned height = slides[0].contains(z) && slides[2].contains(x) ? slides[1].size : 0;
  const bool is_filled = patches.has_fill && slides[0].has_value_at(z) && slides[2].has_value_at(x);
  const int step = layout.loading_rows;
  const int end = origin.pixel[1] + layout.pixels.limit(2);
  const A* source = static_cast<const A*>(patches.image.data) + origin.offset + first.offset(patches.image.strides);
  auto* pixel = reinterpret_cast<Packed<A, kChannels>*>(shared + layout.window_offset) + layout.pixels.number(first);
#pragma unroll 1
  for (int top = origin.pixel[1] + first.at[2]; top < end; top += kInFlight * step) {
    A held[kInFlight][kChannels] = {};
#pragma unroll
    for (int i = 0; is_filled && i < kInFlight; ++i) {
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        if (channel < patches.channels && slides[1].has_value_at(top + i * step)) held[i][channel] = image.fill;
      }
    }
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      if (channel >= patches.channels) break;
      const A* element = source + channel * patches.image.channel_stride;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, element += step * patches.image.strides[2]) {
        const int y = top + i * step;
        if (static_cast<unsigned>(y) < height && y < end) held[i][channel] = *element;
      }
    }
    source += kInFlight * step * patches.image.strides[2];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, pixel += step * layout.pixels.limit(3)) {
      if (top + i * step < end) *pixel = sm80::to_operands(held[i]);
    }
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void load_window(const Convolve<Epilogue>& arguments, const Odometer::Digits& corner, uint8_t* shared) {
  const Layout& layout = arguments.layout;
  const Patches::Place origin = arguments.a.patches.position(corner);
  const Divisor::Result own = layout.loading_columns.divide(threadIdx.x);
  if (own.quotient >= layout.loading_rows) return;
#pragma unroll 1
  for (int z = 0; z < layout.pixels.limit(1); ++z) {
#pragma unroll 1
    for (int x = own.remainder; x < layout.pixels.limit(3); x += kThreads) {
      load_column(arguments.a, layout, origin, {{0, z, own.quotient, x}}, shared);
    }
  }
}

// `starts` are the first pixels of a lane's rows.
template <typename Product, typename Accumulator>
OPFORGE_DEVICE void multiply_strip(Accumulator (&sums)[kStripLaneRows][kStripLaneColumns], const uint8_t* shared,
                                   const int (&starts)[kStripLaneRows], const WordPair* filters, int steps) {
  const auto* taps = reinterpret_cast<const Packed<int, 2>*>(shared + kTapsOffset) + lane_index() % 4;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, filters += kFilterPairs) {
    const Packed<int, 2> own_taps = taps[4 * step];
    uint32_t b[8];
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const WordPair pair = filters[quarter * kWarpSize];
      b[2 * quarter] = pair.words[0];
      b[2 * quarter + 1] = pair.words[1];
    }
#pragma unroll
    for (int row = 0; row < kStripLaneRows; row += 2) {
      uint32_t a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // Past the last tap a lane reads zeros, because a real pixel could be a NaN.
        const int tap = own_taps[i / 2];
        a[i] = *reinterpret_cast<const uint32_t*>(shared + (tap >= 0 ? 1 : 0) * starts[row + i % 2] + larger(tap, 0));
      }
      multiply_quarters<Product>(sums + row, a, b);
    }
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void run(const Convolve<Epilogue>& arguments) {
#if __CUDA_ARCH__ >= 800
  using Product = typename Epilogue::Product;
  extern __shared__ __align__(128) uint8_t shared[];
  const Layout& layout = arguments.layout;
  const Patches& patches = arguments.a.patches;
  const int first_column = blockIdx.y * layout.strips * kStripColumns;
  const int first_in_tile = warp_index() * kStripPositions + lane_index() / 4;
  const auto displace = [&](int row) {
    const int position = first_in_tile + 8 * row;
    return Displacement{position >> layout.width_shift, position & ((1 << layout.width_shift) - 1)};
  };

  int starts[kStripLaneRows];
#pragma unroll
  for (int row = 0; row < kStripLaneRows; ++row) {
    const int pixel = layout.pixels.number(
        {{0, 0, displace(row).down * patches.slides[1].stride, displace(row).across * patches.slides[2].stride}});
    starts[row] = layout.window_offset + pixel * kChannels * sizeof(typename Product::A);
  }
  locate_taps(arguments, shared);
  await_previous_kernel();
  load_filters(arguments, first_column, shared);

  for (int tile = blockIdx.x; tile < layout.tile_count; tile += gridDim.x) {
    Odometer::Digits corner = layout.tiles[tile];
    corner.at[2] *= kTilePositions >> layout.width_shift;
    corner.at[3] <<= layout.width_shift;
    load_window(arguments, corner, shared);
    __syncthreads();
#pragma unroll 1
    for (int strip = 0; strip < layout.strips; ++strip) {
      typename Product::Accumulator sums[kStripLaneRows][kStripLaneColumns] = {};
      const auto* filters =
          reinterpret_cast<const WordPair*>(shared + layout.filters_offset) + strip * layout.steps * kFilterPairs;
      multiply_strip<Product>(sums, shared, starts, filters + lane_index(), layout.steps);
      const int column = first_column + strip * kStripColumns + lane_index() % 4 * kStripLaneColumns;
      finish_runs(arguments.output, corner, {column, arguments.columns - column, arguments.by_vector}, sums, displace);
    }
    __syncthreads();
  }
#endif
}

}  // namespace window
}  // namespace opforge
