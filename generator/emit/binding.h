// The host code: each op's checks and dispatch, and its registration with PyTorch.
#pragma once

#include <string>
#include <vector>

#include "emit/planned_op.h"

namespace opforge::gen {

enum class Binding { kLibtorch, kStable, kDriver };  // the last is an export's, without PyTorch

std::string driver_constant(const DType& dtype);

// The op's function, in a namespace of its own.
std::string emit_op(const Library& library, const PlannedOp& planned, Binding binding);

std::string emit_binding(const Library& library, const std::vector<PlannedOp>& ops, Binding binding);

// The stable binding again, in files that compile apart: one for each op, and one that registers them all.
std::string emit_binding_part(const Library& library, const PlannedOp& planned);
std::string emit_binding_without_ops(const Library& library);

}  // namespace opforge::gen
