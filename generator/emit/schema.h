// How an op and its description are spelled in more than one emitted file.
#pragma once

#include <string>

#include "check/model.h"

namespace opforge::gen {

// gemm(Tensor a, Tensor b, float alpha=1.0) -> Tensor
std::string schema_of(const Op& op);

// A default as both Python and schemas write it, for anything but a dtype.
std::string spell_default(const Parameter& parameter);

// The definition's first line, as a comment that starts with `marker`.
std::string quote_signature(const Definition& definition, std::string_view marker, size_t indent);

// What the op returns, given how a language spells nothing, a tensor, and the two ends of a tuple.
std::string spell_results(const Op& op, const char* nothing, const char* tensor, const char* open, const char* close);

}  // namespace opforge::gen
