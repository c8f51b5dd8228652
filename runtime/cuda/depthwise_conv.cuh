// The depthwise kernel. A thread takes four channels along a run of positions, and a segment of taps at a time:
// taps that lie a stride apart meet the same pixels, one position later, so those are loaded once.
#pragma once

#include "../kernels/small_convolutions.h"
#include "finish_run.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace depthwise {

template <typename T>
using Vector = Packed<T, kChannels>;

constexpr int kPixels = kRunPositions + kSegmentTaps - 1;

// In one instruction, where the compiler would spend four.
template <typename T>
OPFORGE_DEVICE const Vector<T>* vector_at(const T* first, int step, int index) {
  const Vector<T>* vector;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(vector) : "r"(step), "r"(index * int{sizeof(T)}), "l"(first));
  __builtin_assume(__isGlobal(vector));
  return vector;
}

// The first pixel that a segment meets in the run that starts at `origin`.
template <typename T>
struct Corner {
  int at[kSpatialAxes];
  const T* pixel;

  OPFORGE_DEVICE Corner(const Patches& patches, const Patches::Place& origin, const Segment& segment, int channel)
      : pixel(static_cast<const T*>(patches.image.data) + origin.offset + channel) {
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      const int reach = segment.first.at[axis] * patches.slides[axis].dilation;
      at[axis] = origin.pixel[axis] + reach;
      pixel += reach * patches.image.strides[axis + 1];
    }
  }
};

template <typename T>
OPFORGE_DEVICE Vector<T> repeated(T value) {
  Vector<T> vector = {};
#pragma unroll
  for (int i = 0; i < kChannels; ++i) vector.fill(i, value);
  return vector;
}

template <typename Product>
OPFORGE_DEVICE void load_pixels(Vector<typename Product::A> (&pixels)[kPixels], const PatchMatrix<Product>& matrix,
                                const Corner<typename Product::A>& corner) {
  using A = typename Product::A;
  const Slide* slides = matrix.patches.slides;
  const int* at = corner.at;
  const Slide& width = slides[2];
  const unsigned row_size = slides[0].contains(at[0]) && slides[1].contains(at[1]) ? width.size : 0;
  const auto step = static_cast<int>(width.stride * matrix.patches.image.strides[3]);
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    pixels[i] = {};
    if (at[2] + static_cast<unsigned>(i) * width.stride < row_size) pixels[i] = *vector_at(corner.pixel, step, i);
  }

  if (!matrix.patches.has_fill || !slides[0].has_value_at(at[0]) || !slides[1].has_value_at(at[1])) return;
  const Vector<A> fill = repeated(matrix.fill);
#pragma unroll
  for (int i = 0; i < kPixels; ++i) {
    const unsigned x = at[2] + static_cast<unsigned>(i) * width.stride;
    if (x >= row_size && width.has_value_at(static_cast<int>(x))) pixels[i] = fill;
  }
}

template <typename Sum, typename T>
OPFORGE_DEVICE void widen_vector(Sum (&wide)[kChannels], const Vector<T>& vector) {
#pragma unroll
  for (int i = 0; i < kChannels; ++i) wide[i] = static_cast<Sum>(widen(vector[i]));
}

template <typename Sum>
OPFORGE_DEVICE void multiply_add(Sum (&sums)[kChannels], const Sum (&a)[kChannels], const Sum (&b)[kChannels]) {
#pragma unroll
  for (int i = 0; i < kChannels; ++i) sums[i] += a[i] * b[i];
}

template <typename Epilogue>
OPFORGE_DEVICE void run(const Convolve<Epilogue>& arguments) {
  using Product = typename Epilogue::Product;
  using Sum = typename Product::Sum;
  using B = typename Product::B;
  const Layout& layout = arguments.layout;
  const Patches& patches = arguments.a.patches;
  const Divisor::Result block = layout.channel_blocks.divide(blockIdx.x);
  const int channel = block.remainder * kBlockChannels + threadIdx.x % kBlockVectors * kChannels;
  const Odometer::Digits start = layout.run(block.quotient * kBlockSlots + threadIdx.x / kBlockVectors);
  const Patches::Place origin = patches.position(start);
  await_previous_kernel();
  if (!start.inside || channel >= arguments.task.shape.n) return;

  Sum sums[kRunPositions][kChannels] = {};
#pragma unroll 1
  for (Odometer::Digits at = {}; at.at[0] < layout.segments.limit(0); layout.segments.advance(at, 1)) {
    const Segment segment = layout.segment(at);
    Vector<typename Product::A> pixels[kPixels];
    load_pixels(pixels, arguments.a, {patches, origin, segment, channel});
    Vector<B> weights[kSegmentTaps];
    const B* source = static_cast<const B*>(arguments.b.data) + segment.first.offset(arguments.b.strides) + channel;
#pragma unroll
    for (int tap = 0; tap < kSegmentTaps; ++tap, source += layout.tap_step * arguments.b.strides[2]) {
      if (tap < segment.taps) weights[tap] = *reinterpret_cast<const Vector<B>*>(source);
    }
    Sum wide[kPixels][kChannels];
#pragma unroll
    for (int i = 0; i < kRunPositions - 1; ++i) widen_vector(wide[i], pixels[i]);
#pragma unroll
    for (int tap = 0; tap < kSegmentTaps; ++tap) {
      if (tap >= segment.taps) break;
      Sum weight[kChannels];
      widen_vector(weight, weights[tap]);
      widen_vector(wide[tap + kRunPositions - 1], pixels[tap + kRunPositions - 1]);
#pragma unroll
      for (int i = 0; i < kRunPositions; ++i) multiply_add(sums[i], wide[i + tap], weight);
    }
  }

  const ColumnRun columns = {channel, arguments.task.shape.n - channel, arguments.by_vector};
  finish_runs(arguments.task.output, start, columns, sums, [](int position) { return Displacement{0, position}; });
}

}  // namespace depthwise
}  // namespace opforge
