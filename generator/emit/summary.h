// What `opforge check` prints.
#pragma once

#include <string>

#include "check/model.h"

namespace opforge::gen {

// Each op's schema, and the kernels of each of its dtype combinations.
std::string summarize(const Library& library);

}  // namespace opforge::gen
