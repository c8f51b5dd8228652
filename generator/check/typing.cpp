#include "check/typing.h"

#include <algorithm>
#include <cmath>

#include "support/limits.h"

namespace opforge::gen {
namespace {

std::vector<Variant> enumerate_choices(const Signature& signature, const DTypeVariables& variables, size_t room) {
  std::vector<Variant> variants(1);
  for (const Parameter& parameter : signature.parameters) {
    const std::string& variable = parameter.type.variable;
    if (!variable.empty() && !variants.front().choices.contains(variable)) {
      std::vector<Variant> extended;
      for (const Variant& variant : variants) {
        for (const DType* dtype : variables.at(variable)) extended.emplace_back(variant).choices[variable] = dtype;
      }
      variants = std::move(extended);
    }
    if (variants.size() > room) {
      throw DescriptionError(parameter.span,
                             cat("a description may have at most ", kMaxVariants, " dtype combinations"),
                             "each is compiled; use fewer dtype variables");
    }
  }
  return variants;
}

Operands check_product(const Definition& definition, const Variant& variant) {
  const DType& a = variant.dtype_of(definition.product_operand(0).type);
  const DType& b = variant.dtype_of(definition.product_operand(1).type);
  if (a.operands != Operands::kNone && a.operands == b.operands) return a.operands;
  throw DescriptionError(definition.body.values[definition.body.product.value()].span,
                         cat("cannot multiply ", a.name, " by ", b.name),
                         "both must be 8-bit integers, both fp8, or the same float dtype");
}

void check_second_product(const Definition& definition, const Variant& variant) {
  const Value& second = definition.body.values[definition.body.second_product.value()];
  for (size_t side = 0; side < 2; ++side) {
    const DType& first = variant.dtype_of(definition.product_operand(side).type);
    const DType& own = variant.dtype_of(definition.operand_of(second, side).type);
    if (&own == &first) continue;
    throw DescriptionError(second.span,
                           cat("an op's two products must have the same dtypes, but this has ", own.name,
                               " where the first has ", first.name),
                           "split it into two ops");
  }
}

// Without a product, the widest kind of number among the tensors.
Number scalar_number(const Definition& definition, const Variant& variant) {
  if (definition.body.product) return variant.dtype_of(definition.product_operand(0).type).number;
  Number widest = Number::kInteger;
  for (const Parameter& parameter : definition.signature.parameters) {
    if (parameter.is_tensor()) widest = std::max(widest, variant.dtype_of(parameter.type).number);
  }
  return widest;
}

void check_default(const Parameter& parameter, const Variant& variant, bool has_product) {
  if (parameter.default_numbers.empty()) return;
  const Literal& literal = parameter.default_numbers[0];
  const double value = as_double(literal);
  const auto is_whole_below = [&](double bound) { return value == std::floor(value) && std::abs(value) < bound; };
  if (parameter.kind == Parameter::Kind::kScalar && variant.scalar == Number::kInteger &&
      !is_whole_below(has_product ? 0x1p31 : 0x1p53)) {
    throw DescriptionError(parameter.span,
                           "this op computes in integers, so a Scalar must be a whole number in their range",
                           "declare it as float instead");
  }
  if (!parameter.is_tensor()) return;
  const DType& dtype = variant.dtype_of(parameter.type);
  if ((dtype.number == Number::kInteger && std::holds_alternative<double>(literal) && !is_whole_below(0x1p53)) ||
      (dtype.number == Number::kBool && value != 0 && value != 1)) {
    throw DescriptionError(parameter.span, cat("the default of this tensor is not a value of ", dtype.name));
  }
}

Number argument_number(const Parameter& parameter, const Variant& variant) {
  switch (parameter.kind) {
    case Parameter::Kind::kTensor:
      return variant.dtype_of(parameter.type).number;
    case Parameter::Kind::kScalar:
      return variant.scalar;
    case Parameter::Kind::kFloat:
      return Number::kFloat64;
    case Parameter::Kind::kBool:
      return Number::kBool;
    default:
      return Number::kInteger;
  }
}

// Numbers on their own behave as Python's do, in float64. Beside a tensor they do not widen its floats.
ValueType function_type(const Value& value, const Body& body, const Variant& variant) {
  const TypeRule rule = value.function->rule;
  const auto number_of = [&](ValueId id) { return variant.types[id].result; };
  if (rule == TypeRule::kSelect && number_of(value.operands[0]) != Number::kBool) {
    throw DescriptionError(value.span, "where's condition must be bool", "compare it: x > 0");
  }

  const auto is_integer = [&](ValueId id) { return !is_float(number_of(id)); };
  if (value.function->symbol == "**" && std::ranges::all_of(value.operands, is_integer) &&
      body.values[value.operands[1]].kind != Value::Kind::kLiteral) {
    throw DescriptionError(value.span, "an integer power is exact only if its exponent is written out",
                           "for a float, write 2.0 ** n; for an integer, pass the power as an argument");
  }

  Number common = rule == TypeRule::kFloat  ? Number::kFloat32
                  : rule == TypeRule::kKeep ? Number::kInteger
                                            : Number::kBool;
  for (const ValueId operand : value.operands) {
    const bool is_tensor = body.values[operand].is_tensor;
    common = std::max(common, is_tensor ? number_of(operand) : std::min(number_of(operand), Number::kFloat32));
  }
  if (is_float(common) && !value.is_tensor) common = Number::kFloat64;

  if (rule == TypeRule::kLogic && common != Number::kBool) {
    throw DescriptionError(value.span, cat('\'', value.function->symbol, "' needs bool operands"),
                           "put comparisons in parentheses: (a > 0) & (b > 0)");
  }
  if (rule == TypeRule::kSizes && is_float(common)) throw DescriptionError(value.span, "// needs integers");
  if (rule == TypeRule::kSizes || rule == TypeRule::kCompare) common = std::max(common, Number::kInteger);
  return {common, rule == TypeRule::kCompare ? Number::kBool : common};
}

void check_index(ValueId id, std::string_view what, const Definition& definition, const Variant& variant) {
  const Value& index = definition.body.values[definition.body.beneath_views(id)];
  const DType& dtype = variant.dtype_of(definition.signature.parameters[index.parameter].type);
  if (dtype.number == Number::kInteger && dtype.bytes >= 4) return;
  throw DescriptionError(index.span, cat(what, " must be int32 or int64, not ", dtype.name));
}

void check_pad_value(const Value& pad, const Definition& definition, const Variant& variant) {
  const Value& fill = definition.body.values[pad.operands[1]];
  if (fill.kind != Value::Kind::kLiteral || !definition.body.convolution) return;
  const DType& dtype = variant.dtype_of(definition.product_operand(0).type);
  const double value = as_double(fill.literal);
  const double lowest = dtype.name == "uint8" ? 0 : -128;
  if (is_float(dtype.number) || (value == std::floor(value) && value >= lowest && value <= lowest + 255)) return;
  throw DescriptionError(fill.span, cat("this is not a value of ", dtype.name));
}

Number plain_number(const Value& value, const Definition& definition, const Variant& variant) {
  switch (value.kind) {
    case Value::Kind::kLiteral:
      return std::holds_alternative<bool>(value.literal)     ? Number::kBool
             : std::holds_alternative<double>(value.literal) ? Number::kFloat64
                                                             : Number::kInteger;
    case Value::Kind::kArgument:
      return argument_number(definition.signature.parameters[value.parameter], variant);
    case Value::Kind::kConversion:
      return variant.dtype_of(value.target).number;
    case Value::Kind::kSize:
      return Number::kInteger;
    default:
      return variant.types[value.operands[0]].result;
  }
}

}  // namespace

std::vector<Variant> type_variants(const Definition& definition, const DTypeVariables& variables, size_t room) {
  const Signature& signature = definition.signature;
  const Body& body = definition.body;
  std::vector<Variant> variants = enumerate_choices(signature, variables, room);
  const Operands affected = signature.options.precision == Precision::kTf32 ? Operands::kFloat32 : Operands::kFloat8;

  for (Variant& variant : variants) {
    if (body.product && check_product(definition, variant) == affected) variant.precision = signature.options.precision;
    if (body.second_product) check_second_product(definition, variant);
    variant.scalar = scalar_number(definition, variant);
    for (const Parameter& parameter : signature.parameters) check_default(parameter, variant, body.product.has_value());
    for (const Value& value : body.values) {
      if (value.kind == Value::Kind::kPad) check_pad_value(value, definition, variant);
      if (value.kind == Value::Kind::kGather) check_index(value.operands[1], "an index", definition, variant);
      if (value.ragged != Ragged::kNone) check_index(value.operands[2], "offsets", definition, variant);
      if (value.function != nullptr) {
        variant.types.push_back(function_type(value, body, variant));
      } else {
        const Number number = plain_number(value, definition, variant);
        variant.types.push_back({number, number});
      }
    }
  }

  if (std::ranges::count(variants, signature.options.precision, &Variant::precision) == 0) {
    throw DescriptionError(signature.options.spans.at("precision"),
                           cat("this precision is for products of ", affected == Operands::kFloat32 ? "float32" : "fp8",
                               ", and the op has none"));
  }
  return variants;
}

}  // namespace opforge::gen
