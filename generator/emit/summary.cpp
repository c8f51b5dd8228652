#include "emit/summary.h"

#include <set>
#include <tuple>

#include "check/kernels.h"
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
  const bool has_sm90 = kind_of(definition, variant).best_within(Family::kSm90) == Family::kSm90;
  return cat(definition.signature.has_lists()  ? "lists of "
             : product.ragged != Ragged::kNone ? "grouped "
                                               : "",
             a.name, convolution && !convolution->is_product ? " conv " : " @ ", b.name, precision, " -> ", result,
             ": ", has_sm90 ? "sm90 (wgmma), " : "", on_tensor_cores ? "sm80 (mma.sync), " : "", "simt (",
             a.operands == Operands::kInt8 ? "dp4a" : "fma", "), ", may_be_depthwise ? "depthwise, " : "", "cpu");
}

std::string describe_tuning(const Definition& definition, const Variant& variant) {
  const Options& options = definition.signature.options;
  std::set<std::tuple<int, int, int64_t, int, std::string>> problems;
  for (const TunedKernel& each : variant.tuned) problems.emplace(each.m, each.n, each.k, each.batches, each.inner_axes);
  const size_t count = problems.size();
  return cat(options.is_batch_invariant ? "; batch-invariant" : "", options.pins() ? "; pinned" : "",
             count == 0 ? "" : cat("; tuned for ", count, count == 1 ? " problem" : " problems"));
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

}  // namespace opforge::gen
