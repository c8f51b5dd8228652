// The .cpp file: each op's checks and dispatch, and its registration with PyTorch.
#pragma once

#include <string>
#include <vector>

#include "emit/epilogue.h"

namespace opforge::gen {

enum class Binding { kLibtorch, kStable };

struct PlannedOp {
  const Op* op;
  std::vector<Fusion> fusions;  // one for each definition
  Epilogues epilogues;
};

std::string emit_binding(const Library& library, const std::vector<PlannedOp>& ops, Binding binding);

}  // namespace opforge::gen
