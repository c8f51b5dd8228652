// How the Hopper kernel's operands reach a stage: as boxes of a matrix, rows of a table, or patches of an image.
#pragma once

#include "sm80_ptx.cuh"
#include "sm90_ptx.cuh"

namespace opforge OPFORGE_HIDDEN {
namespace sm90 {

// A loader is made for one tile, and then loads its steps in order. Each of its instructions waits for the last, so
// whatever can be is worked out beforehand. A whole warp runs it, though one lane asks for each box: only then does the
// compiler keep its state in the uniform registers that TMA reads.
template <bool kTransposed, bool kShared>
class MatrixLoader {
 public:
  OPFORGE_DEVICE MatrixLoader(const Operand& operand, const Work& work, int step_elements, int row)
      : operand_(operand), policy_(cache_policy(operand.is_streamed)), step_elements_(step_elements) {
    const int first_line = static_cast<int>(blockIdx.x % kBlocks) * operand.box_rows;
    first_byte_ = first_line * kLineBytes;
    lines_ = operand.bytes / kLineBytes - first_line;
    row_ = row - operand.lines_before(row) + first_line;
    move_to(work.batch, work.k_origin + work.first_step * step_elements);
  }

  OPFORGE_DEVICE void move_to(BatchIndex batch, int k) {
    at_ = {kTransposed ? row_ : k, kTransposed ? k : row_, operand_.has_inner_batches ? batch.inner : 0,
           operand_.has_outer_batches ? batch.outer : 0};
  }

  // Only a transposed operand has several boxes, or none for the second block of a cluster.
  OPFORGE_DEVICE void load_step(uint32_t destination, uint32_t barrier) {
    const auto load_from = [&](int line) {
      Coordinates at = at_;
      at.element += line;
      if (is_elected())
        load_box<kShared>(destination + first_byte_ + line * kLineBytes, operand_.map, at, barrier, policy_);
    };
    if (!(kTransposed && kShared) || lines_ > 0) load_from(0);
    if constexpr (kTransposed) {
      const int between = kBlocks * operand_.box_rows;
#pragma unroll 1
      for (int line = between; line < lines_; line += between) load_from(line);
    }
    (kTransposed ? at_.line : at_.element) += step_elements_;
  }

 private:
  static constexpr int kBlocks = kShared ? 2 : 1;

  const Operand& operand_;
  uint64_t policy_;
  int step_elements_;
  int first_byte_;
  int lines_;  // from its first to the operand's last in the stage
  int row_;
  Coordinates at_;
};

// A convolution's B. Where the filter is read as it lies, each tap is a batch.
template <bool kTransposed, bool kShared>
class FilterLoader {
 public:
  OPFORGE_DEVICE FilterLoader(const Operand& operand, const Work& work, int step_elements, const PatchOperand& image)
      : matrix_(operand, work, step_elements, work.column),
        image_(image),
        term_(image.patches.terms[work.first_step * step_elements]),
        step_elements_(step_elements) {}

  OPFORGE_DEVICE void load_step(uint32_t destination, uint32_t barrier) {
    if (image_.b_by_taps) {
      matrix_.move_to({tap(1), tap(2)}, term_.at[3]);
      image_.patches.terms.advance(term_, step_elements_);
    }
    matrix_.load_step(destination, barrier);
  }

 private:
  OPFORGE_DEVICE int tap(int axis) const {
    return image_.reverses_taps ? image_.patches.terms.limit(axis) - 1 - term_.at[axis] : term_.at[axis];
  }

  MatrixLoader<kTransposed, kShared> matrix_;
  const PatchOperand& image_;
  Odometer::Digits term_;
  int step_elements_;
};

// TMA cannot pick rows, so a warp copies each panel of a gathered operand, four whole lines to an instruction.
template <typename T>
class RowCopier {
 public:
  OPFORGE_DEVICE RowCopier(const GatheredMatrix& matrix, BatchIndex batch, int first_row, int rows)
      : table_(matrix.table) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + half * kWarpSize + lane_index();
      const int picked = row < rows ? static_cast<int>(larger<int64_t>(matrix.pick(batch, row), -1)) : -1;
#pragma unroll
      for (int i = 0; i < kPasses / 2; ++i)
        rows_[half * kPasses / 2 + i] = __shfl_sync(~0U, picked, 4 * i + lane_index() / 8);
    }
  }

  OPFORGE_DEVICE void copy_step(uint32_t panel, int step, int k) const {
    const int byte = lane_index() % 8 * 16;
    const int first = step * kInLine<T> + byte / int{sizeof(T)};
    const int bytes = smaller<int>(larger(k - first, 0), 16 / sizeof(T)) * sizeof(T);
    const auto* column = reinterpret_cast<const uint8_t*>(static_cast<const T*>(table_.data) + (bytes > 0 ? first : 0));
    const uint32_t places[2] = {panel + swizzled(lane_index() / 8, byte), panel + swizzled(lane_index() / 8 + 4, byte)};
    // One warp must keep up with the tensor cores, and a copy of part of 16 bytes takes three times the instructions.
    if ((step + 1) * kInLine<T> <= k) {
      copy_rows<true>(places, column, bytes);
    } else {
      copy_rows<false>(places, column, bytes);
    }
  }

 private:
  static constexpr int kPasses = kPanelLines / 4;

  template <bool kIsWhole>
  OPFORGE_DEVICE void copy_rows(const uint32_t (&places)[2], const uint8_t* column, int bytes) const {
    const auto pitch = static_cast<uint32_t>(table_.row_stride * sizeof(T));
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      // Or the compiler would keep all the addresses, for which the producers lack the registers.
      int row = rows_[i];
      asm volatile("" : "+r"(row));
      const uint32_t to = places[i % 2] + i / 2 * 8 * kLineBytes;
      const uint8_t* from = column + uint64_t{pitch} * static_cast<uint32_t>(larger(row, 0));
      if constexpr (kIsWhole) {
        sm80::copy_async_or_zero(to, from, row >= 0);
      } else {
        sm80::copy_async(to, from, row >= 0 ? bytes : 0);
      }
    }
  }

  const Matrix& table_;
  int rows_[kPasses];
};

// A box is a run of positions by a line of one tap's channels. Usually the tile fixes the positions and the steps
// go through the terms; for a filter's gradient each panel fixes a term, and the steps go through the positions.
template <typename Product, int kPanels, bool kIsFlat>
class PatchLoader {
 public:
  OPFORGE_DEVICE PatchLoader(const PatchOperand& operand, const Work& work)
      : operand_(operand),
        first_channel_(work.batch.inner * operand.patches.channels),
        position_(work.first_step * kStepElements) {
    const Patches& patches = operand.patches;
    if constexpr (Product::kSumsPositions) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        terms_[panel] = patches.terms[work.row + panel * kPanelLines];
        if (!terms_[panel].inside) terms_[panel] = {};  // its sums are never stored
      }
    } else {
      move_to(work.row);
      terms_[0] = patches.terms[work.first_step * kStepElements];
    }
  }

  OPFORGE_DEVICE void load_step(uint32_t destination, uint32_t barrier) {
    if constexpr (Product::kSumsPositions) {
      move_to(position_);
      position_ += kStepElements;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (panel * kPanelBytes < operand_.bytes) load(destination + panel * kPanelBytes, terms_[panel], barrier);
      }
    } else {
      load(destination, terms_[0], barrier);
      operand_.patches.terms.advance(terms_[0], kStepElements);
    }
  }

 private:
  static constexpr int kStepElements = kInLine<typename Product::A>;

  OPFORGE_DEVICE void move_to(int position) {
    const Odometer::Digits digits = operand_.patches.positions[position];
    image_ = digits.at[0];
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) {
      const Slide& slide = operand_.patches.slides[axis];
      pixel_[axis] = digits.at[axis + 1] * slide.stride - slide.padding;
    }
  }

  OPFORGE_DEVICE void load(uint32_t destination, const Odometer::Digits& term, uint32_t barrier) const {
    uint16_t tap[kSpatialAxes];
#pragma unroll
    for (int axis = 0; axis < kSpatialAxes; ++axis) tap[axis] = term.at[axis] * operand_.patches.slides[axis].dilation;
    if (is_elected())
      load_patches<kIsFlat>(destination, operand_.map, image_, pixel_, tap, first_channel_ + term.at[3], barrier);
  }

  const PatchOperand& operand_;
  int first_channel_;
  int position_;
  int image_;
  int pixel_[kSpatialAxes];
  Odometer::Digits terms_[Product::kSumsPositions ? kPanels : 1];
};

}  // namespace sm90
}  // namespace opforge
