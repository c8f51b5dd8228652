// The gradient of a depthwise filter. A thread keeps the sums of one segment of taps, and walks down a column of runs.
#pragma once

#include "depthwise_pixels.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace depthwise {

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
  OPFORGE_DEVICE explicit Walk(const Arguments<Epilogue>& arguments) : arguments_(arguments), row_(arguments.a) {}

  OPFORGE_DEVICE bool has_ended() const { return rows_left_ == 0; }

  OPFORGE_DEVICE void start_at(const Odometer::Digits& run, const Segment& segment, int channel) {
    const Patches& patches = arguments_.a.patches;
    row_.start_at(patches.position(run), segment, channel);
    gradient_ = static_cast<const B*>(arguments_.b.data) + run.offset(arguments_.b.strides) + channel;
    rows_left_ = patches.positions.limit(2) - run.at[2];
    length_ = smaller(patches.positions.limit(3) - run.at[3], kRunPositions);
  }

  template <typename Sum>
  OPFORGE_DEVICE void add_row(Sum (&sums)[kTaps][kChannels]) {
    const int stride = arguments_.a.patches.slides[1].stride;
    const int64_t gradient_step = arguments_.b.strides[3];
    Vector<typename Row::A> pixels[Row::kCount];
    Vector<B> gradients[kRunPositions];
    row_.load(pixels);
    load_masked(gradients, gradient_, gradient_step, (1U << length_) - 1);

    constexpr int kAhead = 2;
    const int own = threadIdx.x % kRunPositions;
    if (rows_left_ > kAhead && own < length_) {
      prefetch_to_l2(gradient_ + kAhead * arguments_.b.strides[2] + own * gradient_step);
      row_.prefetch(kAhead * stride);
    }
    add_run(sums, pixels, gradients, length_);
    row_.move_down(stride);
    gradient_ += arguments_.b.strides[2];
    --rows_left_;
  }

 private:
  using Row = PixelRow<typename Epilogue::Product, kTaps>;
  using B = typename Epilogue::Product::B;

  const Arguments<Epilogue>& arguments_;
  Row row_;
  const B* gradient_ = nullptr;
  int rows_left_ = 0;
  int length_ = 0;
};

// A block's slots take all the segments, so that they share pixels through L1, and then parts of the long sum.
template <typename Epilogue, int kTaps>
OPFORGE_DEVICE void run(const SumPositions<Epilogue, kTaps>& arguments) {
  using Accumulator = typename Epilogue::Product::Accumulator;
  using Sum = typename Epilogue::Product::Sum;
  const Layout& layout = arguments.layout;
  const GemmTask<Epilogue>& task = arguments.task;
  const auto [block, slot, channel] = layout.seat(blockIdx.x, threadIdx.x);
  const int block_segments = smaller(layout.segment_count, layout.block_slots);
  const int parts = layout.block_slots / block_segments;
  const int part = slot / block_segments;
  const int index = block * layout.block_slots + slot % block_segments;
  const Segment segment = layout.segment(index);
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
        sum += held[i - base][threadIdx.x + (other - part) * block_segments * layout.slot_vectors.value()];
      Odometer::Digits term = segment.first;
      term.at[2] += i / kChannels * layout.tap_step.value();
      const int row = task.output.map.rows.number(term);
      const int column = channel + i % kChannels;
      if (column >= task.shape.n) continue;
      if (task.partials != nullptr) {
        task.partials[task.partial_index(blockIdx.y, row, column)] = sum;
      } else {
        task.output.store({static_cast<Accumulator>(sum)}, {}, task.output.locate(row), column);
      }
    }
  }
}

}  // namespace depthwise
}  // namespace opforge
