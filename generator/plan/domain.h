// The axes that an op's kernel runs over, and how each result lies on them.
#pragma once

#include <vector>

#include "check/model.h"

namespace opforge::gen {

// With reductions the last axis runs along the rows, and a result either has it or is one value for each row.
struct Domain {
  Shape shape;
  std::vector<AxisMap> result_axes;
};

Domain find_domain(const Body& body);

}  // namespace opforge::gen
