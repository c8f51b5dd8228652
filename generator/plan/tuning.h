// Gives each of a library's variants its entries of a tuning file.
#pragma once

#include "check/model.h"

namespace opforge::gen {

// The Python package reads and checks the file, and passes each entry as a line:
//   OP NAME=DTYPE,... MULTIPROCESSORS M N K BATCHES INNER_AXES FAMILY ROWS COLUMNS CLUSTER_ROWS CLUSTER_COLUMNS SPLITS
// One that fits no variant or no kernel is passed over, as the description or the release may have changed since.
void apply_tuning(Library& library, const Strings& entries);

}  // namespace opforge::gen
