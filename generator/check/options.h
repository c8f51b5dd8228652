// The meaning of @options(...).
#pragma once

#include <vector>

#include "check/model.h"

namespace opforge::gen {

Options check_options(const std::vector<syntax::Expr>& decorators);

// Refuses a pin that no GPU could meet for any of the variants.
void check_pin(const Definition& definition);

}  // namespace opforge::gen
