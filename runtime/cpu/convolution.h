// A convolution on the CPU: the product's tiles, with operands packed from patches.
#pragma once

#include "../core/conv_problem.h"
#include "gemm.h"

namespace opforge OPFORGE_HIDDEN {
namespace cpu {

template <typename Product>
struct PatchOperand {
  PatchMatrix<Product> matrix;

  template <typename Sum>
  void pack(Block<Sum>& block, const Piece& piece) const {
    Patches::Place rows[kTile];
    for (int row = 0; row < piece.rows; ++row) rows[row] = matrix.row(piece.first_row + row);
    for (int k = 0; k < piece.depth; ++k) {
      const Patches::Place column = matrix.column(static_cast<int>(piece.first_k) + k);
      for (int row = 0; row < piece.rows; ++row)
        block[k][row] = to_sum<Sum>(matrix.read(rows[row], column, piece.batch.inner));
    }
  }
};

template <typename T>
struct LaidOperand {
  Laid tensor;
  Odometer summed;

  template <typename Sum>
  void pack(Block<Sum>& block, const Piece& piece) const {
    for (int k = 0; k < piece.depth; ++k) {
      const T* first = static_cast<const T*>(tensor.data) + piece.batch.inner * tensor.group_stride +
                       summed[static_cast<int>(piece.first_k) + k].offset(tensor.strides);
      for (int row = 0; row < piece.rows; ++row)
        block[k][row] = to_sum<Sum>(first[(piece.first_row + row) * tensor.channel_stride]);
    }
  }
};

inline std::vector<int> find_last_writers(const ConvProblem& problem) {
  std::vector<int> writers(problem.scatter.table_rows);
  const Odometer positions(problem.positions, problem.positions);
  for (int row = 0; problem.scatter.data != nullptr && row < count_of(problem.positions); ++row) {
    const int64_t target = problem.scatter.row_at(positions[row].offset(problem.out.strides));
    if (target >= 0) writers[target] = row;
  }
  return writers;
}

}  // namespace cpu

template <typename Epilogue>
void run_on_cpu(const Epilogue& epilogue, const ConvProblem& problem, int threads) {
  using Product = typename Epilogue::Product;
  const int* summed = Product::kSumsPositions ? problem.positions : problem.terms;
  const std::vector<int> last_writers = cpu::find_last_writers(problem);
  const cpu::PatchOperand<Product> a = {
      {patches_of(problem, problem.terms[3]), round_to<typename Product::A>(problem.fill)}};
  const cpu::LaidOperand<typename Product::B> b = {problem.b, Odometer(summed, summed)};
  cpu::multiply(output_of(epilogue, problem, problem.terms, last_writers.data()),
                shape_of(problem, problem.terms, Product::kSumsPositions), a, &b, threads);
}

}  // namespace opforge
