#include "emit/python.h"

#include <algorithm>

#include "derive/chain.h"
#include "emit/convolution.h"
#include "emit/schema.h"
#include "emit/tables.h"
#include "emit/templates.h"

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

// A match function is `as_item`: it takes one problem of an op that takes lists.
std::string function_head(const std::string& name, const Op& op, bool as_item) {
  const std::string result =
      as_item ? "_model.Match" : spell_results(op, "None", op.has_lists() ? "list[_Tensor]" : "_Tensor", "tuple[", "]");
  const std::string parameters = syntax::list_parameters(op.parameters(), [&](const Parameter& parameter) {
    std::string text = cat(parameter.name, ": ", annotation(parameter, as_item));
    const DType* dtype = parameter.default_dtype;
    if (parameter.has_default) text += " = " + (dtype != nullptr ? torch_dtype(*dtype) : spell_default(parameter));
    return text;
  });
  return fold(cat("def ", name, '(', parameters, ") -> ", result, ':'), 0, "        ");
}

std::string spell_size(const syntax::Expr& size, bool is_operand = false) {
  if (size.children.empty()) return size.text;
  if (size.text == "//")
    return cat("_matching.divide(", spell_size(size.children[0]), ", ", spell_size(size.children[1]), ')');
  const std::string text =
      cat(spell_size(size.children[0], true), ' ', size.text, ' ', spell_size(size.children[1], true));
  return is_operand ? cat('(', text, ')') : text;
}

std::string spell_shape(const Shape& shape) {
  Strings items;
  if (shape.has_leading) {
    items.push_back(shape.least_leading_rank > 0 ? cat("*_matching.padded(_leading, ", shape.least_leading_rank, ')')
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
  for (const auto& [name, where] : places)
    lines.push_back(cat(name, " = _geometry.size_if_given(", join(where, ", "), ')'));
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
  Strings lines = {fold(cat("_sizes = _geometry.convolve(", join(arguments, ", "), ')'), 12),
                   cat(join(names, ", "), " = _sizes.result")};
  for (const auto& [size, axis] : body.matched_sizes) {
    lines.push_back(cat(size.is_name() ? size.text() + " = " : "", "_geometry.check_derived(", op, ", ",
                        quote(size.text()), ", ", spell_size(size.tree()), ", ", names[axis], ')'));
  }
  return lines;
}

std::string spell_channels_last(const Definition& definition, const Fusion& fusion) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  if (fusion.layout_source) {
    return cat("_matching.keeps_channels_last(", parameters[*fusion.layout_source].name, ", ",
               spell_shape(definition.body.results[0].shape()), ')');
  }
  if (!fusion.follows_operand_layout) return "False";
  Strings tests;
  for (const Read& operand : fusion.operands) {
    tests.push_back(
        cat("_geometry.suggests_channels_last(", parameters[operand.parameter].name, ", ", quote(operand.axes), ')'));
  }
  return join(tests, " or ");
}

std::string spell_numbers(const Definition& definition, const Fusion& fusion) {
  const Body& body = definition.body;
  std::map<std::string, std::string> numbers = {
      {"_leading", definition.signature.leading_source() != nullptr ? "_matching.rank(_leading)" : "0"}};
  for (const Step& step : fusion.steps) {
    const Value& value = body.values[step.value];
    if (value.kind != Value::Kind::kSize && (value.kind != Value::Kind::kArgument || value.is_tensor)) continue;
    numbers[key_of(definition, value)] = key_of(definition, value);
  }
  if (body.row_length) numbers["_length"] = spell_size(body.row_length->tree());
  if (body.convolution) numbers["_fill"] = "0.0";
  if (body.convolution && body.convolution->pad_value) {
    const Value& fill = body.values[*body.convolution->pad_value];
    numbers["_fill"] =
        fill.kind == Value::Kind::kLiteral ? literal_text(as_double(fill.literal), "_torch") : key_of(definition, fill);
  }
  Strings items;
  for (const auto& [key, text] : numbers) items.push_back(cat(quote(key), ": ", text));
  return cat('{', join(items, ", "), '}');
}

std::string emit_definition(const Definition& definition, const Fusion& fusion, const std::string& op,
                            const std::string& table) {
  Strings typed = {table};
  Strings ranks = {"_variant is not None"};
  Strings shapes;
  for (const Parameter& parameter : definition.signature.parameters) {
    if (parameter.has_dtype()) typed.push_back(parameter.name);
    if (parameter.is_tensor())
      shapes.push_back(cat("_matching.has_shape(", parameter.name, ", ", spell_shape(parameter.shape), ')'));
    if (!parameter.is_required_tensor()) continue;
    ranks.push_back(
        cat(parameter.name, ".dim() ", parameter.shape.has_leading ? ">= " : "== ", parameter.shape.named_rank()));
  }
  Strings results;
  for (const Result& result : definition.body.results) results.push_back(spell_shape(result.shape()));
  const Strings derived = derive_sizes(definition.body, op);
  Strings match = {table, "_variant", tuple_of(results), spell_channels_last(definition, fusion),
                   spell_numbers(definition, fusion)};
  if (!derived.empty()) match.emplace_back("_sizes");

  const auto condition = [](const Strings& parts, size_t indent) {
    const std::string line = cat("if ", join(parts, " and "), ':');
    return fold(line, indent) == line ? line : fold(cat("if (", join(parts, " and "), "):"), indent, "        ");
  };
  return fill("match_definition.py",
              {{"signature", quote_signature(definition, "#", 4)},
               {"variant", fold(cat("_variant = _matching.find_variant(", join(typed, ", "), ')'), 4)},
               {"ranks_fit", condition(ranks, 4)},
               {"sizes", join(bind_sizes(definition.signature), "\n")},
               {"derived", join(derived, "\n")},
               {"shapes_fit", condition(shapes, 8)},
               {"return", fold(cat("return _model.Match(", join(match, ", "), ')'), 12)}});
}

std::string emit_match(const Library& library, const PlannedOp& planned) {
  const Op& op = *planned.op;
  const std::string qualified = cat(library.name, "::", op.name);
  const std::string table = "_definitions_of_" + op.name;
  Strings tensors;
  Strings required;
  Strings checks;
  for (const Parameter& parameter : op.parameters()) {
    if (parameter.kind == Kind::kIntList) {
      checks.push_back(cat("_matching.check_length(", quote(qualified), ", ", quote(parameter.name), ", ",
                           parameter.name, ", ", parameter.list_length, ')'));
    }
    if (parameter.is_tensor()) tensors.push_back(cat(quote(parameter.name), ": ", parameter.name));
    if (parameter.is_required_tensor()) required.push_back(quote(parameter.name));
  }
  Strings definitions;
  Strings tables;
  for (size_t i = 0; i < op.definitions.size(); ++i) {
    definitions.push_back(
        emit_definition(op.definitions[i], planned.fusions[i], quote(qualified), cat(table, '[', i, ']')));
    tables.push_back(emit_table(op.definitions[i], planned.fusions[i], planned.backwards[i]));
  }
  const std::string check =
      cat("_matching.check_tensors(", quote(qualified), ", _tensors, required=", tuple_of(required), ')');
  return fill("match_op.py", {{"table", table},
                              {"tables", join(tables, "\n")},
                              {"head", function_head("_match_" + op.name, op, true)},
                              {"qualified_name", qualified},
                              {"check_tensors", fold(check, 4)},
                              {"checks", join(checks, "\n")},
                              {"tensors", fold(cat("_tensors = {", join(tensors, ", "), '}'), 4)},
                              {"definitions", join(definitions, "\n")}});
}

std::string emit_entry(const Library& library, const Op& op) {
  Strings names;
  Strings lists;
  for (const Parameter& parameter : op.parameters()) {
    names.push_back(quote(parameter.name));
    if (parameter.is_listed) lists.push_back(cat(quote(parameter.name), parameter.has_default ? ": False" : ": True"));
  }
  return fold(cat("_model.Op(", quote(cat(library.name, "::", op.name)), ", ", tuple_of(names), ", _definitions_of_",
                  op.name, ", _match_", op.name, lists.empty() ? "" : cat(", lists={", join(lists, ", "), '}'),
                  op.written() ? ", written=" + names[*op.written()] : "", "),"),
              4);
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

std::string emit_op_tables(const Library& library, const std::vector<PlannedOp>& ops) {
  Strings matches;
  Strings entries;
  for (const PlannedOp& planned : ops) {
    matches.push_back(emit_match(library, planned));
    entries.push_back(emit_entry(library, *planned.op));
  }
  return fill("ops.py", {{"library", library.name}, {"ops", join(matches, "\n")}, {"entries", join(entries, "\n")}});
}

std::string emit_package_init(const Library& library) {
  Strings exports;
  for (const Op& op : library.ops) exports.push_back(cat(op.name, " = _torch.ops.", library.name, '.', op.name));
  return fill("package_init.py", {{"library", library.name}, {"exports", join(exports, "\n")}});
}

std::string emit_stubs(const Library& library) {
  Strings stubs;
  for (const Op& op : library.ops) stubs.push_back(cat(function_head(op.name, op, false), '\n', emit_docstring(op)));
  return fill("stubs.pyi", {{"library", library.name}, {"stubs", join(stubs, "\n\n")}});
}

}  // namespace opforge::gen
