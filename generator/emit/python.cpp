#include "emit/python.h"

#include <algorithm>

#include "emit/convolution.h"
#include "emit/layout.h"
#include "emit/schema.h"

namespace opforge::gen {
namespace {

using Kind = Parameter::Kind;

std::string annotation(const Parameter& parameter, bool as_item) {
  switch (parameter.kind) {
    case Kind::kTensor:
      return cat(parameter.is_listed && !as_item ? "_Sequence[_Tensor]" : "_Tensor",
                 parameter.has_default ? " | None" : "");
    case Kind::kInt:
      return "int";
    case Kind::kIntList:
      return "int | _Sequence[int]";
    case Kind::kBool:
      return "bool";
    case Kind::kDType:
      return "_torch.dtype";
    default:
      return "float";
  }
}

std::string torch_dtype(const DType& dtype) { return cat("_torch.", dtype.name); }

// `as_item` is for one problem of an op that takes lists.
std::string function_head(const std::string& name, const Op& op, bool as_item) {
  const char* tensor = op.has_lists() && !as_item ? "list[_Tensor]" : "_Tensor";
  const std::string parameters = syntax::list_parameters(op.parameters(), [&](const Parameter& parameter) {
    std::string text = cat(parameter.name, ": ", annotation(parameter, as_item));
    const DType* dtype = parameter.default_dtype;
    if (parameter.has_default) text += " = " + (dtype != nullptr ? torch_dtype(*dtype) : spell_default(parameter));
    return text;
  });
  return fold(cat("def ", name, '(', parameters, ") -> ", spell_results(op, "None", tensor, "tuple[", "]"), ':'), 0,
              "        ");
}

std::string tuple_of(const Strings& items) { return cat('(', join(items, ", "), items.size() == 1 ? ",)" : ")"); }

std::string spell_size(const syntax::Expr& size, bool is_operand = false) {
  if (size.children.empty()) return size.text;
  if (size.text == "//") return cat("_divide(", spell_size(size.children[0]), ", ", spell_size(size.children[1]), ')');
  const std::string text =
      cat(spell_size(size.children[0], true), ' ', size.text, ' ', spell_size(size.children[1], true));
  return is_operand ? cat('(', text, ')') : text;
}

std::string spell_shape(const Shape& shape) {
  Strings items;
  if (shape.has_leading) {
    items.push_back(shape.least_leading_rank > 0 ? cat("*_padded(_leading, ", shape.least_leading_rank, ')')
                                                 : "*_leading");
  }
  for (const Size& size : shape.sizes) items.push_back(spell_size(size.tree()));
  return tuple_of(items);
}

Strings bind_sizes(const Signature& signature) {
  Strings lines;
  if (const Parameter* source = signature.leading_source()) {
    const int named = source->shape.named_rank();
    lines.push_back(cat("_leading = ", source->name, ".shape", named == 0 ? "" : cat("[:-", named, ']')));
  }
  for (const SizeSource& size : signature.sizes) {
    const Parameter& source = signature.parameters[size.parameter];
    const std::string dimension = cat(source.name, ".shape[", size.axis - source.shape.named_rank(), ']');
    lines.push_back(cat(size.name, " = ",
                        size.stands_alone ? dimension : cat('(', dimension, " - ", size.offset, ") // ", size.scale)));
  }
  std::map<std::string, Strings> places;
  for (const syntax::Name& name : signature.unfixed_sizes) places[name.text];
  for (const Parameter& parameter : signature.parameters) {
    for (int axis = 0; axis < parameter.shape.named_rank(); ++axis) {
      const auto place = places.find(parameter.shape.sizes[axis].text());
      if (place != places.end())
        place->second.push_back(cat('(', parameter.name, ", ", axis - parameter.shape.named_rank(), ')'));
    }
  }
  for (const auto& [name, where] : places) lines.push_back(cat(name, " = _size_if_given(", join(where, ", "), ')'));
  return lines;
}

Strings derive_sizes(const Body& body, const std::string& op) {
  if (!body.convolution || body.convolution->is_product) return {};
  Strings names;
  for (size_t axis = 0; axis < body.convolution->filter.size(); ++axis)
    names.push_back(Size::derived(static_cast<int>(axis)).text());
  Strings arguments = {op, quote(kind_name(body.convolution->kind)), spell_size(body.convolution->groups.tree())};
  for (const auto& [name, sizes] : named_parameters(*body.convolution))
    arguments.push_back(cat(name, '=', spell_shape({.sizes = sizes})));
  Strings lines = {fold(cat(join(names, ", "), " = _convolve(", join(arguments, ", "), ')'), 12)};
  for (const auto& [size, axis] : body.matched_sizes) {
    lines.push_back(cat(size.is_name() ? size.text() + " = " : "", "_check_derived(", op, ", ", quote(size.text()),
                        ", ", spell_size(size.tree()), ", ", names[axis], ')'));
  }
  return lines;
}

std::string layout_argument(const std::vector<Parameter>& parameters, const Fusion& fusion, const std::string& shape) {
  if (fusion.layout_source)
    return cat(", _keeps_channels_last(", parameters[*fusion.layout_source].name, ", ", shape, ')');
  if (!fusion.follows_operand_layout) return "";
  Strings tests;
  for (const Read& operand : fusion.operands) {
    tests.push_back(
        cat("_suggests_channels_last(", parameters[operand.parameter].name, ", ", quote(operand.axes), ')'));
  }
  return ", " + join(tests, " or ");
}

std::string emit_definition(const Definition& definition, const Fusion& fusion, const std::string& op) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  Strings typed;
  Strings ranks = {"_dtypes is not None"};
  Strings shapes;
  for (const Parameter& parameter : parameters) {
    if (parameter.has_dtype()) typed.push_back(parameter.name);
    if (parameter.is_tensor())
      shapes.push_back(cat("_has_shape(", parameter.name, ", ", spell_shape(parameter.shape), ')'));
    if (!parameter.is_required_tensor()) continue;
    ranks.push_back(
        cat(parameter.name, ".dim() ", parameter.shape.has_leading ? ">= " : "== ", parameter.shape.named_rank()));
  }
  Strings variants;
  for (const Variant& variant : definition.variants) {
    Strings dtypes;
    for (const Parameter& parameter : parameters) {
      if (parameter.has_dtype()) dtypes.push_back(torch_dtype(variant.dtype_of(parameter.type)));
    }
    Strings results;
    for (size_t i = 0; i < fusion.results.size(); ++i)
      results.push_back(torch_dtype(variant.dtype_of(definition.result_type(i))));
    variants.push_back(fold(cat(tuple_of(dtypes), ": ", tuple_of(results), ','), 8));
  }

  const std::string anchor = std::ranges::find_if(parameters, &Parameter::is_required_tensor)->name;
  Strings results;
  for (const Result& result : definition.body.results) {
    const std::string shape = spell_shape(result.shape());
    results.push_back(cat("_empty(", shape, ", _dtypes[", results.size(), "], ", anchor, ".device",
                          layout_argument(parameters, fusion, shape), ')'));
  }
  const auto condition = [](const Strings& parts, size_t indent) {
    const std::string line = cat("if ", join(parts, " and "), ':');
    return fold(line, indent) == line ? line : fold(cat("if (", join(parts, " and "), "):"), indent, "        ");
  };
  return fill("fake_definition.py", {{"signature", quote_signature(definition, "#", 4)},
                                     {"typed", tuple_of(typed)},
                                     {"variants", join(variants, "\n")},
                                     {"ranks_fit", condition(ranks, 4)},
                                     {"sizes", join(bind_sizes(definition.signature), "\n")},
                                     {"derived", join(derive_sizes(definition.body, op), "\n")},
                                     {"shapes_fit", condition(shapes, 8)},
                                     {"return", fold(cat("return", definition.body.written ? ""
                                                                   : results.size() == 1   ? " " + results[0]
                                                                                           : " " + tuple_of(results)),
                                                     12)}});
}

std::string emit_fake(const Library& library, const PlannedOp& planned) {
  const Op& op = *planned.op;
  const std::string qualified = cat(library.name, "::", op.name);
  Strings tensors;
  Strings checks;
  for (const Parameter& parameter : op.parameters()) {
    if (parameter.kind == Kind::kIntList) {
      checks.push_back(cat("_check_length(", quote(qualified), ", ", quote(parameter.name), ", ", parameter.name, ", ",
                           parameter.list_length, ')'));
    }
    if (parameter.is_tensor()) tensors.push_back(cat(quote(parameter.name), ": ", parameter.name));
  }
  Strings definitions;
  Strings signatures;
  for (size_t i = 0; i < op.definitions.size(); ++i) {
    definitions.push_back(emit_definition(op.definitions[i], planned.fusions[i], quote(qualified)));
    signatures.push_back(quote(op.definitions[i].quoted_signature) + ",");
  }
  return fill("fake_op.py", {{"head", function_head("_fake_" + op.name, op, true)},
                             {"qualified_name", qualified},
                             {"checks", join(checks, "\n")},
                             {"tensors", fold(cat("_tensors = {", join(tensors, ", "), '}'), 4)},
                             {"definitions", join(definitions, "\n")},
                             {"signatures", join(signatures, "\n")}});
}

std::string registered_fake(const Library& library, const Op& op) {
  if (!op.has_lists()) return "_fake_" + op.name;
  Strings lists;
  for (const Parameter& parameter : op.parameters()) {
    if (parameter.is_listed) lists.push_back(quote(parameter.name));
  }
  return cat("_over_lists(", quote(cat(library.name, "::", op.name)), ", _fake_", op.name, ", ", tuple_of(lists), ", ",
             op.result_count(), ')');
}

// Each line is a literal of its own, so nothing in the user's text can end it.
std::string emit_docstring(const Op& op) {
  Strings literals;
  for (const Definition& definition : op.definitions) {
    literals.push_back(quote(definition.quoted_signature + "\n"));
    if (!definition.docstring.empty()) literals.push_back(quote(cat("    ", definition.docstring, '\n')));
  }
  return cat("    (\n        ", join(literals, "\n        "), "\n    )");
}

}  // namespace

std::string emit_registrations(const Library& library, const std::vector<PlannedOp>& ops) {
  Strings fakes;
  Strings entries;
  const auto convolves = [](const Definition& definition) { return definition.body.convolution.has_value(); };
  if (std::ranges::any_of(library.ops, [&](const Op& op) { return std::ranges::any_of(op.definitions, convolves); })) {
    fakes.push_back(fill("convolution_support.py", {}));
  }
  if (std::ranges::any_of(library.ops, &Op::has_lists)) fakes.push_back(fill("list_support.py", {}));
  for (const PlannedOp& planned : ops) {
    fakes.push_back(emit_fake(library, planned));
    entries.push_back(cat(quote(planned.op->name), ": ", registered_fake(library, *planned.op), ','));
  }
  return fill("registrations.py",
              {{"library", library.name}, {"fakes", join(fakes, "\n\n")}, {"entries", join(entries, "\n")}});
}

std::string emit_package_init(const Library& library) {
  Strings exports;
  Strings names;
  for (const Op& op : library.ops) {
    exports.push_back(cat(op.name, " = _torch.ops.", library.name, '.', op.name));
    names.push_back(quote(op.name));
  }
  return fill("package_init.py",
              {{"library", library.name}, {"names", fold(join(names, ", "), 8)}, {"exports", join(exports, "\n")}});
}

std::string emit_stubs(const Library& library) {
  Strings stubs;
  for (const Op& op : library.ops) stubs.push_back(cat(function_head(op.name, op, false), '\n', emit_docstring(op)));
  return fill("stubs.pyi", {{"library", library.name}, {"stubs", join(stubs, "\n\n")}});
}

}  // namespace opforge::gen
