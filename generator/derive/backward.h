// An op's backward pass: further descriptions, which take the same road as the user's, and the steps that call them.
// Nothing is saved but arguments, so a gradient that depends on the product computes it again.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "derive/program.h"
#include "plan/fusion.h"

namespace opforge::gen {

// One result of a derived op. python/opforge/_support/backward.py runs these.
struct BackwardStep {
  std::string name;
  std::string op;
  std::vector<Passed> arguments;
  std::string letters;  // of the value
  size_t result = 0;

  // A contraction sums all the axes of its two tensors but `letters`, and adds any third.
  bool contracts = false;
  bool keeps_leading = false;
};

struct Gradient {
  std::string read;     // operand0, input2
  std::string step;     // none for zeros
  std::string refusal;  // why there is none
};

struct Backward {
  std::vector<BackwardStep> steps;
  std::vector<Gradient> gradients;
};

using DerivedOps = std::map<std::string, std::string>;  // each one's text, by its name

Backward derive_backward(const Definition& definition, const Variant& variant, const Fusion& fusion, DerivedOps& ops);

// The library of `forward`'s derived ops. Each is checked alone, since together they may pass the limits of a file.
Library check_derived_ops(const std::string& forward, const DerivedOps& ops);

}  // namespace opforge::gen
