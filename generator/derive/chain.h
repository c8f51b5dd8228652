// The chain rule, on an op's scalar program: what each sum and each input gets from one element of the results.
#pragma once

#include <optional>
#include <vector>

#include "derive/frame.h"

namespace opforge::gen {

struct Chain {
  Program program;
  std::vector<std::optional<Symbol>> of_sums;  // nothing where the gradient is 0
  std::vector<std::optional<Symbol>> of_inputs;
};

// "" or a decorator's line.
std::string options_of(const Variant& variant);

// How a backward pass finds a scalar or a size that the body reads.
std::string key_of(const Definition& definition, const Value& number);

Chain apply_chain_rule(const Definition& definition, const Variant& variant, const Fusion& fusion, const Frame& frame);

}  // namespace opforge::gen
