#include "emit/reports.h"

#include "emit/layout.h"
#include "emit/names.h"
#include "emit/schema.h"

namespace opforge::gen {
namespace {

std::string describe_kernels(const Definition& definition, const Variant& variant) {
  Strings results;
  for (const DType* dtype : definition.result_dtypes(variant)) results.emplace_back(dtype->name);
  const std::string result = join(results, ", ");
  if (!definition.body.product) {
    Strings tensors;
    for (const Parameter& parameter : definition.signature.parameters) {
      if (parameter.is_tensor()) tensors.emplace_back(variant.dtype_of(parameter.type).name);
    }
    return cat(join(tensors, ", "), " -> ", result, definition.body.runs_by_rows() ? ": rows" : ": elementwise",
               " (vectorised), cpu");
  }
  const DType& a = variant.dtype_of(definition.product_operand(0).type);
  const DType& b = variant.dtype_of(definition.product_operand(1).type);
  const std::optional<Convolution>& convolution = definition.body.convolution;
  const bool on_tensor_cores = definition.runs_on_tensor_cores(variant);
  const bool may_be_depthwise = convolution && !convolution->groups.is_one();
  const std::string_view precision = variant.precision == Precision::kTf32   ? " as tf32"
                                     : variant.precision == Precision::kFast ? " without promotion"
                                                                             : "";
  const Value& product = definition.body.values[*definition.body.product];
  const bool gathers = definition.body.is_gathered(product.operands[0]);
  const bool has_sm90 = on_tensor_cores && (!gathers || (a.bytes <= 2 && !convolution));
  return cat(definition.signature.has_lists()  ? "lists of "
             : product.ragged != Ragged::kNone ? "grouped "
                                               : "",
             a.name, convolution && !convolution->is_product ? " conv " : " @ ", b.name, precision, " -> ", result,
             ": ", has_sm90 ? "sm90 (wgmma), " : "", on_tensor_cores ? "sm80 (mma.sync), " : "", "simt (",
             a.operands == Operands::kInt8 ? "dp4a" : "fma", "), ", may_be_depthwise ? "depthwise, " : "", "cpu");
}

std::string describe_tuning(const Definition& definition, const Variant& variant) {
  const Options& options = definition.signature.options;
  const size_t shapes = variant.tuned.size();
  return cat(options.is_batch_invariant ? "; batch-invariant" : "", options.pins() ? "; pinned" : "",
             shapes == 0 ? "" : cat("; tuned for ", shapes, shapes == 1 ? " problem" : " problems"));
}

std::string describe_unit(const std::string& source, const Strings& headers, const Strings& flags = {}) {
  const auto list = [](Strings items) {
    for (std::string& item : items) item = quote(item);
    return cat('[', join(items, ", "), ']');
  };
  return cat("{\"source\": ", quote(source), ", \"headers\": ", list(headers), ", \"flags\": ", list(flags), '}');
}

// LibTorch's headers take so long to compile that its binding stays whole.
Strings add_units(const Library& library, const std::vector<PlannedOp>& ops, Files& files, Binding binding) {
  Strings units;
  Strings epilogues;
  for (const PlannedOp& planned : ops) {
    const Strings own = {epilogues.emplace_back(epilogue_header(*planned.op))};
    for (const KernelInstance& instance : planned.instances) {
      const Strings flags = {cat("-DOPFORGE_ONLY_VARIANT=", instance.variant), "-DOPFORGE_SM90_APART"};
      units.push_back(describe_unit(kernel_source(library, *planned.op), own, flags));
      if (!instance.on_tensor_cores) continue;
      const std::string part = cat(planned.op->name, "-sm90-", instance.variant, ".cu");
      const std::string epilogue =
          cat(library_namespace(library), "::", op_namespace(*planned.op), "::", instance.epilogue);
      files[part] = fill("sm90_part.cu", {{"library", library.name}, {"header", own[0]}, {"epilogue", epilogue}});
      units.push_back(describe_unit(part, own));
    }
    if (binding != Binding::kStable) continue;
    const std::string part = planned.op->name + "-binding.cpp";
    files[part] = emit_binding_part(library, planned);
    units.push_back(describe_unit(part, own));
  }
  const std::string source = library.name + ".cpp";
  if (binding == Binding::kStable) files[source] = emit_binding_without_ops(library);
  units.push_back(describe_unit(source, binding == Binding::kStable ? Strings{} : epilogues));
  return units;
}

}  // namespace

std::string summarize(const Library& library) {
  std::string text;
  for (const Op& op : library.ops) {
    text += cat(library.name, "::", schema_of(op), '\n');
    for (const Definition& definition : op.definitions) {
      for (const Variant& variant : definition.variants)
        text += cat("  ", describe_kernels(definition, variant), describe_tuning(definition, variant), '\n');
    }
  }
  return text;
}

std::string bundle(const Library& library, const std::vector<PlannedOp>& planned, Files files, Binding binding) {
  Strings ops;
  for (const Op& op : library.ops)
    ops.push_back(cat("{\"name\": ", quote(op.name), ", \"schema\": ", quote(schema_of(op)), '}'));
  const Strings units = binding == Binding::kDriver ? Strings{} : add_units(library, planned, files, binding);
  const auto object = [](const std::map<std::string, std::string>& texts) {
    Strings entries;
    for (const auto& [key, text] : texts) entries.push_back(cat(quote(key), ": ", quote(text)));
    return cat('{', join(entries, ", "), '}');
  };
  return cat("{\"ops\": [", join(ops, ", "), "], \"units\": [", join(units, ", "), "], \"files\": ", object(files),
             ", \"derived_library\": ", quote(derived_library_of(library.name)),
             ", \"derived\": ", object(derived_ops_of(planned)), "}\n");
}

}  // namespace opforge::gen
