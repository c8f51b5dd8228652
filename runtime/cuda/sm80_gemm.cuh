// The kernel for Ampere and later: a block per tile, cp.async into a ring of stages, ldmatrix, mma.sync.
#pragma once

#include "finish.cuh"
#include "sm80_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm80 {

struct Operand {
  Matrix matrix;
  bool transposed;
};

template <typename Epilogue>
struct Arguments {
  Operand a;
  Operand b;
  GemmTask<Epilogue> task;
};

// Eight warps, two down by four across.
template <int kRows, int kColumns>
struct Layout {
  static constexpr int kThreads = 8 * kWarpSize;
  static constexpr int kWarpRows = kRows / 2;
  static constexpr int kWarpColumns = kColumns / 4;
  static_assert(kWarpColumns == kPatchColumns);

  static constexpr int kAPanels = kRows / kPanelLines;
  static constexpr int kBPanels = kColumns / kPanelLines;
  static constexpr int kStageBytes = (kAPanels + kBPanels) * kPanelBytes;
  static constexpr int kStages = 99 * 1024 / kStageBytes;  // all that a block may have on sm_86, sm_89 and sm_120
  static constexpr int kSharedBytes = kStages * kStageBytes;
};

// One thread's share of copying an operand's panels, step after step.
template <typename T, int kPanels, int kThreads>
class PanelLoader {
 public:
  OPFORGE_DEVICE PanelLoader(const Operand& operand, const Work& work, int first_row, int rows, int k)
      : operand_(operand), line_(threadIdx.x / 8), element_(threadIdx.x % 8 * 16 / sizeof(T)) {
    const int first_k = work.first_step * kStepElements;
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
  static constexpr int kStepElements = kLineBytes / sizeof(T);

  OPFORGE_DEVICE bool transposed() const { return sizeof(T) == 2 && operand_.transposed; }

  const Operand& operand_;
  int line_;
  int element_;
  const T* next_;
  int rows_left_;
  int k_left_;
};

// Loads `kCount` times 16 rows by 32 bytes of K. A's registers go down the rows first, B's along K first.
template <typename T, bool kRowsFirst, int kCount>
OPFORGE_DEVICE void load_fragments(uint32_t (&fragments)[kCount][4], uint32_t panels, int first_row, int slice,
                                   bool transposed) {
  const int matrix = lane_index() / 8;
  const int line = lane_index() % 8;
  const int row = first_row + 8 * (kRowsFirst ? matrix % 2 : matrix / 2);
  const int k_half = 2 * slice + (kRowsFirst ? matrix / 2 : matrix % 2);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int own_row = row + 16 * i;
    if (sizeof(T) == 2 && transposed) {
      load_matrices<true>(fragments[i], panels + own_row / kPanelLines * kPanelBytes + 8 * k_half * kLineBytes +
                                            swizzled(line, own_row % kPanelLines * 2));
    } else {
      load_matrices<false>(fragments[i], panels + own_row * kLineBytes + swizzled(line, 16 * k_half));
    }
    if constexpr (kSame<T, float>) {
#pragma unroll
      for (uint32_t& word : fragments[i]) word = round_to_tf32(word);
    }
  }
}

template <typename Tile, typename Epilogue, typename Accumulator, int kSums>
OPFORGE_DEVICE void multiply_step(Accumulator (&sums)[kSums], const Arguments<Epilogue>& arguments, uint32_t stage,
                                  int warp_row, int warp_column) {
  using A = typename Epilogue::Product::A;
  using B = typename Epilogue::Product::B;
#pragma unroll
  for (int slice = 0; slice < kLineBytes / 32; ++slice) {
    uint32_t a[Tile::kWarpRows / 16][4];
    uint32_t b[Tile::kWarpColumns / 16][4];
    load_fragments<A, true>(a, stage, warp_row, slice, arguments.a.transposed);
    load_fragments<B, false>(b, stage + Tile::kAPanels * kPanelBytes, warp_column, slice, arguments.b.transposed);
#pragma unroll
    for (int i = 0; i < kSums / 4; ++i) Mma<A, B>::run(sums + 4 * i, a[i / 4], b[i % 4 / 2] + i % 2 * 2);
  }
}

template <typename Epilogue, typename Tile>
__global__ void __launch_bounds__(Tile::kThreads, 1) gemm(const __grid_constant__ Arguments<Epilogue> arguments) {
#if __CUDA_ARCH__ >= 800
  using Product = typename Epilogue::Product;
  using Accumulator = typename Product::Accumulator;
  constexpr int kSums = Tile::kWarpRows * Tile::kWarpColumns / kWarpSize;
  extern __shared__ __align__(128) uint8_t stages[];

  const GemmTask<Epilogue>& task = arguments.task;
  const Work work = task.schedule[blockIdx.x];
  const int warp = warp_index();
  const int warp_row = warp / 4 * Tile::kWarpRows;
  const int warp_column = warp % 4 * Tile::kWarpColumns;
  const auto k = static_cast<int>(task.shape.k);
  PanelLoader<typename Product::A, Tile::kAPanels, Tile::kThreads> a(arguments.a, work, work.row, task.shape.m, k);
  PanelLoader<typename Product::B, Tile::kBPanels, Tile::kThreads> b(arguments.b, work, work.column, task.shape.n, k);
  await_previous_kernel();

  // The loop starts early, to fill the ring. Each turn refills the stage that the turn before it read.
  Accumulator sums[kSums] = {};
  int filling = 0;
#pragma unroll 1
  for (int step = 1 - Tile::kStages; step < work.steps; ++step) {
    wait_for_copies<Tile::kStages - 2>();
    __syncthreads();
    if (step + Tile::kStages - 1 < work.steps) {
      const uint32_t stage = shared_address(stages) + filling * Tile::kStageBytes;
      a.load_step(stage);
      b.load_step(stage + Tile::kAPanels * kPanelBytes);
    }
    commit_copies();
    filling = filling + 1 == Tile::kStages ? 0 : filling + 1;
    if (step < 0) continue;

    const uint32_t oldest = shared_address(stages) + filling * Tile::kStageBytes;
    if constexpr (Product::kPromotes) {
      float partial[kSums] = {};
      multiply_step<Tile>(partial, arguments, oldest, warp_row, warp_column);
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums[i] += partial[i];
    } else {
      multiply_step<Tile>(sums, arguments, oldest, warp_row, warp_column);
    }
  }

  // The ring's memory now stages the results.
  __syncthreads();
  finish_fragments<1>(task, work, work.row + warp_row, work.column + warp_column, sums,
                      reinterpret_cast<Accumulator*>(stages) + warp * kPatchElements);
#endif
}

}  // namespace sm80
}  // namespace opforge
