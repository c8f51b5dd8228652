#include "emit/schema.h"

#include "emit/templates.h"

namespace opforge::gen {
namespace {

std::string schema_type(const Parameter& parameter, bool written) {
  switch (parameter.kind) {
    case Parameter::Kind::kTensor:
      return written ? "Tensor(a!)" : cat("Tensor", parameter.is_listed ? "[]" : "", parameter.has_default ? "?" : "");
    case Parameter::Kind::kInt:
      return "SymInt";
    case Parameter::Kind::kIntList:
      return cat("int[", parameter.list_length, ']');  // unlike SymInt[n], this takes one int for all n
    case Parameter::Kind::kBool:
      return "bool";
    case Parameter::Kind::kDType:
      return "ScalarType";
    default:
      return "float";  // the stable ABI has no Scalar
  }
}

}  // namespace

std::string schema_of(const Op& op) {
  const std::string parameters = syntax::list_parameters(op.parameters(), [&](const Parameter& parameter) {
    const bool written = op.written() && &parameter == &op.parameters()[*op.written()];
    std::string text = cat(schema_type(parameter, written), ' ', parameter.name);
    const DType* dtype = parameter.default_dtype;
    if (parameter.has_default)
      text += "=" + (dtype != nullptr ? cat(dtype->scalar_type_code) : spell_default(parameter));
    return text;
  });
  return cat(op.name, '(', parameters, ") -> ",
             spell_results(op, "()", op.has_lists() ? "Tensor[]" : "Tensor", "(", ")"));
}

std::string spell_results(const Op& op, const char* nothing, const char* tensor, const char* open, const char* close) {
  if (op.result_count() <= 1) return op.written() ? nothing : tensor;
  return cat(open, join(Strings(op.result_count(), tensor), ", "), close);
}

std::string spell_default(const Parameter& parameter) {
  if (parameter.is_tensor()) return "None";
  Strings numbers;
  for (const Literal& literal : parameter.default_numbers) numbers.push_back(literal_text(literal));
  return parameter.kind == Parameter::Kind::kIntList ? cat('[', join(numbers, ", "), ']') : numbers.at(0);
}

std::string quote_signature(const Definition& definition, std::string_view marker, size_t indent) {
  return fold(cat(marker, ' ', definition.quoted_signature), indent, cat(marker, "         "));
}

}  // namespace opforge::gen
