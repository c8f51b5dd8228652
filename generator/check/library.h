// Checks a whole description: its name, each definition, and that overloads agree.
#pragma once

#include "check/model.h"
#include "syntax/tree.h"

namespace opforge::gen {

Library check_library(const std::string& name, const syntax::File& file);

}  // namespace opforge::gen
