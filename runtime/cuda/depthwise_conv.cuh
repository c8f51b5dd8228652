// The depthwise kernels. A thread takes four channels along a run of positions, and a segment of taps at a time:
// taps that lie a stride apart meet the same pixels, one position later, so those are loaded once.
#pragma once

#include "../kernels/small_convolutions.h"
#include "finish_run.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace depthwise {

template <typename T>
using Vector = Packed<T, kChannels>;

constexpr int kPixels = kRunPositions + kSegmentTaps - 1;

// `origin` is where the run's first position starts.
template <typename Product>
OPFORGE_DEVICE void load_pixels(Vector<typename Product::A> (&pixels)[kPixels], const PatchMatrix<Product>& matrix,
                                const Patches::Place& origin, const Segment& segment, int channel) {
  using A = typename Product::A;
  const Slide* slides = matrix.patches.slides;
  const Laid& image = matrix.patches.image;
  int at[kSpatialAxes];
  const A* source = static_cast<const A*>(image.data) + origin.offset + channel;
#pragma unroll
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    const int reach = segment.first.at[axis] * slides[axis].dilation;
    at[axis] = origin.pixel[axis] + reach;
    source += reach * image.strides[axis + 1];
  }
  const Slide& width = slides[2];
  const unsigned row_size = slides[0].contains(at[0]) && slides[1].contains(at[1]) ? width.size : 0;
  const int64_t step = width.stride * image.strides[3];
#pragma unroll
  for (int i = 0; i < kPixels; ++i, source += step) {
    pixels[i] = {};
    if (at[2] + static_cast<unsigned>(i) * width.stride < row_size)
      pixels[i] = *reinterpret_cast<const Vector<A>*>(source);
  }

  if (!matrix.patches.has_fill || !slides[0].has_value_at(at[0]) || !slides[1].has_value_at(at[1])) return;
  Vector<A> fill = {};
#pragma unroll
  for (int i = 0; i < kChannels; ++i) fill.fill(i, matrix.fill);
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
    load_pixels(pixels, arguments.a, origin, segment, channel);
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

template <typename Epilogue, typename Sum>
OPFORGE_DEVICE void add_run(Sum (&sums)[kSegmentTaps][kChannels], const Arguments<Epilogue>& arguments,
                            const Odometer::Digits& start, const Segment& segment, int channel) {
  using B = typename Epilogue::Product::B;
  const int length = arguments.a.patches.positions.limit(3) - start.at[3];
  Vector<typename Epilogue::Product::A> pixels[kPixels];
  load_pixels(pixels, arguments.a, arguments.a.patches.position(start), segment, channel);
  Vector<B> gradients[kRunPositions] = {};
  const B* source = static_cast<const B*>(arguments.b.data) + start.offset(arguments.b.strides) + channel;
#pragma unroll
  for (int i = 0; i < kRunPositions; ++i, source += arguments.b.strides[3]) {
    if (i < length) gradients[i] = *reinterpret_cast<const Vector<B>*>(source);
  }

  // Taps past the segment's last are summed too, and never stored. Positions past the row's end could meet a NaN.
  Sum wide[kPixels][kChannels];
#pragma unroll
  for (int i = 0; i < kSegmentTaps - 1; ++i) widen_vector(wide[i], pixels[i]);
#pragma unroll
  for (int i = 0; i < kRunPositions; ++i) {
    if (i >= length) break;
    Sum gradient[kChannels];
    widen_vector(gradient, gradients[i]);
    widen_vector(wide[i + kSegmentTaps - 1], pixels[i + kSegmentTaps - 1]);
#pragma unroll
    for (int tap = 0; tap < kSegmentTaps; ++tap) multiply_add(sums[tap], wide[i + tap], gradient);
  }
}

// A block's slots take all the segments, so that they share pixels through L1, and then parts of the long sum.
template <typename Epilogue>
OPFORGE_DEVICE void run(const WeightGradient<Epilogue>& arguments) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = typename Epilogue::Product::Sum;
  __shared__ Sum held[kSegmentTaps * kChannels][kThreads];
  const Layout& layout = arguments.layout;
  const GemmTask<Epilogue>& task = arguments.task;
  const Divisor::Result block = layout.channel_blocks.divide(blockIdx.x);
  const int channel = block.remainder * kBlockChannels + threadIdx.x % kBlockVectors * kChannels;
  const int block_segments = smaller(layout.segment_count, kBlockSlots);
  const int parts = kBlockSlots / block_segments;
  const int part = threadIdx.x / kBlockVectors / block_segments;
  const int index = block.quotient * kBlockSlots + threadIdx.x / kBlockVectors % block_segments;
  const Segment segment = layout.segment(layout.segments[index]);
  const bool has_work = part < parts && index < layout.segment_count && channel < task.shape.n;
  const int per_split = ceil_div<int>(layout.run_count, gridDim.y);
  const int end = has_work ? smaller<int>(layout.run_count, (blockIdx.y + 1) * per_split) : 0;
  await_previous_kernel();

  Sum sums[kSegmentTaps][kChannels] = {};
#pragma unroll 1
  for (int run = blockIdx.y * per_split + part; run < end; run += parts)
    add_run(sums, arguments, layout.run(run), segment, channel);
#pragma unroll
  for (int i = 0; i < kSegmentTaps * kChannels; ++i) held[i][threadIdx.x] = sums[i / kChannels][i % kChannels];
  __syncthreads();

  // The parts share out the results, and add each in a fixed order.
#pragma unroll 1
  for (int i = part; has_work && i < segment.taps * kChannels; i += parts) {
    Sum sum = 0;
    for (int other = 0; other < parts; ++other)
      sum += held[i][threadIdx.x + (other - part) * block_segments * kBlockVectors];
    Odometer::Digits term = segment.first;
    term.at[2] += i / kChannels * layout.tap_step;
    const int row = task.output.map.rows.number(term);
    const int column = channel + i % kChannels;
    if (column >= task.shape.n) continue;
    if (task.partials != nullptr) {
      task.partials[(blockIdx.y * task.shape.m + row) * task.shape.n + column] = sum;
    } else {
      task.output.store(static_cast<Accumulator>(sum), {}, task.output.locate(row), column);
    }
  }
}

}  // namespace depthwise
}  // namespace opforge
