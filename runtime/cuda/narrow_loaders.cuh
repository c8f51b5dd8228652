// How the narrow kernel's filters and pixels reach shared memory.
#pragma once

#include "../kernels/small_convolutions.h"
#include "sm80_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace narrow {

// The columns that a block keeps.
struct Part {
  int first_channel;  // of its bundle
  int first_column;
  int in_bundle;  // the columns before it
  int columns;

  OPFORGE_DEVICE Part(const Layout& layout, int number) {
    const Divisor::Result bundle = layout.bundle_parts.divide(number);
    first_channel = bundle.quotient * layout.bundle.channels;
    in_bundle = bundle.remainder * layout.part_columns;
    first_column = bundle.quotient * layout.bundle.columns + in_bundle;
    columns =
        smaller(smaller(layout.part_columns, layout.bundle.columns - in_bundle), layout.all_columns - first_column);
  }

  // Within the bundle.
  OPFORGE_DEVICE int first_channel_of(const Layout& layout, int column) const {
    return layout.group_columns.divide(in_bundle + column).quotient * layout.group_channels;
  }
};

// Clears the filters, and writes the tables. Seats past the tile's end repeat its first place, and a chunk past the
// sum's end has -1.
OPFORGE_DEVICE void set_up(const Layout& layout, const Patches& patches, uint8_t* shared) {
  if (threadIdx.x == 0) *reinterpret_cast<Chunk*>(shared) = {};
#pragma unroll
  for (int first = 0; first < kMostPositions; first += kThreads) {
    const Odometer::Digits own = layout.positions[first + threadIdx.x];
    const auto& [image, depth, down, across] = own.at;
    const int place = layout.place_of(image, 0, down * patches.slides[1].stride, across * layout.stride.value());
    reinterpret_cast<Seat*>(shared + kSeatsOffset)[first + threadIdx.x] = {
        layout.window_offset + (own.inside ? place : 0), static_cast<uint8_t>(image), static_cast<uint8_t>(down),
        static_cast<uint8_t>(across), own.inside};
  }
#pragma unroll 1
  for (int chunk = threadIdx.x; chunk < 2 * layout.bundle.steps; chunk += kThreads) {
    const Odometer::Digits term = layout.terms[chunk];
    const auto reach = [&](int axis) { return term.at[axis] * patches.slides[axis].dilation; };
    reinterpret_cast<int*>(shared + kTapsOffset)[chunk] =
        term.inside ? layout.place_of(0, reach(0), reach(1), reach(2)) + term.at[3] * kChunkBytes : -1;
  }
#pragma unroll 1
  for (int byte = layout.bundle.filters_offset() + threadIdx.x * kChunkBytes; byte < layout.window_offset;
       byte += kThreads * kChunkBytes) {
    *reinterpret_cast<Chunk*>(shared + byte) = {};
  }
}

// What a thread loads of the filters at once: some of one filter's channels, or one channel of some filters.
template <typename T>
struct FilterPiece {
  const T* source;
  int column;
  int byte;  // within its filter

  OPFORGE_DEVICE FilterPiece(const Layout& layout, const Laid& b, const Part& part, int number) {
    const Divisor::Result own = layout.filter_pieces.divide(number);
    Odometer::Digits term = layout.pieces[own.remainder];
    const int channel = term.at[3] * layout.piece.channels;
    term.at[3] = 0;
    column = own.quotient * layout.piece.columns;
    const Divisor::Result group = layout.group_columns.divide(part.first_column + column);
    source = static_cast<const T*>(b.data) + group.quotient * b.group_stride + group.remainder * b.channel_stride +
             term.offset(b.strides) + channel * b.strides[3];
    byte = layout.terms.number(term) * kChunkBytes + (part.first_channel_of(layout, column) + channel) * int{sizeof(T)};
  }
};

// For pieces of one channel of `kColumns` filters.
template <typename T, int kColumns>
OPFORGE_DEVICE void scatter_filters(const Layout& layout, const Laid& b, const Part& part, uint8_t* shared) {
  constexpr int kInFlight = 5;  // pieces that a thread loads before it stores any
  const int count = part.columns / kColumns * layout.filter_pieces.value();
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kInFlight * kThreads) {
    Packed<T, kColumns> held[kInFlight];
    uint8_t* places[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      // Past the last piece a thread repeats its own first, so that no load needs a branch.
      const FilterPiece<T> piece(layout, b, part, first + (first + i * kThreads < count ? i * kThreads : 0));
      held[i] = *reinterpret_cast<const Packed<T, kColumns>*>(piece.source);
      places[i] = shared + layout.place_of_filter(piece.column) + piece.byte;
    }
#pragma unroll
    for (int i = 0; i < kInFlight * kColumns; ++i) {
      uint8_t* place = places[i / kColumns] + row_of_filter(i % kColumns) * layout.bundle.filter_pitch();
      *reinterpret_cast<T*>(place) = held[i / kColumns][i % kColumns];
    }
  }
}

template <typename T>
OPFORGE_DEVICE void load_filters(const Layout& layout, const Laid& b, const Part& part, uint8_t* shared) {
  if (layout.piece.columns > 1) return scatter_filters<T, kPieceColumns>(layout, b, part, shared);
  if (layout.piece.channels == 1) return scatter_filters<T, 1>(layout, b, part, shared);
#pragma unroll 1
  for (int number = threadIdx.x; number < part.columns * layout.filter_pieces.value(); number += kThreads) {
    const FilterPiece<T> piece(layout, b, part, number);
    sm80::copy_async(shared_address(shared) + layout.place_of_filter(piece.column) + piece.byte, piece.source,
                     kChunkBytes);
  }
}

// A thread copies one chunk of each pixel down the window.
template <typename T>
OPFORGE_DEVICE void load_window(const Layout& layout, const Patches& patches, const Part& part,
                                const Odometer::Digits& corner, uint32_t shared) {
  constexpr int kChunkElements = kChunkBytes / sizeof(T);
  const Patches::Place origin = patches.position(corner);
  const Slide* slides = patches.slides;
  const int64_t(&strides)[4] = patches.image.strides;
#pragma unroll 1
  for (int number = threadIdx.x; number < layout.vertical_count; number += kThreads) {
    const Odometer::Digits vertical = layout.verticals[number];
    const auto& [image, depth, across, chunk] = vertical.at;
    const int channel = part.first_channel + chunk * kChunkElements;
    const bool exists = corner.at[0] + image < patches.positions.limit(0) && channel < layout.all_channels &&
                        slides[0].contains(origin.pixel[0] + depth) && slides[2].contains(origin.pixel[2] + across);
    const unsigned height = exists ? slides[1].size : 0;
    const T* source = static_cast<const T*>(patches.image.data) + origin.offset + image * strides[0] +
                      depth * strides[1] + across * strides[3] + channel;
    uint32_t place = shared + layout.window_offset + layout.place_of(image, depth, 0, across) + chunk * kChunkBytes;
#pragma unroll 2
    for (int y = origin.pixel[1]; y < origin.pixel[1] + layout.window_height; ++y) {
      sm80::copy_async_or_zero(place, source, static_cast<unsigned>(y) < height);
      source += strides[2];
      place += layout.row_bytes();
    }
  }
}

}  // namespace narrow
}  // namespace opforge
