#include "emit/reports.h"

#include "emit/names.h"
#include "emit/schema.h"

namespace opforge::gen {
namespace {

std::string describe_kernels(const Definition& definition, const Variant& variant) {
  const std::string_view result = variant.dtype_of(definition.result_type()).name;
  if (!definition.body.product) {
    Strings tensors;
    for (const Parameter& parameter : definition.signature.parameters) {
      if (parameter.is_tensor()) tensors.emplace_back(variant.dtype_of(parameter.type).name);
    }
    return cat(join(tensors, ", "), " -> ", result, ": elementwise (vectorised), cpu");
  }
  const DType& a = variant.dtype_of(definition.product_operand(0).type);
  const DType& b = variant.dtype_of(definition.product_operand(1).type);
  const std::optional<Convolution>& convolution = definition.body.convolution;
  const bool sums_pixels = convolution && convolution->kind == ConvKind::kWeightGradient;
  const bool on_tensor_cores = sums_pixels ? a.bytes == 2 : a.bytes <= 2 || variant.precision == Precision::kTf32;
  const bool may_be_depthwise = convolution && !convolution->groups.is_one();
  const std::string_view precision = variant.precision == Precision::kTf32   ? " as tf32"
                                     : variant.precision == Precision::kFast ? " without promotion"
                                                                             : "";
  return cat(a.name, convolution && !convolution->is_product ? " conv " : " @ ", b.name, precision, " -> ", result,
             ": ", on_tensor_cores ? "sm90 (wgmma), sm80 (mma.sync), " : "", "simt (",
             a.operands == Operands::kInt8 ? "dp4a" : "fma", "), ", may_be_depthwise ? "depthwise, " : "", "cpu");
}

}  // namespace

std::string summarize(const Library& library) {
  std::string text;
  for (const Op& op : library.ops) {
    text += cat(library.name, "::", schema_of(op), '\n');
    for (const Definition& definition : op.definitions) {
      for (const Variant& variant : definition.variants) text += cat("  ", describe_kernels(definition, variant), '\n');
    }
  }
  return text;
}

std::string bundle(const Library& library, const Files& files) {
  Strings ops;
  for (const Op& op : library.ops) {
    size_t variants = 0;
    for (const Definition& definition : op.definitions) variants += definition.variants.size();
    ops.push_back(cat("{\"name\": ", quote(op.name), ", \"schema\": ", quote(schema_of(op)),
                      ", \"kernel\": ", quote(kernel_source(op)), ", \"variants\": ", variants, '}'));
  }
  Strings entries;
  for (const auto& [path, text] : files) entries.push_back(cat(quote(path), ": ", quote(text)));
  return cat("{\"ops\": [", join(ops, ", "), "], \"files\": {", join(entries, ", "), "}}\n");
}

}  // namespace opforge::gen
