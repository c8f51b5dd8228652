// The meaning of @options(...).
#pragma once

#include <vector>

#include "check/model.h"

namespace opforge::gen {

Options check_options(const std::vector<syntax::Expr>& decorators);

// Refuses a pin that no GPU could meet for any of the variants. Only fusion shows that a chunked product is a pair.
void check_pin(const Definition& definition, bool is_paired);

}  // namespace opforge::gen
