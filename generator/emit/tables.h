// A definition as the Python package's support code reads it: see python/opforge/_support/model.py.
#pragma once

#include <string>

#include "emit/planned_op.h"

namespace opforge::gen {

std::string tuple_of(const Strings& items);
std::string torch_dtype(const DType& dtype);

std::string emit_table(const Definition& definition, const Fusion& fusion, const std::vector<Backward>& backwards);

}  // namespace opforge::gen
