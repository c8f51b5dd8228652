// How the Ampere kernel's operands reach a stage, 16 bytes to a thread: from a matrix, a table or an image.
#pragma once

#include "../kernels/families.h"
#include "sm80_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm80 {

// One thread's share of copying an operand's panels, step after step.
template <typename T, int kPanels, int kThreads>
class PanelLoader {
 public:
  OPFORGE_DEVICE PanelLoader(const Operand& operand, const Work& work, int first_row, int rows, int k)
      : operand_(operand), line_(threadIdx.x / 8), element_(threadIdx.x % 8 * 16 / sizeof(T)) {
    const int first_k = work.k_origin + work.first_step * kStepElements;
    const int row = first_row + (transposed() ? element_ : line_);
    const int column = first_k + (transposed() ? line_ : element_);
    next_ = operand.matrix.at<const T>(work.batch, row, column);
    rows_left_ = rows - row;
    k_left_ = k - column;
  }

  OPFORGE_DEVICE void load_step(uint32_t destination) {
    const Matrix& matrix = operand_.matrix;
    const int64_t line_stride = transposed() ? matrix.column_stride : matrix.row_stride;
    destination += swizzled(line_, element_ * sizeof(T));
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int rows_left = rows_left_ - panel * kPanelLines;
      const int lines_left = transposed() ? k_left_ : rows_left;
      const int elements = smaller<int>(larger(transposed() ? rows_left : k_left_, 0), 16 / sizeof(T));
#pragma unroll
      for (int line = 0; line < kPanelLines; line += kThreads / 8) {
        const int bytes = line < lines_left ? elements * sizeof(T) : 0;
        const T* source = next_ + panel * kPanelLines * matrix.row_stride + line * line_stride;
        copy_async(destination + panel * kPanelBytes + line * kLineBytes, bytes > 0 ? source : matrix.data, bytes);
      }
    }
    next_ += kStepElements * matrix.column_stride;
    k_left_ -= kStepElements;
  }

 private:
  static constexpr int kStepElements = kInLine<T>;

  OPFORGE_DEVICE bool transposed() const { return sizeof(T) == 2 && operand_.transposed; }

  const Operand& operand_;
  int line_;
  int element_;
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
    const Patches& patches = operand_.patches;
    destination += swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
#pragma unroll
    for (int pass = 0; pass < (kTransposed ? kPanelLines / kLineStep : 1); ++pass) {
      const Patches::Place moving = kTransposed ? patches.position(next_k_ + pass * kLineStep) : patches.term(next_k_);
#pragma unroll
      for (int i = 0; i < kFixed; ++i) {
        const T* source = patches.find(fixed_[i], moving, group_, static_cast<const T*>(operand_.fill));
        const int elements = smaller(kChunkElements, patches.channels - (kTransposed ? fixed_[i] : moving).channel);
        const int line = kTransposed ? i * kPanelLines + pass * kLineStep : i * kLineStep;
        copy_async(destination + line * kLineBytes, source != nullptr ? source : patches.image.data,
                   source != nullptr ? elements * sizeof(T) : 0);
      }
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

  const PatchOperand& operand_;
  int group_;
  int next_k_;
  Patches::Place fixed_[kFixed];
};

}  // namespace sm80
}  // namespace opforge
