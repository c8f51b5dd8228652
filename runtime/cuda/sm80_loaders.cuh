// How the Ampere kernel's operands reach a stage, 16 bytes to a thread: from a matrix, a table or an image.
#pragma once

#include "../kernels/families.h"
#include "sm80_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm80 {

// A transposed panel of 32-bit elements is two halves, each with a line for each k. Those four apart are neighbours,
// so that a warp's words lie in different banks.
OPFORGE_DEVICE int k_of_line(int line) { return line / 8 * 8 + line % 8 / 2 + line % 2 * 4; }

// One thread's share of copying an operand's panels, step after step.
template <typename Product, int kPanels, int kThreads>
class PanelLoader {
 public:
  OPFORGE_DEVICE PanelLoader(const Operand& operand, const Work& work, int first_row, int rows, int k)
      : operand_(operand) {
    const int first_k = work.k_origin + work.first_step * kStepElements;
    const int row = first_row + (transposed() ? element() : line());
    const int column = first_k + (!transposed() ? element() : kHasHalves ? k_of_line(line()) : line());
    next_ = operand.matrix.at<const T>(work.batch, row, column);
    rows_left_ = rows - row;
    k_left_ = k - column;
  }

  OPFORGE_DEVICE void load_step(uint32_t destination) {
    destination += swizzled(line(), element() * sizeof(T));
    if (transposed()) {
      copy_panels<true>(destination);
    } else {
      copy_panels<false>(destination);
    }
    k_left_ -= kStepElements;
  }

 private:
  using T = typename Product::A;  // B's elements are as wide
  static constexpr int kStepElements = kInLine<T>;
  static constexpr int kChunkElements = 16 / sizeof(T);
  static constexpr int kLineStep = kThreads / 8;
  static constexpr bool kHasHalves = sizeof(T) == 4;  // when it is transposed
  static_assert(!kHasHalves || kLineStep == kStepElements);

  OPFORGE_DEVICE static int line() { return threadIdx.x / 8; }
  OPFORGE_DEVICE static int element() { return threadIdx.x % 8 * kChunkElements; }
  OPFORGE_DEVICE bool transposed() const { return kReadsTransposed<Product> && operand_.transposed; }

  template <bool kTransposed>
  OPFORGE_DEVICE void copy_panels(uint32_t destination) {
    const int64_t pitch = kTransposed ? operand_.matrix.column_stride : operand_.matrix.row_stride;
#pragma unroll
    for (int first = 0; first < kPanels * kPanelLines; first += kLineStep) {
      const int k = kTransposed && !kHasHalves ? first % kPanelLines : 0;
      const int row = first - k;
      const bool exists = kTransposed ? k < k_left_ : row < rows_left_;
      const int elements = smaller(larger(kTransposed ? rows_left_ - row : k_left_, 0), kChunkElements);
      const T* source = next_ + (kTransposed ? k * pitch + row : row * pitch);
      const int bytes = exists ? elements * sizeof(T) : 0;
      copy_async(destination + first * kLineBytes, bytes > 0 ? source : operand_.matrix.data, bytes);
    }
    next_ += kTransposed ? kStepElements * pitch : kStepElements;
  }

  const Operand& operand_;
  const T* next_;
  int rows_left_;
  int k_left_;
};

// The same for the rows of a table.
template <typename T, int kPanels, int kThreads>
class GatherLoader {
 public:
  OPFORGE_DEVICE GatherLoader(const GatheredOperand& operand, const Work& work, int first_row, int rows, int k)
      : table_(operand.matrix.table.data),
        next_k_(work.first_step * kInLine<T> + threadIdx.x % 8 * 16 / sizeof(T)),
        k_(k) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = first_row + i * kLineStep + threadIdx.x / 8;
      rows_[i] = row < rows ? operand.matrix.template row<T>(work.batch, row) : nullptr;
    }
  }

  OPFORGE_DEVICE void load_step(uint32_t destination) {
    destination += swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
    const int elements = smaller<int>(larger(k_ - next_k_, 0), 16 / sizeof(T));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int bytes = rows_[i] != nullptr ? elements * sizeof(T) : 0;
      copy_async(destination + i * kLineStep * kLineBytes, bytes > 0 ? rows_[i] + next_k_ : table_, bytes);
    }
    next_k_ += kInLine<T>;
  }

 private:
  static constexpr int kLineStep = kThreads / 8;
  static constexpr int kRows = kPanels * kPanelLines / kLineStep;

  const void* table_;
  int next_k_;
  int k_;
  const T* rows_[kRows];
};

// The same for patches. A line is a position, and its 16 bytes are channels of one tap, so a thread keeps the places
// that the tile fixes, and finds the others at each step.
template <typename Product, int kPanels, int kThreads>
class PatchLoader {
 public:
  OPFORGE_DEVICE PatchLoader(const PatchOperand& operand, const Work& work, int first_row, int /*rows*/, int /*k*/)
      : operand_(operand), group_(work.batch.inner) {
    const int line = threadIdx.x / 8;
    const int element = threadIdx.x % 8 * kChunkElements;
    next_k_ = work.first_step * kStepElements + (kTransposed ? line : element);
#pragma unroll
    for (int i = 0; i < kFixed; ++i) {
      fixed_[i] = kTransposed ? operand.patches.term(first_row + i * kPanelLines + element)
                              : operand.patches.position(first_row + i * kLineStep + line);
    }
  }

  OPFORGE_DEVICE void load_step(uint32_t destination) {
    destination += swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
    if (Product::kGathers || operand_.patches.has_fill) {
      copy_patches<false>(destination);
    } else {
      copy_patches<true>(destination);
    }
    next_k_ += kStepElements;
  }

 private:
  using T = typename Product::A;
  static constexpr bool kTransposed = Product::kSumsPositions;
  static constexpr int kChunkElements = 16 / sizeof(T);
  static constexpr int kStepElements = kInLine<T>;
  static constexpr int kLineStep = kThreads / 8;
  static constexpr int kFixed = kTransposed ? kPanels : kPanels * kPanelLines / kLineStep;

  // An image with no index and no padding value takes half the instructions.
  template <bool kIsBare>
  OPFORGE_DEVICE void copy_patches(uint32_t destination) const {
    const Patches& patches = operand_.patches;
    const T* image = static_cast<const T*>(patches.image.data) + group_ * patches.image.group_stride;
#pragma unroll
    for (int pass = 0; pass < (kTransposed ? kPanelLines / kLineStep : 1); ++pass) {
      const Patches::Place moving = kTransposed ? patches.position(next_k_ + pass * kLineStep) : patches.term(next_k_);
#pragma unroll
      for (int i = 0; i < kFixed; ++i) {
        const int channel = (kTransposed ? fixed_[i] : moving).channel;
        const T* source = kIsBare ? image + moving.offset + channel + fixed_[i].offset
                                  : patches.find(fixed_[i], moving, group_, static_cast<const T*>(operand_.fill));
        const bool exists = kIsBare ? patches.is_inside(fixed_[i], moving) : source != nullptr;
        const int line = kTransposed ? i * kPanelLines + pass * kLineStep : i * kLineStep;
        copy_async(destination + line * kLineBytes, exists ? source : image,
                   exists ? smaller(kChunkElements, patches.channels - channel) * sizeof(T) : 0);
      }
    }
  }

  const PatchOperand& operand_;
  int group_;
  int next_k_;
  Patches::Place fixed_[kFixed];
};

}  // namespace sm80
}  // namespace opforge
