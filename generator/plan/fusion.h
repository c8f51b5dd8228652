// Fuses a body into one kernel: pushes every view down to the arguments, which leaves up to two products
// and a scalar program to run for each element of the result.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/model.h"

namespace opforge::gen {

// One way in which an argument lies over the result.
struct Read {
  size_t parameter = 0;
  std::string axes;         // as runtime/core/definition.h spells them
  std::vector<Part> parts;  // of each named axis
  bool by_row = true;
  bool by_column = true;  // without a product, the columns are the last axis, or run along the rows
};

// A value at one element of the result. Operands are earlier steps.
struct Step {
  ValueId value = 0;
  std::vector<size_t> operands;
  std::optional<size_t> input;  // of a tensor argument
  size_t product = 0;           // which of two
  std::string name;             // that the description gave it, if any
};

struct FusedResult {
  size_t step = 0;
  std::string axes;
  bool by_column = true;  // not so for one value in each row
};

struct Fusion {
  std::vector<FusedResult> results;
  std::vector<Read> operands;  // A, and one B or two; or none
  std::vector<Read> inputs;
  std::string convolution_axes;  // the letter of the result's axis for each of the convolution's own
  std::optional<Read> gather;    // the indices
  std::optional<Read> scatter;
  std::optional<Read> offsets;
  Ragged ragged = Ragged::kNone;
  bool follows_operand_layout = false;
  std::vector<Step> steps;
  std::optional<size_t> layout_source;  // the argument whose channels-last layout the result keeps
};

Fusion fuse(const Definition& definition);

}  // namespace opforge::gen
