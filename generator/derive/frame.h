// The axes over which a backward pass runs. Every tensor is passed as a view with its axes in one order, so that a
// derived description needs no views of its own.
#pragma once

#include <string>

#include "derive/program.h"
#include "plan/fusion.h"

namespace opforge::gen {

class Frame {
 public:
  Frame(const Definition& definition, const Fusion& fusion);

  // A product's batches, then m and n; a convolution's own order; or the results' axes, then k along the rows.
  const std::string& order() const { return order_; }
  bool has_leading() const { return has_leading_; }

  // Whether the axis can be longer than 1. A product always has m and n, and a convolution all of its axes.
  bool is_real(char letter) const { return real_.find(letter) != std::string::npos; }

  // Those of `order` that a tensor varies along. A group's item is passed once for each of its rows.
  std::string letters_of(const Read& read) const;

  // "[..., M, 1]" for a tensor that has `letters`, of those in `order`.
  std::string shape_of(std::string_view order, std::string_view letters, bool has_leading) const;

 private:
  std::string order_;
  std::string real_;
  bool has_leading_;
  bool has_ragged_rows_;
  std::map<char, std::string> names_;
};

// A convolution joins three tensors. Each is the gradient, or the result, that the other two give.
enum class ConvRole { kImage, kFilter, kOutput };

ConvRole role_of_result(ConvKind kind);
ConvRole role_of_operand(ConvKind kind, size_t operand);

// Computes one role from the others, which are passed under the given keys.
Symbol convolve(Program& program, ConvRole wanted, size_t rank, const std::map<ConvRole, Passed>& passed,
                const std::map<ConvRole, const DType*>& dtypes);

}  // namespace opforge::gen
