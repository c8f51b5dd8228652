// Tokens to a tree. Python that descriptions leave out is refused here by name.
#pragma once

#include "support/source.h"
#include "syntax/tree.h"

namespace opforge::gen {

syntax::File parse(const Source& source);

}  // namespace opforge::gen
