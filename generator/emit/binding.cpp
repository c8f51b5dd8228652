#include "emit/binding.h"

#include "emit/code.h"
#include "emit/convolution.h"
#include "emit/names.h"
#include "emit/schema.h"
#include "emit/templates.h"

namespace opforge::gen {
namespace {

using Kind = Parameter::Kind;

std::string constant_of(const DType& dtype, Binding binding) {
  if (binding == Binding::kDriver) return "ScalarType::" + driver_constant(dtype);
  return std::string(binding == Binding::kLibtorch ? dtype.libtorch_constant : dtype.stable_constant);
}

std::string spell_size(const syntax::Expr& size, bool is_operand) {
  if (size.kind == syntax::Expr::Kind::kInteger) return size.text;
  if (size.kind == syntax::Expr::Kind::kName)
    return is_operand ? cat("Size(", quote(size.text), ')') : quote(size.text);
  const std::string text = cat(spell_size(size.children[0], true), ' ', size.text == "//" ? "/" : size.text, ' ',
                               spell_size(size.children[1], true));
  return is_operand ? cat('(', text, ')') : text;
}

std::string spell_shape(const Shape& shape) {
  Strings items;
  if (shape.has_leading) items.push_back(quote("..."));
  for (const Size& size : shape.sizes) items.push_back(spell_size(size.tree(), false));
  return cat('{', join(items, ", "), '}');
}

std::string spell_parts(const std::vector<Part>& parts) {
  Strings items;
  for (size_t axis = 0; axis < parts.size(); ++axis) {
    if (parts[axis].is_whole()) continue;
    items.push_back(
        cat("{/*axis=*/", axis, ", /*number=*/", parts[axis].number, ", /*count=*/", parts[axis].count, '}'));
  }
  return items.empty() ? "" : cat(", {", join(items, ", "), '}');
}

std::string describe_convolution(const Convolution& convolution, const Fusion& fusion) {
  std::string text = cat("    .convolves(Convolution(ConvKind::k", kind_name(convolution.kind), ", ",
                         quote(fusion.convolution_axes), ')');
  for (const auto& [name, sizes] : named_parameters(convolution))
    text += cat("\n        .", name, '(', spell_shape({.sizes = sizes}), ')');
  return cat(text, "\n        .groups(", spell_size(convolution.groups.tree(), false), "))");
}

std::string spell_kernel(const Pair& tile, const Pair& cluster, int splits) {
  return cat("/*tile=*/{", tile[0], ", ", tile[1], "}, /*cluster=*/{", cluster[0], ", ", cluster[1], "}, /*splits=*/",
             splits);
}

std::string spell_tuned(const TunedKernel& tuned) {
  return cat("{/*multiprocessors=*/", tuned.multiprocessors, ", {", tuned.m, ", ", tuned.n, ", ", tuned.k, ", 1, ",
             tuned.batches, "}, /*inner_axes=*/{'", tuned.inner_axes[0], "', '", tuned.inner_axes[1], "'}, {Family::kS",
             tuned.family.substr(1), ", ", spell_kernel(tuned.tile, tuned.cluster, tuned.splits), "}}");
}

std::string describe_definition(const Definition& definition, const Fusion& fusion, Binding binding) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  const auto name_of = [&](size_t parameter) { return quote(parameters[parameter].name); };
  const auto spell_read = [&](const Read& read) {
    return cat(name_of(read.parameter), ", ", quote(read.axes), spell_parts(read.parts));
  };
  Strings lines = {quote_signature(definition, "//", 6), "Definition()"};
  const auto add = [&](std::string_view builder, const auto&... arguments) {
    lines.push_back(fold(cat("    .", builder, '(', arguments..., ')'), 6, "        "));
  };

  for (const Parameter& parameter : parameters) {
    if (parameter.is_tensor()) add("tensor", quote(parameter.name), ", ", spell_shape(parameter.shape));
    if (parameter.kind == Kind::kInt) add("integer", quote(parameter.name));
    for (size_t item = 0; item < parameter.list_length; ++item) add("integer", quote(list_item_name(parameter, item)));
    if (parameter.kind == Kind::kDType) add("dtype", quote(parameter.name));
  }
  for (const SizeSource& size : definition.signature.sizes) {
    if (size.stands_alone) continue;
    add("solve", quote(size.name), ", ", name_of(size.parameter), ", /*axis=*/", size.axis, ", /*scale=*/", size.scale,
        ", /*offset=*/", size.offset);
  }
  for (size_t i = 0; i < fusion.operands.size(); ++i) add(i == 0 ? "multiplies" : "by", spell_read(fusion.operands[i]));
  if (fusion.offsets) add("groups_by", spell_read(*fusion.offsets));
  if (definition.body.convolution) lines.push_back(describe_convolution(*definition.body.convolution, fusion));
  for (const MatchedSize& matched : definition.body.matched_sizes) {
    add("matches", spell_size(matched.size.tree(), false), ", /*result_axis=*/", matched.axis);
  }
  if (fusion.gather) add("gathers", spell_read(*fusion.gather));
  if (fusion.scatter) add("scatters", spell_read(*fusion.scatter));
  for (const Read& input : fusion.inputs) add("reads", spell_read(input));

  if (definition.body.row_length) add("reduces", spell_size(definition.body.row_length->tree(), false));
  if (definition.body.written) add("writes", name_of(*definition.body.written), ", ", quote(fusion.results[0].axes));
  for (size_t i = 0; i < definition.signature.results.size(); ++i) {
    const Shape& result = definition.body.results[i].shape();
    const bool padded = result.has_leading && result.least_leading_rank > 0;
    add("returns", spell_shape(result), ", ", quote(fusion.results[i].axes),
        padded ? cat(", /*least_leading=*/", result.least_leading_rank) : "");
  }
  if (fusion.follows_operand_layout) add("keeps_operand_layout");
  if (fusion.layout_source) add("keeps_layout_of", name_of(*fusion.layout_source));

  const Options& options = definition.signature.options;
  if (options.is_batch_invariant) add("is_batch_invariant");
  if (options.pins()) add("pins", '{', spell_kernel(options.tile, options.cluster, options.splits), '}');

  for (const Variant& variant : definition.variants) {
    Strings dtypes;
    for (const Parameter& parameter : parameters) {
      if (parameter.has_dtype()) dtypes.push_back(constant_of(variant.dtype_of(parameter.type), binding));
    }
    Strings results;
    for (const DType* dtype : definition.result_dtypes(variant)) results.push_back(constant_of(*dtype, binding));
    add("variant", '{', join(dtypes, ", "), "}, ",
        results.size() == 1 ? results[0] : cat('{', join(results, ", "), '}'));
    Strings tuned;
    for (const TunedKernel& kernel : variant.tuned)
      tuned.push_back(fold("        " + spell_tuned(kernel), 6, "         "));
    if (!tuned.empty()) lines.push_back(cat("    .tuned({\n", join(tuned, ",\n"), "})"));
  }
  return join(lines, "\n") + ",";
}

std::string_view parameter_type(const Parameter& parameter) {
  switch (parameter.kind) {
    case Kind::kTensor:
      if (parameter.is_listed)
        return parameter.has_default ? "const std::optional<std::vector<Tensor>>&" : "const std::vector<Tensor>&";
      return parameter.has_default ? "const std::optional<Tensor>&" : "const Tensor&";
    case Kind::kInt:
      return "int64_t";
    case Kind::kIntList:
      return "std::vector<int64_t>";
    case Kind::kBool:
      return "bool";
    case Kind::kDType:
      return "ScalarType";
    default:
      return "double";
  }
}

std::string fill_member(const Member& member, const Op& op, const Strings& names) {
  if (member.kind == Member::Kind::kSize) return cat("_call.size(", quote(member.size), ')');
  const Parameter& parameter = op.parameters()[member.parameter];
  const std::string& name = names[member.parameter];
  if (member.kind == Member::Kind::kPresence)
    return parameter.is_listed ? name + ".has_value()" : cat("to_argument(", name, ").present");
  if (parameter.kind == Kind::kIntList) return cat(name, '[', member.list_item, ']');
  if (parameter.kind != Kind::kScalar || member.type == "double") return name;
  if (member.type == "float") return cat("static_cast<float>(", name, ')');
  return cat("exact_integer<", member.type, ">(", quote(parameter.name), ", ", name, ')');
}

std::string pad_value_argument(const Body& body, const Op& op, const Strings& names) {
  if (!body.convolution || !body.convolution->pad_value) return "";
  const Value& value = body.values[*body.convolution->pad_value];
  std::string text = spell(value.literal, "double").text;
  if (value.kind == Value::Kind::kArgument) {
    const bool is_item = op.parameters()[value.parameter].kind == Kind::kIntList;
    text = cat("static_cast<double>(", names[value.parameter], is_item ? cat('[', value.list_item, ']') : "", ')');
  }
  return ", /*pad_value=*/" + text;
}

std::string emit_dispatch(const PlannedOp& planned, const Strings& names) {
  const std::optional<size_t> written = planned.op->written();
  const std::vector<EpilogueUse>& uses = planned.epilogues.uses;
  Strings pad_values;
  for (const Definition& definition : planned.op->definitions) {
    pad_values.resize(pad_values.size() + definition.variants.size(),
                      pad_value_argument(definition.body, *planned.op, names));
  }
  Strings lines;
  for (size_t variant = 0; variant < uses.size(); ++variant) {
    Strings members;
    for (const Member& member : uses[variant].members) members.push_back(fill_member(member, *planned.op, names));
    const std::string epilogue = cat(uses[variant].type, '{', join(members, ", "), '}');
    const bool has_sizes = std::ranges::count(uses[variant].members, Member::Kind::kSize, &Member::kind) > 0;
    const std::string call =
        planned.op->has_lists()
            ? cat("return _calls.compute([&](const Call&", has_sizes ? " _call" : "", ") { return ", epilogue, "; });")
            : cat("return _call.", written ? cat("write(", names[*written], ", ") : "compute(", epilogue,
                  pad_values[variant], ");");
    if (uses.size() == 1) return fold(call, 4);
    lines.push_back(variant + 1 < uses.size() ? cat("  case ", variant, ':') : "  default:");
    lines.push_back(fold("    " + call, 4, "        "));
  }
  return cat("switch (", planned.op->has_lists() ? "_calls" : "_call", ".variant()) {\n", join(lines, "\n"), "\n}");
}

struct OpSections {
  Strings includes;
  Strings functions;
  Strings registrations;
};

std::string fill_binding(const Library& library, const OpSections& sections, Binding binding) {
  Strings schemas;
  for (const Op& op : library.ops) schemas.push_back(cat("library.def(", quote(schema_of(op)), ");"));
  Strings dtype_names;
  for (const DType& dtype : all_dtypes()) {
    dtype_names.push_back(cat("case ", constant_of(dtype, binding), ": return ", quote(dtype.name), ';'));
  }
  const bool stable = binding == Binding::kStable;
  return fill("binding.cpp", {{"library", library.name},
                              {"namespace", library_namespace(library)},
                              {"adapter", stable ? "stable" : "libtorch"},
                              {"library_macro", stable ? "STABLE_TORCH_LIBRARY" : "TORCH_LIBRARY"},
                              {"undefine", could_be_macro(library.name) ? "#undef " + library.name : ""},
                              {"includes", join(sections.includes, "\n")},
                              {"dtype_names", join(dtype_names, "\n")},
                              {"ops", join(sections.functions, "\n")},
                              {"registrations", join(sections.registrations, "\n")},
                              {"schemas", join(schemas, "\n")}});
}

}  // namespace

std::string driver_constant(const DType& dtype) { return cat(dtype.name, dtype.name == "bool" ? "_" : ""); }

std::string emit_op(const Library& library, const PlannedOp& planned, Binding binding) {
  const Op& op = *planned.op;
  CppScope scope;
  Strings names;
  const bool is_exported = binding == Binding::kDriver;
  Strings declarations = is_exported ? Strings{"const Module& _module", "const Stream& _stream"} : Strings{};
  Strings arguments;
  Strings checks;
  for (const Parameter& parameter : op.parameters()) {
    const std::string& name = names.emplace_back(scope.declare(parameter.name));
    declarations.push_back(cat(parameter_type(parameter), ' ', name));
    if (parameter.has_dtype() || parameter.kind == Kind::kInt)
      arguments.push_back(cat(parameter.is_listed ? "CallList::items(" : "to_argument(", name, ')'));
    if (!is_exported && parameter.is_required_tensor() && !parameter.is_listed)
      checks.push_back(cat("check_given(", quote(parameter.name), ", ", name, ");"));
    if (parameter.kind != Kind::kIntList) continue;
    for (size_t item = 0; item < parameter.list_length; ++item)
      arguments.push_back(cat("to_argument(", name, '[', item, "])"));
    checks.push_back(cat("check_length(", quote(parameter.name), ", ", name, ", ", parameter.list_length, ");"));
  }
  Strings definitions;
  for (size_t i = 0; i < op.definitions.size(); ++i) {
    definitions.push_back(describe_definition(op.definitions[i], planned.fusions[i], binding));
  }
  return fill(
      "binding_op.cpp",
      {{"namespace", op_namespace(op)},
       {"head",
        fold(cat(is_exported ? "inline " : "",
                 spell_results(op, "void", op.has_lists() ? "std::vector<Tensor>" : "Tensor", "std::tuple<", ">"),
                 " run(", join(declarations, ", "), ") {"),
             0)},
       {"qualified_name", cat(library.name, "::", op.name)},
       {"definitions", join(definitions, "\n")},
       {"checks", join(checks, "\n")},
       {"arguments",
        fold(cat("const ", op.has_lists() ? "List" : "", "Argument _arguments[] = {", join(arguments, ", "), "};"), 4)},
       {"call", op.has_lists() ? "CallList _calls" : "Call _call"},
       {"placement", is_exported ? ", _module, _stream" : ""},
       {"dispatch", emit_dispatch(planned, names)}});
}

std::string emit_binding(const Library& library, const std::vector<PlannedOp>& ops, Binding binding) {
  OpSections sections;
  for (const PlannedOp& planned : ops) {
    sections.includes.push_back(include_epilogue(*planned.op));
    sections.functions.push_back(emit_op(library, planned, binding));
    sections.registrations.push_back(
        cat("kernels->add<&", op_namespace(*planned.op), "::run>(", quote(planned.op->name), ");"));
  }
  return fill_binding(library, sections, binding);
}

std::string emit_binding_part(const Library& library, const PlannedOp& planned) {
  return fill("binding_part.cpp", {{"library", library.name},
                                   {"namespace", library_namespace(library)},
                                   {"include", include_epilogue(*planned.op)},
                                   {"function", emit_op(library, planned, Binding::kStable)},
                                   {"op_namespace", op_namespace(*planned.op)},
                                   {"op", planned.op->name}});
}

std::string emit_binding_without_ops(const Library& library) {
  OpSections sections;
  for (const Op& op : library.ops) {
    sections.functions.push_back(cat("void ", op_namespace(op), "_register(Kernels& kernels);"));
    sections.registrations.push_back(cat(op_namespace(op), "_register(*kernels);"));
  }
  return fill_binding(library, sections, Binding::kStable);
}

}  // namespace opforge::gen
