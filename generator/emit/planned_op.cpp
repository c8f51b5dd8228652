#include "emit/planned_op.h"

#include <algorithm>

#include "check/library.h"
#include "plan/pin.h"

namespace opforge::gen {
namespace {

KernelInstance instance_of(const Definition& definition, size_t variant, const std::string& epilogue) {
  const Body& body = definition.body;
  if (definition.signature.has_lists()) return {variant, epilogue, "GemmProblem", "product_list.h", true};
  if (body.convolution) return {variant, epilogue, "ConvProblem", "convolution.h"};
  if (body.runs_by_rows()) return {variant, epilogue, "RowProblem", "rows.h"};
  if (body.product) return {variant, epilogue, "GemmProblem", "product.h"};
  return {variant, epilogue, "ElementwiseProblem", "elementwise.h"};
}

PlannedOp plan_op(const Op& op) {
  PlannedOp planned = {.op = &op};
  for (const Definition& definition : op.definitions)
    check_pin(definition, planned.fusions.emplace_back(fuse(definition)));
  planned.epilogues = emit_epilogues(op, planned.fusions);
  size_t variant = 0;
  for (const Definition& definition : op.definitions) {
    for (size_t i = 0; i < definition.variants.size(); ++i, ++variant) {
      const std::string& type = planned.epilogues.uses[variant].type;
      if (std::ranges::count(planned.instances, type, &KernelInstance::epilogue) > 0) continue;
      planned.instances.push_back(instance_of(definition, variant, type));
      planned.instances.back().has_product = definition.body.product.has_value();
      planned.instances.back().on_tensor_cores = definition.runs_on_tensor_cores(definition.variants[i]);
    }
  }
  return planned;
}

}  // namespace

std::vector<PlannedOp> plan_ops(const Library& library) {
  std::vector<PlannedOp> ops;
  ops.reserve(library.ops.size());
  for (const Op& op : library.ops) {
    PlannedOp& planned = ops.emplace_back(plan_op(op));
    for (size_t i = 0; i < op.definitions.size(); ++i) {
      std::vector<Backward>& own = planned.backwards.emplace_back();
      for (const Variant& variant : op.definitions[i].variants) {
        own.push_back(is_derived_library(library.name)
                          ? Backward()
                          : derive_backward(op.definitions[i], variant, planned.fusions[i], planned.derived));
      }
    }
  }
  return ops;
}

DerivedOps derived_ops_of(const std::vector<PlannedOp>& ops) {
  DerivedOps all;
  for (const PlannedOp& planned : ops) all.insert(planned.derived.begin(), planned.derived.end());
  return all;
}

}  // namespace opforge::gen
