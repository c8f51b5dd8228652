// What the generator prints: a summary for people, and the whole project for the Python package.
#pragma once

#include <string>

#include "emit/project.h"

namespace opforge::gen {

// Each op's schema, and the kernels of each of its dtype combinations.
std::string summarize(const Library& library);

// JSON: {"ops": [{"name", "schema", "kernel", "variants"}], "files": {path: text}}
std::string bundle(const Library& library, const Files& files);

}  // namespace opforge::gen
