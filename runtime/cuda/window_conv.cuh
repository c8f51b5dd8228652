// The kernel for images of at most four channels, whose taps are too short for the copy engines. A block loads the
// filters once, and then for each tile the window of pixels under it, from which lanes pick their operands directly.
#pragma once

#include "../core/window_layout.h"
#include "finish_run.cuh"
#include "sm80_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace window {

constexpr int kThreads = 4 * kWarpSize;
constexpr int kWarpPositions = kTilePositions / 4;
constexpr int kLaneRows = kWarpPositions / 8;
constexpr int kLaneColumns = kChunkColumns / 4;

template <typename Epilogue>
struct Arguments {
  PatchMatrix<typename Epilogue::Product> a;
  Laid b;
  GemmOutput<Epilogue> output;
  Layout layout;
  int columns;
  bool by_vector;
};

// What a lane gives of each row at a step. Both operands order the sum alike, so these can be neighbours.
using Piece = Packed<uint32_t, 2>;

// For each word of the sum: its place in the window from a position's first pixel, or -1 past the last tap.
template <typename Epilogue>
OPFORGE_DEVICE void locate_taps(const Arguments<Epilogue>& arguments, uint8_t* shared) {
  constexpr int kPixelWords = sizeof(typename Epilogue::Product::A);
  const Layout& layout = arguments.layout;
  if (threadIdx.x < kTapsOffset) shared[threadIdx.x] = 0;
  for (int word = threadIdx.x; word < layout.steps * kStepBytes / 4; word += kThreads) {
    Odometer::Digits tap = layout.taps[word / kPixelWords];
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) tap.at[axis + 1] *= arguments.a.patches.slides[axis].dilation;
    reinterpret_cast<int*>(shared + kTapsOffset)[word] =
        tap.inside ? 4 * (layout.pixels.number(tap) * kPixelWords + word % kPixelWords) : -1;
  }
}

// Pieces lie in the order in which lanes read them: chunk, step, quarter of the chunk, lane. Columns are dealt to
// the quarters so that a lane ends up with the sums of eight neighbours.
template <typename Epilogue>
OPFORGE_DEVICE void load_filters(const Arguments<Epilogue>& arguments, int first_column, uint8_t* shared) {
  using B = typename Epilogue::Product::B;
  constexpr int kElements = sizeof(Piece) / sizeof(B);
  const Layout& layout = arguments.layout;
  const Laid& b = arguments.b;
  auto* pieces = reinterpret_cast<Packed<B, kElements>*>(shared + layout.filters_offset) + threadIdx.x;
  const int slot = lane_index() / 4;
  for (int chunk = 0; chunk < layout.chunks; ++chunk) {
    const int column =
        first_column + chunk * kChunkColumns + slot / 2 * kLaneColumns + threadIdx.x / kWarpSize * 2 + slot % 2;
    const B* filter = static_cast<const B*>(b.data) + column * b.channel_stride;
#pragma unroll 4
    for (int step = 0; step < layout.steps; ++step, pieces += kThreads) {
      Packed<B, kElements> piece = {};
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        const int first = (step * 4 + lane_index() % 4) * kElements;
        const Odometer::Digits tap = layout.taps[first / kChannels + i / kChannels];
        const int channel = (kElements < kChannels ? first % kChannels : 0) + i % kChannels;
        const Odometer::Digits term = {{tap.at[1], tap.at[2], tap.at[3], channel}};
        const bool exists = tap.inside && channel < arguments.a.patches.channels && column < arguments.columns;
        piece.fill(i, exists ? sm80::to_operand(filter[term.offset(b.strides)]) : B{});
      }
      *pieces = piece;
    }
  }
}

template <typename Epilogue>
OPFORGE_DEVICE void load_window(const Arguments<Epilogue>& arguments, const Odometer::Digits& corner, uint8_t* shared) {
  using A = typename Epilogue::Product::A;
  constexpr int kInFlight = 6;
  const Layout& layout = arguments.layout;
  const Patches& patches = arguments.a.patches;
  const Patches::Place origin = patches.position(corner);
  auto* window = reinterpret_cast<Packed<A, kChannels>*>(shared + layout.window_offset);
#pragma unroll 1
  for (int first = threadIdx.x; first < layout.pixel_count; first += kInFlight * kThreads) {
    A held[kInFlight][kChannels];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Odometer::Digits at = layout.pixels[first + i * kThreads];
      const Patches::Place place = {Odometer::Digits{{0, at.at[1], at.at[2], at.at[3]}}.offset(patches.image.strides),
                                    {at.at[1], at.at[2], at.at[3]},
                                    0};
      const bool is_inside = at.at[0] == 0 && patches.is_inside(origin, place);
      const A outside = patches.has_fill && patches.is_filled(origin, place) ? arguments.a.fill : A{};
      const A* source = static_cast<const A*>(patches.image.data) + origin.offset + place.offset;
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel, source += patches.image.channel_stride) {
        held[i][channel] = channel < patches.channels ? outside : A{};
        if (is_inside && channel < patches.channels) held[i][channel] = *source;
      }
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      Packed<A, kChannels> pixel = {};
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) pixel.fill(channel, sm80::to_operand(held[i][channel]));
      if (first + i * kThreads < layout.pixel_count) window[first + i * kThreads] = pixel;
    }
  }
}

// `starts` are the first pixels of a lane's rows. Past the last tap it reads zeros: 0 times a NaN would be NaN.
template <typename A>
OPFORGE_DEVICE Piece read_piece(const uint8_t* shared, int start, const Packed<int, 2>& taps) {
  const auto place = [&](int tap) { return shared + (tap >= 0 ? 1 : 0) * start + larger(tap, 0); };
  if constexpr (sizeof(A) > 1) {
    return *reinterpret_cast<const Piece*>(place(taps[0]));
  } else {
    return {{*reinterpret_cast<const uint32_t*>(place(taps[0])), *reinterpret_cast<const uint32_t*>(place(taps[1]))}};
  }
}

template <typename Product, typename Accumulator>
OPFORGE_DEVICE void multiply_chunk(Accumulator (&sums)[kLaneRows][kLaneColumns], const uint8_t* shared,
                                   const int (&starts)[kLaneRows], const Piece* filters, int steps) {
  using A = typename Product::A;
  const auto* taps = reinterpret_cast<const Packed<int, 2>*>(shared + kTapsOffset) + lane_index() % 4;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, filters += kThreads) {
    const Packed<int, 2> own_taps = taps[4 * step];
    Piece b[4];
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) b[quarter] = filters[quarter * kWarpSize];
#pragma unroll
    for (int row = 0; row < kLaneRows; row += 2) {
      const Piece upper = read_piece<A>(shared, starts[row], own_taps);
      const Piece lower = read_piece<A>(shared, starts[row + 1], own_taps);
      const uint32_t a[4] = {upper.words[0], lower.words[0], upper.words[1], lower.words[1]};
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const auto sum = [&](int i) -> Accumulator& { return sums[row + i / 2][2 * quarter + i % 2]; };
        Accumulator fragment[4] = {};
#pragma unroll
        for (int i = 0; !Product::kPromotes && i < 4; ++i) fragment[i] = sum(i);
        sm80::Mma<A, typename Product::B>::run(fragment, a, b[quarter].words);
#pragma unroll
        for (int i = 0; i < 4; ++i) sum(i) = Product::kPromotes ? sum(i) + fragment[i] : fragment[i];
      }
    }
  }
}

template <typename Epilogue>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    convolve(const __grid_constant__ Arguments<Epilogue> arguments) {
#if __CUDA_ARCH__ >= 800
  using Product = typename Epilogue::Product;
  extern __shared__ __align__(128) uint8_t shared[];
  const Layout& layout = arguments.layout;
  const Patches& patches = arguments.a.patches;
  const int first_column = blockIdx.y * layout.chunks * kChunkColumns;
  const int first_in_tile = warp_index() * kWarpPositions + lane_index() / 4;
  const auto down = [&](int row) { return (first_in_tile + 8 * row) >> layout.width_shift; };
  const auto across = [&](int row) { return (first_in_tile + 8 * row) & ((1 << layout.width_shift) - 1); };

  int starts[kLaneRows];
#pragma unroll
  for (int row = 0; row < kLaneRows; ++row) {
    const int pixel =
        layout.pixels.number({{0, 0, down(row) * patches.slides[1].stride, across(row) * patches.slides[2].stride}});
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
    for (int chunk = 0; chunk < layout.chunks; ++chunk) {
      typename Product::Accumulator sums[kLaneRows][kLaneColumns] = {};
      const auto* filters =
          reinterpret_cast<const Piece*>(shared + layout.filters_offset) + chunk * layout.steps * kThreads;
      multiply_chunk<Product>(sums, shared, starts, filters + lane_index(), layout.steps);
      const int column = first_column + chunk * kChunkColumns + lane_index() % 4 * kLaneColumns;
      finish_runs(arguments.output, {column, arguments.columns - column, arguments.by_vector}, sums, [&](int row) {
        const int y = corner.at[2] + down(row);
        const int x = corner.at[3] + across(row);
        return Odometer::Digits{{corner.at[0], corner.at[1], y, x},
                                y < patches.positions.limit(2) && x < patches.positions.limit(3)};
      });
    }
    __syncthreads();
  }
#endif
}

}  // namespace window
}  // namespace opforge
