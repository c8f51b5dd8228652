// The sources of an export: device code for any CUDA compiler, and a header that launches it without PyTorch.
#pragma once

#include "emit/project.h"

namespace opforge::gen {

// Among them is list-kernels.cpp, a program that writes the one file still missing: the list of entries.
Files emit_export(const Library& library, const std::vector<PlannedOp>& ops);

}  // namespace opforge::gen
