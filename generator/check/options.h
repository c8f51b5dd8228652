// The meaning of @options(...).
#pragma once

#include <vector>

#include "check/model.h"

namespace opforge::gen {

Options check_options(const std::vector<syntax::Expr>& decorators);

}  // namespace opforge::gen
