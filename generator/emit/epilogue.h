// The only arithmetic that is generated: a struct for each op that the CPU and GPU kernels both call.
#pragma once

#include <string>
#include <vector>

#include "check/model.h"
#include "plan/fusion.h"

namespace opforge::gen {

// A member of an epilogue, which the binding fills from the call.
struct Member {
  enum class Kind { kScalar, kSize, kPresence };
  Kind kind = Kind::kScalar;
  std::string size;
  size_t parameter = 0;
  size_t list_item = 0;
  std::string type;
  std::string name;
};

struct EpilogueUse {
  std::string type;  // Epilogue2<float16>
  std::vector<Member> members;
};

struct Epilogues {
  std::string code;
  std::vector<EpilogueUse> uses;  // one for each variant of each definition, in order
};

// Variants whose code differs only in their dtypes share a template. `fusions` has one for each definition.
Epilogues emit_epilogues(const Op& op, const std::vector<Fusion>& fusions);

}  // namespace opforge::gen
