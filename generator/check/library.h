// Checks a whole description: its name, each definition, and that overloads agree.
#pragma once

#include "check/model.h"
#include "syntax/tree.h"

namespace opforge::gen {

Library check_library(const std::string& name, const syntax::File& file);

// A library of the ops that the generator derives for backward passes. They have no backward of their own.
bool is_derived_library(std::string_view name);
std::string derived_library_of(const std::string& name);

}  // namespace opforge::gen
