// A whole project as one text, for the Python package to build.
#pragma once

#include <string>

#include "emit/project.h"

namespace opforge::gen {

// JSON: {"library": name, "ops": [{"name", "schema"}], "units": [{"source", "headers", "flags"}],
//        "shortcuts": unit or null, "files": {path: text}, "derived": {op: description}}
// A unit is one run of a compiler. Besides its source and its headers it may read any file of the runtime.
std::string bundle(const Library& library, const std::vector<PlannedOp>& planned, Files files, Binding binding);

}  // namespace opforge::gen
