// How the simt kernel's operands reach a stage, element by element: from a matrix, a table or an image.
#pragma once

#include "../core/panels.h"
#include "../core/problem.h"
#include "simt_words.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace simt {

template <typename W>
struct alignas(16) Quad {
  W words[4];
};

OPFORGE_HOST_DEVICE constexpr int pitch_of(int tile_rows) { return tile_rows + 4; }

// One thread's share of an operand's tile. Neighbouring threads follow whichever axis is denser in memory.
template <typename T, int kRows, int kThreads, int kPitch = pitch_of(kRows)>
class TileLoader {
 public:
  static constexpr int kPerWord = kIsFloat<T> ? 1 : 4;

  OPFORGE_DEVICE TileLoader(const Matrix& matrix, BatchIndex batch, int first_row, int rows, int64_t first_k)
      : matrix_(matrix), along_k_(matrix.column_stride <= matrix.row_stride || rows == 1) {
    const int row = along_k_ ? threadIdx.x / kSimtStepWords : threadIdx.x % kRows;
    word_ = along_k_ ? threadIdx.x % kSimtStepWords : threadIdx.x / kRows;
    next_ = matrix.at<const T>(batch, first_row + row, first_k + word_ * kPerWord);
    slot_ = word_ * kPitch + row;
    rows_left_ = rows - first_row - row;
  }

  // Starts the loads of a step that has `depth` elements of K. They land while the step before is multiplied.
  OPFORGE_DEVICE void fetch(int depth) {
    const int64_t stride = along_k_ ? kRowStep * matrix_.row_stride : kWordStep * kPerWord * matrix_.column_stride;
    const T* source = next_;
    int rows_left = rows_left_;
    int k_left = depth - word_ * kPerWord;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
#pragma unroll
      for (int part = 0; part < kPerWord; ++part) {
        held_[i][part] = rows_left > 0 && part < k_left ? source[part * matrix_.column_stride] : T{};
      }
      source += stride;
      rows_left -= along_k_ ? kRowStep : 0;
      k_left -= along_k_ ? 0 : kWordStep * kPerWord;
    }
    next_ += kStepElements<T> * matrix_.column_stride;
  }

  OPFORGE_DEVICE void deposit(Word<T>* tile) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      tile[slot_ + i * (along_k_ ? kRowStep : kWordStep * kPitch)] = to_word(held_[i]);
    }
  }

 private:
  static constexpr int kRowStep = kThreads / kSimtStepWords;
  static constexpr int kWordStep = kThreads / kRows;
  static constexpr int kWords = kRows * kSimtStepWords / kThreads;

  const Matrix& matrix_;
  bool along_k_;
  const T* next_;
  int word_;
  int slot_;
  int rows_left_;
  T held_[kWords][kPerWord];
};

// The same for whole steps of aligned float32, with no branch, so that its instructions can be spread among the
// multiplications. Rows past the end repeat earlier ones, and are never stored.
template <int kRows, int kThreads>
class VectorLoader {
 public:
  OPFORGE_DEVICE static bool suits(const Matrix& matrix, BatchIndex batch, int first_row, int rows, int64_t first_k) {
    const bool along_k = matrix.column_stride == 1;
    const bool has_whole_runs = first_row % kRunLength == 0 && (first_row + kRows <= rows || rows % kRunLength == 0);
    return (along_k || (matrix.row_stride == 1 && has_whole_runs)) &&
           (along_k ? matrix.row_stride : matrix.column_stride) % 4 == 0 &&
           reinterpret_cast<uint64_t>(matrix.at<const float>(batch, 0, first_k)) % sizeof(Quad<float>) == 0;
  }

  // Two threads share a run, where there are enough. Along K, their transposed stores then fall in different banks.
  OPFORGE_DEVICE VectorLoader(const Matrix& matrix, BatchIndex batch, int first_row, int rows, int64_t first_k)
      : along_k_(matrix.column_stride == 1), to_next_step_(kSimtStepWords * matrix.column_stride) {
    const int in_run = threadIdx.x % kRunThreads * 4;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int run = (threadIdx.x + i * kThreads) / kRunThreads;
      const int row = along_k_ ? run : run % (kRows / kRunLength) * kRunLength;
      const int word = along_k_ ? 0 : run / (kRows / kRunLength);
      const int read_row = smaller(first_row + row, rows - (along_k_ ? 1 : kRunLength));
      next_[i] = matrix.at<const float>(batch, read_row, first_k + word) + in_run;
      slots_[i] = word * kPitch + row + in_run * (along_k_ ? kPitch : 1);
    }
  }

  OPFORGE_DEVICE void fetch(bool moves_on) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      next_[i] += moves_on ? to_next_step_ : 0;
#pragma unroll
      for (int half = 0; half < kVectors; ++half)
        held_[i][half] = reinterpret_cast<const Quad<float>*>(next_[i])[2 * half];
    }
  }

  OPFORGE_DEVICE void deposit(float* tile) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      deposit_vector<0>(shared_address(tile + slots_[i]), held_[i][0]);
      if constexpr (kVectors == 2) deposit_vector<kRunLength / 2>(shared_address(tile + slots_[i]), held_[i][1]);
    }
  }

 private:
  static constexpr int kPitch = pitch_of(kRows);
  static constexpr int kRunLength = kSimtStepWords;
  static constexpr int kRunThreads = larger(kThreads / kRows, 2);
  static constexpr int kVectors = 4 / kRunThreads;  // of a run, for each of them
  static constexpr int kRuns = kRunThreads * kRows / kThreads;

  template <int kInRun>
  OPFORGE_DEVICE void deposit_vector(uint32_t slot, const Quad<float>& vector) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @!p st.shared.v4.f32 [%0 + %6], {%2, %3, %4, %5}; "
        "@p st.shared.f32 [%0 + %7], %2; @p st.shared.f32 [%0 + %7 + %8], %3; "
        "@p st.shared.f32 [%0 + %7 + 2 * %8], %4; @p st.shared.f32 [%0 + %7 + 3 * %8], %5; }" ::"r"(slot),
        "r"(+along_k_), "f"(vector.words[0]), "f"(vector.words[1]), "f"(vector.words[2]), "f"(vector.words[3]),
        "n"(4 * kInRun), "n"(4 * kInRun * kPitch), "n"(4 * kPitch)
        : "memory");
  }

  bool along_k_;
  int64_t to_next_step_;
  const float* next_[kRuns];
  int slots_[kRuns];
  Quad<float> held_[kRuns][kVectors];
};

// The same for the rows of a table. Neighbouring threads follow K.
template <typename T, int kRows, int kThreads>
class GatherLoader {
 public:
  OPFORGE_DEVICE GatherLoader(const GatheredMatrix& matrix, BatchIndex batch, int first_row, int rows, int64_t first_k)
      : stride_(matrix.table.column_stride), next_k_(first_k + word() * kPerWord) {
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      rows_[i] = first_row + row(i) < rows ? matrix.row<T>(batch, first_row + row(i)) : nullptr;
  }

  OPFORGE_DEVICE void fetch(int depth) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
#pragma unroll
      for (int part = 0; part < kPerWord; ++part) {
        const bool exists = rows_[i] != nullptr && word() * kPerWord + part < depth;
        held_[i][part] = exists ? rows_[i][(next_k_ + part) * stride_] : T{};
      }
    }
    next_k_ += kSimtStepWords * kPerWord;
  }

  OPFORGE_DEVICE void deposit(Word<T>* tile) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) tile[word() * pitch_of(kRows) + row(i)] = to_word(held_[i]);
  }

 private:
  static constexpr int kPerWord = TileLoader<T, kRows, kThreads>::kPerWord;
  static constexpr int kWords = kRows * kSimtStepWords / kThreads;

  OPFORGE_DEVICE static int word() { return threadIdx.x % kSimtStepWords; }
  OPFORGE_DEVICE static int row(int i) { return (threadIdx.x + i * kThreads) / kSimtStepWords; }

  int64_t stride_;
  int64_t next_k_;
  const T* rows_[kWords];
  T held_[kWords][kPerWord];
};

// The same for patches. A thread keeps one row, and its neighbours take the next words of K.
template <typename Product, int kRows, int kThreads>
class PatchLoader {
 public:
  using T = typename Product::A;

  OPFORGE_DEVICE PatchLoader(const PatchMatrix<Product>& matrix, BatchIndex batch, int first_row, int /*rows*/,
                             int64_t first_k)
      : matrix_(matrix),
        row_(matrix.row(first_row + threadIdx.x / kRowThreads)),
        group_(batch.inner),
        next_k_(static_cast<int>(first_k) + threadIdx.x % kRowThreads * kPerWord) {}

  // Places past the end of K read as 0 by themselves.
  OPFORGE_DEVICE void fetch(int /*depth*/) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
#pragma unroll
      for (int part = 0; part < kPerWord; ++part) {
        held_[i][part] = matrix_.read(row_, matrix_.column(next_k_ + i * kRowThreads * kPerWord + part), group_);
      }
    }
    next_k_ += kSimtStepWords * kPerWord;
  }

  OPFORGE_DEVICE void deposit(Word<T>* tile) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      tile[(i * kRowThreads + threadIdx.x % kRowThreads) * pitch_of(kRows) + threadIdx.x / kRowThreads] =
          to_word(held_[i]);
    }
  }

 private:
  static constexpr int kPerWord = TileLoader<T, kRows, kThreads>::kPerWord;
  static constexpr int kRowThreads = kThreads / kRows;
  static constexpr int kWords = kSimtStepWords / kRowThreads;

  const PatchMatrix<Product>& matrix_;
  Patches::Place row_;
  int group_;
  int next_k_;
  T held_[kWords][kPerWord];
};

}  // namespace simt
}  // namespace opforge
