// Binds a call's positional and keyword arguments to a function's slots, as Python would.
#pragma once

#include <span>
#include <vector>

#include "check/functions.h"
#include "syntax/tree.h"

namespace opforge::gen {

struct CallSite {
  const syntax::Expr* callee;    // a name or an attribute
  const syntax::Expr* receiver;  // the x of x.relu(), or null
  std::span<const syntax::Expr> arguments;
};

// The expression given for each slot, or null. None counts as given.
std::vector<const syntax::Expr*> bind_arguments(const CallSite& call, std::span<const Slot> slots);

// What the bound arguments lack to fit `slots`, as an error; nothing if they fit.
std::optional<DescriptionError> find_misfit(const CallSite& call, std::span<const Slot> slots,
                                            std::span<const syntax::Expr* const> bound);

// Binds a call that has no row in the table. For a slot that takes it, None is null.
std::vector<const syntax::Expr*> bind_all(const CallSite& call, const std::vector<Slot>& slots);

}  // namespace opforge::gen
