// The meaning of @options(...).
#pragma once

#include <vector>

#include "check/model.h"

namespace opforge::gen {

Options check_options(const std::vector<syntax::Expr>& decorators);

// Only a product or a convolution has a kernel to pin.
void check_pin(const Definition& definition);

}  // namespace opforge::gen
