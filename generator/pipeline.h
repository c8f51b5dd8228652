// The whole generator: text to tree, to checked model, to fused kernels and files.
#pragma once

#include <string>

#include "check/library.h"
#include "emit/export.h"
#include "syntax/parser.h"

namespace opforge::gen {

struct Compiled {
  Library library;
  Files files;
};

// Throws DescriptionError for any mistake in the description.
inline Compiled compile(const std::string& name, const Source& source, Binding binding) {
  const syntax::File tree = parse(source);
  Library library = check_library(name, tree);
  Files files = binding == Binding::kDriver ? emit_export(library) : emit_project(library, binding);
  return {std::move(library), std::move(files)};
}

}  // namespace opforge::gen
