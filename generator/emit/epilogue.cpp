#include "emit/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "emit/layout.h"
#include "emit/names.h"
#include "emit/schema.h"
#include "syntax/lexer.h"

namespace opforge::gen {
namespace {

constexpr int kAtom = 100;

// A C++ expression. A literal waits to be spelled until the type that it meets is known.
struct Code {
  std::string text;
  std::string type;
  int precedence = kAtom;
  std::optional<Literal> literal = std::nullopt;
};

std::string cpp_type(Number number) {
  return number == Number::kBool      ? "bool"
         : number == Number::kInteger ? "int64_t"
         : number == Number::kFloat32 ? "float"
                                      : "double";
}

int precedence_of(std::string_view cpp_operator) {
  return syntax::precedence_of(cpp_operator == "&&" ? "&" : cpp_operator == "||" ? "|" : cpp_operator);
}

Code spell(const Literal& literal, const std::string& type) {
  const double real = as_double(literal);
  if (type == "bool") return {real != 0 ? "true" : "false", type};
  if (type == "int64_t") {
    const int64_t* whole = std::get_if<int64_t>(&literal);
    if (whole != nullptr && *whole == std::numeric_limits<int64_t>::min())
      return {"int64_t{-9223372036854775807 - 1}", type};
    return {cat("int64_t{", whole != nullptr ? *whole : static_cast<int64_t>(real), '}'), type};
  }
  if (std::isinf(real)) return {cat("static_cast<", type, ">(", real < 0 ? "-" : "", "infinity())"), type};
  const double magnitude = std::abs(real);
  const bool fits_float =
      real == 0 || (magnitude >= std::numeric_limits<float>::min() && magnitude <= std::numeric_limits<float>::max());
  if (type == "float" && !fits_float) return {cat("static_cast<float>(", spell_float(real), ')'), type};
  return {spell_float(real) + (type == "float" ? "f" : ""), type,
          std::signbit(real) ? syntax::kUnaryPrecedence : kAtom};
}

Code convert(const Code& code, const std::string& type) {
  if (code.literal) return spell(*code.literal, type);
  return code.type == type ? code : Code{cat("static_cast<", type, ">(", code.text, ')'), type};
}

std::string enclose(const Code& code, int least_precedence) {
  return code.precedence < least_precedence ? cat('(', code.text, ')') : code.text;
}

class EpilogueWriter {
 public:
  EpilogueWriter(const Definition& definition, const Variant& variant, const Fusion& fusion)
      : definition_(definition), variant_(variant), fusion_(fusion), uses_(fusion.steps.size()) {
    for (const Step& step : fusion.steps) {
      for (const size_t operand : step.operands) ++uses_[operand];
    }
    declare_types();
    for (const Step& step : fusion.steps) codes_.push_back(write_step(step));
  }

  std::string text(const std::string& name) const {
    const Code result = convert(codes_[fusion_.result_step], result_type());
    Strings parameters = inputs_;
    if (!product_.empty()) parameters.insert(parameters.begin(), product_);
    Strings members;
    for (const Member& member : members_) members.push_back(cat(member.type, ' ', member.name, ';'));
    Strings quoted;
    for (const std::string& line : definition_.quoted_body) quoted.push_back(fold("// " + line, 2, "//     "));
    Strings typenames;
    for (const auto& variable : variables_) typenames.push_back("typename " + variable.second);

    return fill(
        "epilogue_struct.h",
        {{"signature", quote_signature(definition_, "//", 0)},
         {"template", typenames.empty() ? "" : cat("template <", join(typenames, ", "), '>')},
         {"name", name},
         {"types", join(types_, "\n")},
         {"members", members.empty() ? "" : join(members, "\n") + "\n\n"},
         {"quoted_body", join(quoted, "\n")},
         {"head",
          fold(cat("OPFORGE_HOST_DEVICE ", result.type, " operator()(", join(parameters, ", "), ") const {"), 2)},
         {"statements", join(statements_, "\n")},
         {"return", fold(cat("return ", result.text, ';'), 4)}});
  }

  EpilogueUse use(const std::string& name) const {
    Strings dtypes;
    for (const auto& variable : variables_) dtypes.emplace_back(variant_.choices.at(variable.first)->cpp_type);
    return {dtypes.empty() ? name : cat(name, '<', join(dtypes, ", "), '>'), members_};
  }

 private:
  const Parameter& parameter_at(size_t index) const { return definition_.signature.parameters[index]; }

  std::string result_type() const {
    const Code& result = codes_[fusion_.result_step];
    return result.literal ? cpp_type(variant_.types[fusion_.steps[fusion_.result_step].value].result) : result.type;
  }

  std::string spell_type(const TypeName& type) {
    if (type.dtype != nullptr) return std::string(type.dtype->cpp_type);
    if (!variables_.contains(type.variable)) variables_[type.variable] = scope_.declare(type.variable);
    return variables_.at(type.variable);
  }

  void declare_types() {
    if (definition_.body.product) {
      const std::string a = spell_type(definition_.product_operand(0).type);
      const std::string b = spell_type(definition_.product_operand(1).type);
      const std::optional<Convolution>& convolution = definition_.body.convolution;
      const std::string_view product = !convolution                                     ? "MatrixProduct"
                                       : convolution->kind == ConvKind::kWeightGradient ? "FilterGradient"
                                                                                        : "PatchProduct";
      const std::string_view precision = variant_.precision == Precision::kTf32   ? ", Precision::kTf32"
                                         : variant_.precision == Precision::kFast ? ", Precision::kFast"
                                                                                  : "";
      types_.push_back(cat("using Product = ", product, '<', a, ", ", b, precision, ">;"));
    }
    Strings inputs;
    for (const Read& read : fusion_.inputs) {
      const std::string_view kind =
          read.by_row ? (read.by_column ? "PerElement" : "PerRow") : (read.by_column ? "PerColumn" : "PerMatrix");
      inputs.push_back(cat(kind, '<', spell_type(parameter_at(read.parameter).type), '>'));
      input_names_.push_back(scope_.declare(parameter_at(read.parameter).name));
      inputs_.push_back(
          cat(cpp_type(variant_.dtype_of(parameter_at(read.parameter).type).number), ' ', input_names_.back()));
    }
    types_.push_back(fold(cat("using Inputs = InputList<", join(inputs, ", "), ">;"), 2));
    types_.push_back(cat("using Result = ", spell_type(definition_.result_type()), ';'));
  }

  Code member(Member wanted) {
    for (const Member& known : members_) {
      if (known.kind == wanted.kind && known.size == wanted.size && known.parameter == wanted.parameter &&
          known.list_item == wanted.list_item) {
        return {known.name, known.type};
      }
    }
    wanted.name = scope_.declare(wanted.name);
    members_.push_back(wanted);
    return {wanted.name, wanted.type};
  }

  std::string accumulator_type() const {
    return variant_.scalar == Number::kInteger && definition_.body.product ? "int32_t" : cpp_type(variant_.scalar);
  }

  Code write_argument(const Step& step, const Value& value, const std::string& type) {
    const Parameter& parameter = parameter_at(value.parameter);
    if (!step.input) {
      const bool is_item = parameter.kind == Parameter::Kind::kIntList;
      return member({.parameter = value.parameter,
                     .list_item = value.list_item,
                     .type = parameter.kind == Parameter::Kind::kScalar ? accumulator_type() : type,
                     .name = is_item ? cat(parameter.name, '_', value.list_item) : parameter.name});
    }
    // The kernels read an absent tensor as 0.
    const std::string& name = input_names_[*step.input];
    if (parameter.default_numbers.empty() || as_double(parameter.default_numbers[0]) == 0) return {name, type};
    const Code present = member({.kind = Member::Kind::kPresence,
                                 .parameter = value.parameter,
                                 .type = "bool",
                                 .name = "has_" + parameter.name});
    return {cat('(', present.text, " ? ", name, " : ", spell(parameter.default_numbers[0], type).text, ')'), type};
  }

  Code write_function(const Step& step, const Value& value, const ValueType& types) const {
    const Function& function = *value.function;
    std::vector<Code> operands;
    for (const size_t operand : step.operands) {
      const bool is_condition = function.rule == TypeRule::kSelect && operands.empty();
      operands.push_back(convert(codes_[operand], cpp_type(is_condition ? Number::kBool : types.operands)));
    }
    const std::string type = cpp_type(types.result);
    if (is_identifier(function.code)) {
      Strings texts;
      for (const Code& operand : operands) texts.push_back(operand.text);
      const std::string exponent = &function == &whole_power() ? cat('<', std::get<int64_t>(value.literal), '>') : "";
      return {cat(function.code, exponent, '(', join(texts, ", "), ')'), type};
    }
    if (operands.size() == 1) return {cat(function.code, enclose(operands[0], kAtom)), type, syntax::kUnaryPrecedence};

    // C++ ranks comparisons and logic otherwise than Python, so their operands are enclosed unless arithmetic.
    const int own = precedence_of(function.code);
    const int least = std::max(own, precedence_of("+"));
    return {cat(enclose(operands[0], least), ' ', function.code, ' ', enclose(operands[1], std::max(own + 1, least))),
            type, own};
  }

  Code write_conversion(const Step& step, const Value& value, const std::string& type) {
    const std::string rounded = cat("round_to<", spell_type(value.target), ">(", codes_[step.operands[0]].text, ')');
    return {cat(type == "int64_t" ? "static_cast<int64_t>(" : "widen(", rounded, ')'), type};
  }

  Code write_step(const Step& step) {
    const Value& value = definition_.body.values[step.value];
    const ValueType& types = variant_.types[step.value];
    const std::string type = cpp_type(types.result);
    switch (value.kind) {
      case Value::Kind::kLiteral:
        return {.literal = value.literal};
      case Value::Kind::kArgument:
        return write_argument(step, value, type);
      case Value::Kind::kSize:
        return member({.kind = Member::Kind::kSize, .size = value.name, .type = type, .name = value.name});
      case Value::Kind::kProduct: {
        Code sum = {scope_.declare(value.name.empty() ? "acc" : value.name), accumulator_type()};
        product_ = cat(sum.type, ' ', sum.text);
        return sum;
      }
      case Value::Kind::kConversion:
        return name_if_needed(value, write_conversion(step, value, type));
      default:
        return name_if_needed(value, write_function(step, value, types));
    }
  }

  Code name_if_needed(const Value& value, const Code& code) {
    if (value.name.empty() && uses_[codes_.size()] <= 1) return code;
    const std::string name = scope_.declare(value.name.empty() ? "shared" : value.name);
    statements_.push_back(fold(cat("const ", code.type, ' ', name, " = ", code.text, ';'), 4));
    return {name, code.type};
  }

  const Definition& definition_;
  const Variant& variant_;
  const Fusion& fusion_;
  std::vector<int> uses_;
  CppScope scope_;
  std::map<std::string, std::string> variables_;  // dtype variables to template parameters
  Strings types_;
  Strings input_names_;
  Strings inputs_;
  std::string product_;
  std::vector<Member> members_;
  Strings statements_;
  std::vector<Code> codes_;
};

}  // namespace

Epilogues emit_epilogues(const Op& op, const std::vector<Fusion>& fusions) {
  Epilogues epilogues;
  Strings structs;
  for (size_t i = 0; i < op.definitions.size(); ++i) {
    std::map<std::string, std::string> names;  // by a struct's text without its name
    for (const Variant& variant : op.definitions[i].variants) {
      const EpilogueWriter writer(op.definitions[i], variant, fusions[i]);
      const std::string next_name = structs.empty() ? "Epilogue" : cat("Epilogue", structs.size() + 1);
      const auto [known, is_new] = names.try_emplace(writer.text(""), next_name);
      if (is_new) structs.push_back(writer.text(next_name));
      epilogues.uses.push_back(writer.use(known->second));
    }
  }
  epilogues.code = join(structs, "\n");
  return epilogues;
}

}  // namespace opforge::gen
