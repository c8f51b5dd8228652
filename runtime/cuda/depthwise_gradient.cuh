// The gradient of a depthwise filter. A thread keeps the sums of one segment of taps, and walks down a column of runs:
// which of its pixels exist is then settled once, and each row costs little besides its loads.
#pragma once

#include "depthwise_conv.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace depthwise {

// Loads those that `mask` names, and leaves the others as they are.
template <typename T, int kCount>
OPFORGE_DEVICE void load_masked(Vector<T> (&vectors)[kCount], const T* first, int step, uint32_t mask) {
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

// A thread's place in a column of runs.
template <typename Epilogue, int kTaps>
class Walk {
 public:
  OPFORGE_DEVICE explicit Walk(const Arguments<Epilogue>& arguments) : arguments_(arguments) {}

  OPFORGE_DEVICE bool has_ended() const { return rows_left_ == 0; }

  OPFORGE_DEVICE void start_at(const Odometer::Digits& run, const Segment& segment, int channel) {
    const Patches& patches = arguments_.a.patches;
    const Slide* slides = patches.slides;
    const Corner<A> corner(patches, patches.position(run), segment, channel);
    pixel_ = corner.pixel;
    gradient_ = static_cast<const B*>(arguments_.b.data) + run.offset(arguments_.b.strides) + channel;
    y_ = corner.at[1];
    rows_left_ = patches.positions.limit(2) - run.at[2];
    length_ = smaller(patches.positions.limit(3) - run.at[3], kRunPositions);
    masks_ = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto x = static_cast<int>(corner.at[2] + static_cast<unsigned>(i) * slides[2].stride);
      if (slides[0].contains(corner.at[0]) && slides[2].contains(x)) masks_ |= 1U << i;
      if (patches.has_fill && slides[0].has_value_at(corner.at[0]) && slides[2].has_value_at(x))
        masks_ |= 1U << (kFilled + i);
    }
  }

  template <typename Sum>
  OPFORGE_DEVICE void add_row(Sum (&sums)[kTaps][kChannels]) {
    const Patches& patches = arguments_.a.patches;
    const Slide& height = patches.slides[1];
    const auto pixel_step = static_cast<int>(patches.slides[2].stride * patches.image.strides[3]);
    const auto gradient_step = static_cast<int>(arguments_.b.strides[3]);
    const int64_t row_step = height.stride * patches.image.strides[2];

    Vector<A> pixels[kCount] = {};
    Vector<B> gradients[kRunPositions] = {};
    if (patches.has_fill && height.has_value_at(y_)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if ((masks_ >> (kFilled + i) & 1) != 0) pixels[i] = repeated(arguments_.a.fill);
      }
    }
    load_masked(pixels, pixel_, pixel_step, height.contains(y_) ? masks_ : 0);
    load_masked(gradients, gradient_, gradient_step, (1U << length_) - 1);

    // Too few warps are resident to hide DRAM, so each thread of a slot asks early for one position of a later row.
    constexpr int kAhead = 2;
    const int own = threadIdx.x % kBlockVectors;
    if (rows_left_ > kAhead && own < length_) {
      prefetch_to_l2(vector_at(gradient_ + kAhead * arguments_.b.strides[2], gradient_step, own));
      if (height.contains(y_ + kAhead * height.stride) && (masks_ >> own & 1) != 0)
        prefetch_to_l2(vector_at(pixel_ + kAhead * row_step, pixel_step, own));
    }
    add_run(sums, pixels, gradients, length_);
    pixel_ += row_step;
    gradient_ += arguments_.b.strides[2];
    y_ += height.stride;
    --rows_left_;
  }

 private:
  using A = typename Epilogue::Product::A;
  using B = typename Epilogue::Product::B;
  static constexpr int kCount = kRunPositions + kTaps - 1;
  static constexpr int kFilled = 16;

  const Arguments<Epilogue>& arguments_;
  const A* pixel_ = nullptr;
  const B* gradient_ = nullptr;
  int y_ = 0;
  int rows_left_ = 0;
  int length_ = 0;
  uint32_t masks_ = 0;  // of the pixels that exist, and from bit kFilled of those that have the padding's value
};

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
  Walk<Epilogue, kTaps> walk(arguments);
  // One loop, not two nested: the threads of a warp reach their columns' ends at different times.
#pragma unroll 1
  for (int run = first; run < end; ++run) {
    if (walk.has_ended()) walk.start_at(layout.run(run), segment, channel);
    walk.add_row(sums);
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
