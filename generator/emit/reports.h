// What the generator prints: a summary for people, and the whole project for the Python package.
#pragma once

#include <string>

#include "emit/project.h"

namespace opforge::gen {

// Each op's schema, and the kernels of each of its dtype combinations.
std::string summarize(const Library& library);

// JSON: {"ops": [{"name", "schema"}], "units": [{"source", "headers", "flags"}], "files": {path: text},
//        "derived_library": name, "derived": {op: description}}
// A unit is one run of a compiler. Besides its source and its headers it may read any file of the runtime.
std::string bundle(const Library& library, const std::vector<PlannedOp>& planned, Files files, Binding binding);

}  // namespace opforge::gen
