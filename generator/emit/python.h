// The Python side of a library: a table and a match function for each op, and type stubs.
#pragma once

#include <string>
#include <vector>

#include "emit/binding.h"

namespace opforge::gen {

std::string emit_op_tables(const Library& library, const std::vector<PlannedOp>& ops);
std::string emit_package_init(const Library& library);
std::string emit_stubs(const Library& library);

}  // namespace opforge::gen
