// All the files of a generated project.
#pragma once

#include <map>
#include <string>

#include "emit/binding.h"

namespace opforge::gen {

using Files = std::map<std::string, std::string>;  // relative path to contents

// The epilogues, and the runtime.
Files emit_headers(const Library& library, const std::vector<PlannedOp>& ops, Binding binding);

Files emit_project(const Library& library, const std::vector<PlannedOp>& ops, Binding binding);

}  // namespace opforge::gen
