// The statements of a body: locals, then one return or one write.
#pragma once

#include "check/model.h"
#include "syntax/tree.h"

namespace opforge::gen {

Body check_body(const syntax::Function& function, const Signature& signature, const DTypeVariables& variables);

}  // namespace opforge::gen
