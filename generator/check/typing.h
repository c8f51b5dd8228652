// The number rules: what each value of a body is computed in, for each choice of the dtype variables.
#pragma once

#include "check/model.h"

namespace opforge::gen {

// `room` is how many more variants the description may have.
std::vector<Variant> type_variants(const Definition& definition, const DTypeVariables& variables, size_t room);

}  // namespace opforge::gen
