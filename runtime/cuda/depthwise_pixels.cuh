// What both depthwise kernels do with a thread's four channels. Taps that lie a stride apart meet the same pixels, one
// position later, so a run and a segment need one row of pixels, which is loaded once.
#pragma once

#include "../kernels/small_convolutions.h"
#include "primitives.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace depthwise {

template <typename T>
using Vector = Packed<T, kChannels>;

// Those that `mask` does not name become zeros.
template <typename T, int kCount>
OPFORGE_DEVICE void load_masked(Vector<T> (&vectors)[kCount], const T* first, int64_t step, uint32_t mask) {
  const void* source = first;  // nvcc 13.0 aborts on the assumption about a pointer to fp8
#pragma unroll
  for (int i = 0; i < kCount; ++i, source = static_cast<const T*>(source) + step) {
    asm("" : "+l"(source));  // or each address would be multiplied out
    __builtin_assume(__isGlobal(source));
    vectors[i] = {};
    if ((mask >> i & 1) != 0) vectors[i] = *static_cast<const Vector<T>*>(source);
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

// The pixels that one run and one segment need, moving down the image. Which of them exist is settled once, so each
// step costs little but its loads.
template <typename Product, int kTaps>
class PixelRow {
 public:
  using A = typename Product::A;
  static constexpr int kCount = kRunPositions + kTaps - 1;

  OPFORGE_DEVICE explicit PixelRow(const PatchMatrix<Product>& matrix) : matrix_(matrix), patches_(matrix.patches) {}

  OPFORGE_DEVICE void start_at(const Patches::Place& origin, const Segment& segment, int channel) {
    const Slide* slides = patches_.slides;
    int corner[kSpatialAxes];
    first_ = static_cast<const A*>(patches_.image.data) + origin.offset + channel;
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      const int reach = segment.first.at[axis] * slides[axis].dilation;
      corner[axis] = origin.pixel[axis] + reach;
      first_ += reach * patches_.image.strides[axis + 1];
    }
    y_ = corner[1];
    masks_ = 0;
    if (slides[0].contains(corner[0])) masks_ = mask_where(corner[2], [&](int x) { return slides[2].contains(x); });
    if (patches_.has_fill && slides[0].has_value_at(corner[0]))
      masks_ |= mask_where(corner[2], [&](int x) { return slides[2].has_value_at(x); }) << kFilled;
  }

  OPFORGE_DEVICE void move_down(int rows) {
    first_ += rows * patches_.image.strides[2];
    y_ += rows;
  }

  OPFORGE_DEVICE void load(Vector<A> (&pixels)[kCount]) const {
    const Slide& height = patches_.slides[1];
    const uint32_t present = height.contains(y_) ? masks_ : 0;
    load_masked(pixels, first_, step(), present);
    if (!patches_.has_fill || !height.has_value_at(y_)) return;
    Vector<A> fill = {};
#pragma unroll
    for (int i = 0; i < kChannels; ++i) fill.fill(i, matrix_.fill);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (((masks_ >> kFilled & ~present) >> i & 1) != 0) pixels[i] = fill;
    }
  }

  // Too few warps are resident to hide DRAM, so each thread of a slot asks early for one pixel of a later row.
  OPFORGE_DEVICE void prefetch(int rows_below) const {
    const int index = threadIdx.x % kRunPositions;
    if (patches_.slides[1].contains(y_ + rows_below) && (masks_ >> index & 1) != 0)
      prefetch_to_l2(first_ + rows_below * patches_.image.strides[2] + index * step());
  }

 private:
  static constexpr int kFilled = 16;

  OPFORGE_DEVICE int64_t step() const { return patches_.slides[2].stride * patches_.image.strides[3]; }

  template <typename Test>
  OPFORGE_DEVICE uint32_t mask_where(unsigned x, Test test) const {
    uint32_t mask = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i, x += patches_.slides[2].stride) mask |= test(static_cast<int>(x)) ? 1U << i : 0;
    return mask;
  }

  const PatchMatrix<Product>& matrix_;
  const Patches& patches_;
  const A* first_ = nullptr;
  int y_ = 0;
  uint32_t masks_ = 0;  // of the pixels that exist, and from bit kFilled of those that have the padding's value
};

}  // namespace depthwise
}  // namespace opforge
