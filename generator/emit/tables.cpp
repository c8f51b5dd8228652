#include "emit/tables.h"

#include "emit/templates.h"
#include "plan/partitions.h"

namespace opforge::gen {
namespace {

// One item to a line.
std::string block(std::string_view open, const Strings& items, std::string_view close) {
  constexpr size_t kDeepest = 20;
  std::string text = cat(open, '\n');
  for (const std::string& item : items) {
    const bool is_block = item.find('\n') != std::string::npos;
    for (const std::string& line : split(is_block ? item + "," : fold(item + ",", kDeepest), '\n'))
      text += cat("    ", line, '\n');
  }
  return items.empty() ? cat(open, close) : cat(text, close);
}

std::string spell_read(const std::string& key, const Read& read, const std::vector<Parameter>& parameters) {
  Strings parts;
  for (size_t axis = 0; axis < read.parts.size(); ++axis) {
    if (!read.parts[axis].is_whole())
      parts.push_back(cat('(', axis, ", ", read.parts[axis].number, ", ", read.parts[axis].count, ')'));
  }
  return cat(quote(key), ": _model.Read(", quote(parameters[read.parameter].name), ", ", quote(read.axes),
             parts.empty() ? "" : ", " + tuple_of(parts), ')');
}

std::string spell_step(const BackwardStep& step) {
  Strings arguments;
  for (const Passed& passed : step.arguments) {
    arguments.push_back(passed.is_tensor && !step.contracts ? tuple_of({quote(passed.key), quote(passed.letters)})
                                                            : quote(passed.key));
  }
  const std::string last = !step.contracts ? cat(step.result) : step.keeps_leading ? "True" : "False";
  return cat(quote(step.name), ": _model.", step.contracts ? "Contraction(" : "Call(", quote(step.op), ", ",
             tuple_of(arguments), ", ", quote(step.letters), ", ", last, ')');
}

std::string spell_variant(const Definition& definition, const Variant& variant, const Backward& backward) {
  Strings dtypes;
  for (const Parameter& parameter : definition.signature.parameters) {
    if (parameter.has_dtype()) dtypes.push_back(torch_dtype(variant.dtype_of(parameter.type)));
  }
  Strings results;
  for (const DType* dtype : definition.result_dtypes(variant)) results.push_back(torch_dtype(*dtype));
  Strings steps;
  for (const BackwardStep& step : backward.steps) steps.push_back(spell_step(step));
  Strings gradients;
  for (const auto& [read, step, refusal] : backward.gradients) {
    gradients.push_back(cat(quote(read), ": ",
                            !refusal.empty() ? cat("_model.Refusal(", quote(refusal), ')')
                            : step.empty()   ? "None"
                                             : quote(step)));
  }
  return block("_model.Variant(",
               {tuple_of(dtypes), tuple_of(results), block("{", steps, "}"), block("{", gradients, "}")}, ")");
}

std::string spell_axes(const std::map<size_t, int>& axes, const std::vector<Parameter>& parameters) {
  Strings items;
  for (const auto& [index, axis] : axes)
    items.push_back(cat(quote(parameters[index].name), ": ", axis - parameters[index].shape.named_rank()));
  return cat('{', join(items, ", "), '}');
}

void add_partitions(Strings& fields, const Definition& definition, const Fusion& fusion) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  const auto follows_leading = [](const Result& result) {
    return result.shape().has_leading && result.shape().least_leading_rank == 0;
  };
  Strings leading;
  for (const Parameter& parameter : parameters) {
    if (parameter.shape.has_leading) leading.push_back(quote(parameter.name));
  }
  if (std::ranges::all_of(definition.body.results, follows_leading)) fields.push_back("leading=" + tuple_of(leading));

  Strings partitions;
  for (const Partition& partition : find_partitions(definition, fusion)) {
    Strings results;
    for (size_t i = 0; i < partition.result_axes.size(); ++i)
      results.push_back(cat(partition.result_axes[i] - definition.body.results[i].shape().named_rank()));
    partitions.push_back(
        cat("_model.Partition(", spell_axes(partition.axes, parameters), ", ", tuple_of(results), ')'));
  }
  fields.push_back(block("partitions=(", partitions, ")"));
  if (const std::optional<SumPartition> partition = find_sum_partition(definition, fusion)) {
    Strings absent;
    for (const size_t index : partition->absent) absent.push_back(quote(parameters[index].name));
    fields.push_back(cat("sum_partition=_model.SumPartition(", spell_axes(partition->axes, parameters), ", ",
                         tuple_of(absent), ')'));
  }
}

}  // namespace

std::string tuple_of(const Strings& items) { return cat('(', join(items, ", "), items.size() == 1 ? ",)" : ")"); }

std::string torch_dtype(const DType& dtype) { return cat("_torch.", dtype.name); }

std::string emit_table(const Definition& definition, const Fusion& fusion, const std::vector<Backward>& backwards) {
  const std::vector<Parameter>& parameters = definition.signature.parameters;
  Strings typed;
  for (const Parameter& parameter : parameters) {
    if (parameter.has_dtype()) typed.push_back(quote(parameter.name));
  }
  Strings reads;
  for (size_t i = 0; i < fusion.operands.size(); ++i)
    reads.push_back(spell_read(cat("operand", i), fusion.operands[i], parameters));
  for (size_t i = 0; i < fusion.inputs.size(); ++i)
    reads.push_back(spell_read(cat("input", i), fusion.inputs[i], parameters));
  if (fusion.gather) reads.push_back(spell_read("gather", *fusion.gather, parameters));
  if (fusion.offsets) reads.push_back(spell_read("offsets", *fusion.offsets, parameters));
  Strings results;
  for (const FusedResult& result : fusion.results) results.push_back(quote(result.axes));
  Strings variants;
  for (size_t i = 0; i < backwards.size(); ++i)
    variants.push_back(spell_variant(definition, definition.variants[i], backwards[i]));

  Strings fields = {
      quote(definition.quoted_signature), "body_hash=" + quote(hash_of(join(definition.quoted_body, "\n"))),
      "typed=" + tuple_of(typed),         block("reads={", reads, "}"),
      "result_axes=" + tuple_of(results), block("variants=(", variants, ")")};
  add_partitions(fields, definition, fusion);
  return block("_model.Definition(", fields, "),");
}

}  // namespace opforge::gen
