// Keeps the user's names in emitted C++ wherever C++, the headers and our own code allow it.
#pragma once

#include <set>
#include <string>

#include "check/model.h"

namespace opforge::gen {

bool could_be_macro(const std::string& name);

class CppScope {
 public:
  // `wish`, or the nearest name that is safe and not yet taken.
  std::string declare(const std::string& wish);

 private:
  std::set<std::string> taken_;
};

// What a C++ caller writes: the name itself wherever that can be, and never a neighbour's.
std::string public_name(const std::string& name, const Strings& neighbours);

std::string library_namespace(const Library& library);
std::string op_namespace(const Op& op);
std::string epilogue_header(const Op& op);
std::string include_epilogue(const Op& op);
std::string kernel_source(const Library& library, const Op& op);

}  // namespace opforge::gen
