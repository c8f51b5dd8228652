#include "check/library.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "check/body.h"
#include "check/signature.h"
#include "check/typing.h"
#include "support/limits.h"
#include "syntax/lexer.h"

namespace opforge::gen {
namespace {

constexpr std::string_view kDerivedMark = "opforge_backward";

// PyTorch's own namespaces, and the attributes of torch.ops itself.
constexpr std::string_view kTakenLibraryNames =
    "aten c10d c10d_functional cuda debugprims export fsdp higher_order import_module inductor load_library "
    "loaded_libraries mkl mkldnn mkldnn_prepacked onednn onnx opforge opforge_runtime prepacked prim prims profiler "
    "quantization quantized quantized_decomposed rngprims sparse static_runtime streams symm_mem torch";

void check_library_name(const std::string& name) {
  const std::string hint = "choose another name; a file's stem names its library";
  if (!is_identifier(name) || name.starts_with('_') || name.size() > kMaxNameLength || is_python_keyword(name)) {
    throw DescriptionError(std::nullopt,
                           cat('\'', name,
                               "' cannot name a library: it must be a Python name of ASCII letters, "
                               "digits and _ that starts with a letter"),
                           hint);
  }
  // pip takes no notice of capitals, or of a _ at the end, and would replace these packages.
  std::string package = name.substr(0, name.find_last_not_of('_') + 1);
  for (char& c : package) c = static_cast<char>(std::tolower(c));
  if (is_one_of(name, kTakenLibraryNames) || is_one_of(package, "torch opforge")) {
    throw DescriptionError(std::nullopt, cat("the library name '", name, "' is taken"), hint);
  }
}

Definition check_definition(const syntax::Function& function, const DTypeVariables& variables, size_t room,
                            bool is_derived) {
  check_new_name(function.name);
  if (is_one_of(function.name.text, "name NoneType Ellipsis")) {
    throw DescriptionError(function.name.span, cat("an op cannot be called '", function.name.text, '\''),
                           "torch.ops reserves the name");
  }
  Definition definition = {.quoted_signature = syntax::print_signature(function),
                           .docstring = function.docstring,
                           .signature = check_signature(function, variables)};
  definition.signature.is_derived = is_derived;
  definition.body = check_body(function, definition.signature, variables);
  definition.variants = type_variants(definition, variables, room);
  for (const syntax::Expr& decorator : function.decorators)
    definition.quoted_decorators.push_back("@" + syntax::print(decorator));
  for (const syntax::Statement& statement : function.body) definition.quoted_body.push_back(syntax::print(statement));
  return definition;
}

// What a schema records of an argument. An optional tensor's number is not part of it.
auto schema_part(const Parameter& p) {
  return std::tuple(p.name, p.kind, p.is_listed, p.keyword_only, p.list_length, p.has_default, p.default_dtype,
                    p.is_tensor() ? std::vector<Literal>() : p.default_numbers);
}

void check_same_schema(const Op& op, const Definition& added, Span name) {
  const std::string hint = "definitions of one name share a schema: the same arguments, order and defaults";
  const std::vector<Parameter>& own = added.signature.parameters;
  for (size_t i = 0; i < std::min(own.size(), op.parameters().size()); ++i) {
    if (schema_part(own[i]) == schema_part(op.parameters()[i])) continue;
    throw DescriptionError(own[i].span,
                           cat("this differs from the argument '", op.parameters()[i].name, "' of the first ", op.name),
                           hint);
  }
  if (own.size() != op.parameters().size()) {
    throw DescriptionError(
        name, cat("the first ", op.name, " has ", op.parameters().size(), " arguments, and this has ", own.size()),
        hint);
  }
  if (!op.written() && !added.body.written && added.signature.results.size() != op.result_count()) {
    throw DescriptionError(added.signature.result_span,
                           cat("every ", op.name, " must have the same number of results"));
  }
  if (added.body.written != op.written()) {
    throw DescriptionError(name, cat("every ", op.name, " must write into the same argument, or none"));
  }
}

// Sizes are numbered as they appear, since their own names mean nothing to a call.
syntax::Expr with_numbered_sizes(syntax::Expr size, const Signature& signature,
                                 std::map<std::string, size_t>& numbers) {
  if (size.kind == syntax::Expr::Kind::kName && !signature.find(size.text))
    size.text = cat('#', numbers.try_emplace(size.text, numbers.size()).first->second);
  for (syntax::Expr& child : size.children) child = with_numbered_sizes(child, signature, numbers);
  return size;
}

void check_is_reachable(const Op& op, const Definition& added, Span name) {
  const auto accepted = [](const Definition& definition, const Variant& variant) {
    std::string text;
    std::map<std::string, size_t> numbers;
    for (const Parameter& parameter : definition.signature.parameters) {
      if (parameter.has_dtype())
        text += cat(variant.dtype_of(parameter.type).name, parameter.shape.has_leading ? "...," : ",");
      for (const Size& size : parameter.shape.sizes)
        text += syntax::print(with_numbered_sizes(size.tree(), definition.signature, numbers)) + ",";
    }
    return text;
  };
  Strings earlier;
  for (const Definition& definition : op.definitions) {
    for (const Variant& variant : definition.variants) earlier.push_back(accepted(definition, variant));
  }
  for (const Variant& variant : added.variants) {
    if (std::ranges::count(earlier, accepted(added, variant)) == 0) return;
  }
  throw DescriptionError(name, cat("this would never run: an earlier ", op.name, " takes the same dtypes and shapes"),
                         "give it another name");
}

}  // namespace

Library check_library(const std::string& name, const syntax::File& file) {
  check_library_name(name);
  const DTypeVariables variables = check_variables(file);
  if (file.functions.empty()) throw DescriptionError(std::nullopt, "this description defines no op");

  Library library = {.name = name};
  size_t room = kMaxVariants;
  for (const syntax::Function& function : file.functions) {
    Definition definition = check_definition(function, variables, room, is_derived_library(name));
    room -= definition.variants.size();
    const auto op = std::ranges::find(library.ops, function.name.text, &Op::name);
    if (op == library.ops.end()) {
      library.ops.emplace_back(Op{.name = function.name.text}).definitions.push_back(std::move(definition));
    } else {
      check_same_schema(*op, definition, function.name.span);
      check_is_reachable(*op, definition, function.name.span);
      op->definitions.push_back(std::move(definition));
    }
  }
  return library;
}

bool is_derived_library(std::string_view name) { return name.find(kDerivedMark) != std::string_view::npos; }

std::string derived_library_of(const std::string& name) { return cat(name.substr(0, 80), '_', kDerivedMark); }

}  // namespace opforge::gen
