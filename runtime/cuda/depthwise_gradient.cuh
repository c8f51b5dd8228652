// The gradient of a depthwise filter. A thread keeps the sums of one segment of taps, and walks down a column of runs:
// which of its pixels exist is then settled once, and each row costs little besides its loads.
#pragma once

#include "depthwise_conv.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace depthwise {

// Loads those that `mask` names, and leaves the others as they are.
template <typename T, int kCount>
OPFORGE_DEVICE void load_masked(Vector<T> (&vectors)[kCount], const T* first, int step, uint32_t mask) {
  asm volatile("" : "+r"(mask));  // or each of its bits is given a register for the whole walk
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if ((mask >> i & 1) != 0) vectors[i] = *vector_at(first, step, i);
  }
}

// Taps past the segment's last are summed too, and never stored. Positions past the row's end could meet a NaN.
template <typename Sum, int kTaps, typename A, typename B>
OPFORGE_DEVICE void add_run(Sum (&sums)[kTaps][kChannels], const Vector<A> (&pixels)[kRunPositions + kTaps - 1],
                            const Vector<B> (&gradients)[kRunPositions], int length) {
  Sum wide[kRunPositions + kTaps - 1][kChannels];
#pragma unroll
  for (int i = 0; i < kTaps - 1; ++i) widen_vector(wide[i], pixels[i]);
#pragma unroll
  for (int i = 0; i < kRunPositions; ++i) {
    if (i >= length) break;
    Sum gradient[kChannels];
    widen_vector(gradient, gradients[i]);
    widen_vector(wide[i + kTaps - 1], pixels[i + kTaps - 1]);
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) multiply_add(sums[tap], wide[i + tap], gradient);
  }
}

template <typename Epilogue, typename Sum, int kTaps>
OPFORGE_DEVICE void add_column(Sum (&sums)[kTaps][kChannels], const Arguments<Epilogue>& arguments,
                               const Odometer::Digits& start, int runs, const Segment& segment, int channel) {
  using A = typename Epilogue::Product::A;
  using B = typename Epilogue::Product::B;
  constexpr int kCount = kRunPositions + kTaps - 1;
  const Patches& patches = arguments.a.patches;
  const Slide* slides = patches.slides;
  const Corner<A> corner(patches, patches.position(start), segment, channel);
  const int length = smaller(patches.positions.limit(3) - start.at[3], kRunPositions);
  uint32_t inside = 0;
  uint32_t filled = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto x = static_cast<int>(corner.at[2] + static_cast<unsigned>(i) * slides[2].stride);
    inside |= (slides[0].contains(corner.at[0]) && slides[2].contains(x) ? 1U : 0U) << i;
    filled |= (slides[0].has_value_at(corner.at[0]) && slides[2].has_value_at(x) ? 1U : 0U) << i;
  }

  Vector<A> pixels[kCount] = {};
  Vector<B> gradients[kRunPositions] = {};
  const A* pixel = corner.pixel;
  const B* gradient = static_cast<const B*>(arguments.b.data) + start.offset(arguments.b.strides) + channel;
  const auto pixel_step = static_cast<int>(slides[2].stride * patches.image.strides[3]);
  const auto gradient_step = static_cast<int>(arguments.b.strides[3]);
  const int64_t row_step = slides[1].stride * patches.image.strides[2];

  // Too few warps are resident to hide DRAM, so each thread of a slot asks early for one position of a later row.
  constexpr int kAhead = 2;
  const int own = threadIdx.x % kBlockVectors;
#pragma unroll 1
  for (int y = corner.at[1]; runs > 0; --runs, y += slides[1].stride) {
    // Rows of padding are rare, so the vectors are cleared only for them.
    if (patches.has_fill || !slides[1].contains(y)) {
      const Vector<A> fill = repeated(arguments.a.fill);
      const uint32_t mask = patches.has_fill && slides[1].has_value_at(y) ? filled : 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) pixels[i] = (mask >> i & 1) != 0 ? fill : Vector<A>{};
    }
    load_masked(pixels, pixel, pixel_step, slides[1].contains(y) ? inside : 0);
    load_masked(gradients, gradient, gradient_step, (1U << length) - 1);
    if (runs > kAhead && own < length) {
      prefetch_to_l2(vector_at(gradient + kAhead * arguments.b.strides[2], gradient_step, own));
      if (slides[1].contains(y + kAhead * slides[1].stride) && (inside >> own & 1) != 0)
        prefetch_to_l2(vector_at(pixel + kAhead * row_step, pixel_step, own));
    }
    add_run(sums, pixels, gradients, length);
    pixel += row_step;
    gradient += arguments.b.strides[2];
  }
}

// A block's slots take all the segments, so that they share pixels through L1, and then parts of the long sum.
template <typename Epilogue, int kTaps>
OPFORGE_DEVICE void run(const WeightGradient<Epilogue, kTaps>& arguments) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = typename Epilogue::Product::Sum;
  const Layout& layout = arguments.layout;
  const GemmTask<Epilogue>& task = arguments.task;
  const Divisor::Result block = layout.channel_blocks.divide(blockIdx.x);
  const int channel = block.remainder * kBlockChannels + threadIdx.x % kBlockVectors * kChannels;
  const int block_segments = smaller(layout.segment_count, kBlockSlots);
  const int parts = kBlockSlots / block_segments;
  const int part = threadIdx.x / kBlockVectors / block_segments;
  const int index = block.quotient * kBlockSlots + threadIdx.x / kBlockVectors % block_segments;
  const Segment segment = layout.template segment<kTaps>(layout.segments[index]);
  const bool has_work = part < parts && index < layout.segment_count && channel < task.shape.n;
  const int share = ceil_div<int>(layout.run_count, gridDim.y * parts);
  const int first = (blockIdx.y * parts + part) * share;
  const int end = has_work ? smaller(layout.run_count, first + share) : 0;
  await_previous_kernel();

  Sum sums[kTaps][kChannels] = {};
#pragma unroll 1
  for (int run = first; run < end;) {
    const Odometer::Digits start = layout.run(run);
    const int runs = smaller(end - run, arguments.a.patches.positions.limit(2) - start.at[2]);
    add_column(sums, arguments, start, runs, segment, channel);
    run += runs;
  }

  // The parts share out the results, and add each in a fixed order. Wide sums take two rounds to fit.
  constexpr int kHeld = kTaps * kChannels * 4 / sizeof(Sum);
  __shared__ Sum held[kHeld][kThreads];
#pragma unroll
  for (int base = 0; base < kTaps * kChannels; base += kHeld) {
    if (base > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i][threadIdx.x] = sums[(base + i) / kChannels][(base + i) % kChannels];
    __syncthreads();
#pragma unroll 1
    for (int i = base + part; has_work && i < smaller(segment.taps * kChannels, base + kHeld); i += parts) {
      Sum sum = 0;
      for (int other = 0; other < parts; ++other)
        sum += held[i - base][threadIdx.x + (other - part) * block_segments * kBlockVectors];
      Odometer::Digits term = segment.first;
      term.at[2] += i / kChannels * layout.tap_step;
      const int row = task.output.map.rows.number(term);
      const int column = channel + i % kChannels;
      if (column >= task.shape.n) continue;
      if (task.partials != nullptr) {
        task.partials[(blockIdx.y * task.shape.m + row) * task.shape.n + column] = sum;
      } else {
        task.output.store({static_cast<Accumulator>(sum)}, {}, task.output.locate(row), column);
      }
    }
  }
}

}  // namespace depthwise
}  // namespace opforge
