// The meaning of everything outside bodies: dtype variables, arguments, options and result types.
#pragma once

#include <optional>

#include "check/model.h"
#include "syntax/tree.h"

namespace opforge::gen {

DTypeVariables check_variables(const syntax::File& file);

Signature check_signature(const syntax::Function& function, const DTypeVariables& variables);

// `float16`, `torch.half` or `T`.
TypeName check_type_name(const syntax::Expr& expr, const DTypeVariables& variables);

// Refuses a dtype variable that no call would give a value.
void check_is_fixed(const TypeName& type, const Signature& signature, Span span);

[[noreturn]] void refuse_unfixed_size(const syntax::Name& name);

// Refuses a name that the user may not declare.
void check_new_name(const syntax::Name& name);

// A number, True or False, perhaps negated.
std::optional<Literal> as_literal(const syntax::Expr& expr);

}  // namespace opforge::gen
