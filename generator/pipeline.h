// The whole generator: text to tree, to checked model, to fused kernels and their derivatives, to files.
#pragma once

#include <string>

#include "check/library.h"
#include "emit/export.h"
#include "plan/tuning.h"
#include "syntax/parser.h"

namespace opforge::gen {

struct Compiled {
  Library library;
  std::vector<PlannedOp> ops;  // they point into the library, whose ops stay where they are when it moves
  Files files;
};

inline Compiled compile_checked(Library library, Binding binding) {
  std::vector<PlannedOp> ops = plan_ops(library);
  Files files = binding == Binding::kDriver ? emit_export(library, ops) : emit_project(library, ops, binding);
  return {std::move(library), std::move(ops), std::move(files)};
}

// Throws DescriptionError for any mistake in the description.
inline Compiled compile(const std::string& name, const Source& source, Binding binding, const Strings& tuning = {}) {
  const syntax::File tree = parse(source);
  Library library = check_library(name, tree);
  apply_tuning(library, tuning);
  return compile_checked(std::move(library), binding);
}

// The ops of a library's backward passes, as a library of their own.
inline Compiled compile_backward(const Compiled& forward, Binding binding) {
  return compile_checked(check_derived_ops(forward.library.name, derived_ops_of(forward.ops)), binding);
}

}  // namespace opforge::gen
