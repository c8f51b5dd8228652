#include "derive/chain.h"

namespace opforge::gen {
namespace {

constexpr std::string_view kOperandWords = "abc";

std::string pattern_of(const Function& function) {
  if (!function.symbol.empty())
    return function.slots.size() == 1 ? cat(function.symbol, 'a') : cat("a ", function.symbol, " b");
  Strings arguments;
  size_t operand = 0;
  for (const Slot& slot : function.slots) {
    if (slot.setting.empty()) arguments.push_back(cat(slot.name, '=', kOperandWords[operand++]));
    if (!slot.setting.empty() && !slot.implied) arguments.push_back(cat(slot.name, '=', slot.setting));
  }
  return cat(function.name, '(', join(arguments, ", "), ')');
}

class Differentiator {
 public:
  Differentiator(const Definition& definition, const Variant& variant, const Fusion& fusion, const Frame& frame)
      : definition_(definition), variant_(variant), fusion_(fusion), frame_(frame), program_(options_of(variant)) {}

  Chain run() {
    if (definition_.body.row_length) length_ = program_.given("K", "int", {"_length", "", false});
    // The results' gradients come first, so that an elementwise op follows their layout.
    adjoints_.resize(fusion_.steps.size());
    for (size_t result = 0; result < fusion_.results.size(); ++result) seed(result);
    for (const Step& step : fusion_.steps) values_.push_back(evaluate(step));

    Chain chain = {Program(),
                   std::vector<std::optional<Symbol>>(fusion_.operands.empty() ? 0 : fusion_.operands.size() - 1),
                   std::vector<std::optional<Symbol>>(fusion_.inputs.size())};
    for (size_t index = fusion_.steps.size(); index-- > 0;) {
      const Step& step = fusion_.steps[index];
      const std::optional<Symbol> adjoint = adjoints_[index];
      if (!adjoint) continue;
      if (step.input) add(chain.of_inputs[*step.input], *adjoint);
      if (value_of(step).kind == Value::Kind::kProduct) add(chain.of_sums[step.product], *adjoint);
      pass_back(index, *adjoint);
    }
    chain.program = std::move(program_);
    return chain;
  }

 private:
  const Value& value_of(const Step& step) const { return definition_.body.values[step.value]; }
  const Parameter& parameter_at(size_t index) const { return definition_.signature.parameters[index]; }
  std::string_view dtype_at(size_t index) const { return variant_.dtype_of(parameter_at(index).type).name; }

  bool takes_gradient(size_t step) const {
    return value_of(fusion_.steps[step]).is_tensor && is_float(variant_.types[fusion_.steps[step].value].result);
  }

  void add(std::optional<Symbol>& total, Symbol term) {
    total = total ? program_.compute("a + b", {{"a", *total}, {"b", term}}) : term;
  }

  Symbol tensor(const std::string& key, const std::string& type, const std::string& letters) {
    const bool varies = length_ && letters.find('k') != std::string::npos;
    return program_.given(key, type, {key, frame_.order()}, varies,
                          varies ? std::vector{*length_} : std::vector<Symbol>());
  }

  void seed(size_t result) {
    const DType& dtype = variant_.dtype_of(definition_.result_type(result));
    const FusedResult& fused = fusion_.results[result];
    if (!is_float(dtype.number) || !takes_gradient(fused.step)) return;
    const std::string letters = definition_.body.product ? frame_.order() : fused.axes;
    const std::string type = cat(dtype.name, frame_.shape_of(frame_.order(), letters, frame_.has_leading()));
    add(adjoints_[fused.step], tensor(cat("grad", result), type, letters));
  }

  std::map<std::string, Symbol> words_of(const Step& step) {
    std::map<std::string, Symbol> words;
    for (size_t i = 0; i < step.operands.size(); ++i) words[cat(kOperandWords[i])] = values_[step.operands[i]];
    if (value_of(step).function == &whole_power()) words["b"] = program_.compute(literal_text(value_of(step).literal));
    if (length_) words["n"] = *length_;
    return words;
  }

  Symbol evaluate(const Step& step) {
    const Value& value = value_of(step);
    switch (value.kind) {
      case Value::Kind::kLiteral:
        return program_.compute(value.literal == Literal(INT64_MIN)
                                    ? "(-2) ** 63"
                                    : literal_text(value.literal));  // its digits are not an int64
      case Value::Kind::kProduct:
        return definition_.body.convolution ? convolve_again(*definition_.body.convolution)
                                            : multiply_again(step.product);
      case Value::Kind::kConversion:
        return program_.compute(cat("a.to(", variant_.dtype_of(value.target).name, ')'), words_of(step));
      case Value::Kind::kReduction:
        return program_.reduce(cat(value.function->name, "(a, -1, keepdim=True)"), values_[step.operands[0]]);
      case Value::Kind::kFunction:
        if (value.function == &machine_epsilon())
          return program_.compute(
              literal_text(variant_.types[step.value].result == Number::kFloat64 ? 0x1p-52 : 0x1p-23));
        return program_.compute(value.function == &whole_power() ? "a ** b" : pattern_of(*value.function),
                                words_of(step));
      default:
        return step.input ? read_input(*step.input) : read_number(value);
    }
  }

  Symbol read_input(size_t index) {
    const Read& read = fusion_.inputs[index];
    const Parameter& parameter = parameter_at(read.parameter);
    const std::string letters = frame_.letters_of(read);
    std::string type =
        cat(dtype_at(read.parameter), frame_.shape_of(frame_.order(), letters, parameter.shape.has_leading));
    if (parameter.has_default)
      type += " = " + (parameter.defaults_to_none() ? "0" : literal_text(parameter.default_numbers[0]));
    return tensor(cat("input", index), type, letters);
  }

  Symbol read_number(const Value& value) {
    using Kind = Parameter::Kind;
    const Kind kind = value.kind == Value::Kind::kSize ? Kind::kInt : parameter_at(value.parameter).kind;
    // A derived op may lack the product that made a Scalar an integer, so it takes an int. The caller gave a float.
    const bool is_whole_scalar = kind == Kind::kScalar && !is_float(variant_.scalar);
    const std::string type = kind == Kind::kBool                         ? "bool"
                             : kind == Kind::kFloat                      ? "float"
                             : kind == Kind::kScalar && !is_whole_scalar ? "Scalar"
                                                                         : "int";
    const std::string key = cat(is_whole_scalar ? "int:" : "", key_of(definition_, value));
    const size_t number = numbers_.try_emplace(key, numbers_.size()).first->second;
    return program_.given(cat("number", number), type, {key, "", false});
  }

  Symbol multiply_again(size_t product) {
    const std::string batches = fusion_.offsets ? "" : frame_.order().substr(0, frame_.order().size() - 2);
    const auto operand = [&](size_t index, const std::string& order) {
      const Read& read = fusion_.operands[index];
      const std::string letters = cat(read.axes, index == 0 && fusion_.gather ? fusion_.gather->axes : "", "#mkn");
      const std::string shape = frame_.shape_of(order, letters, parameter_at(read.parameter).shape.has_leading);
      return program_.given(cat("operand", index), cat(dtype_at(read.parameter), shape),
                            {cat("operand", index), order});
    };
    std::map<std::string, Symbol> words = {
        {"a", operand(0, batches + "mk")},
        {"b", operand(1 + product, fusion_.ragged == Ragged::kRows ? "#kn" : batches + "kn")}};
    if (!fusion_.offsets) return program_.multiply("a @ b", words);
    words["c"] = program_.given("offsets", cat(dtype_at(fusion_.offsets->parameter), "[GROUPS]"), {"offsets", "#"});
    return program_.multiply("grouped_mm(a, b, c)", words);
  }

  Symbol convolve_again(const Convolution& convolution) {
    const size_t rank = convolution.stride.size();
    std::map<ConvRole, Passed> passed;
    std::map<ConvRole, const DType*> dtypes;
    for (size_t operand = 0; operand < 2; ++operand) {
      const ConvRole role = role_of_operand(convolution.kind, operand);
      passed[role] = {cat("operand", operand), std::string("ABCDE", rank + 2)};
      dtypes[role] = find_dtype(dtype_at(fusion_.operands[operand].parameter));
    }
    return convolve(program_, role_of_result(convolution.kind), rank, passed, dtypes);
  }

  void pass_back(size_t index, Symbol adjoint) {
    const Step& step = fusion_.steps[index];
    const Function* function = value_of(step).function;
    std::map<std::string, Symbol> words = words_of(step);
    words["g"] = adjoint;
    words["y"] = values_[index];
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const size_t operand = step.operands[i];
      const std::string_view pattern = function == nullptr                ? "g"
                                       : i < function->derivatives.size() ? function->derivatives[i]
                                                                          : "";
      if (pattern.empty() || !takes_gradient(operand)) continue;
      Symbol term = program_.compute(pattern, words);
      // One value for the whole row hears from each of its elements.
      if (program_.varies_along_row(values_[index]) && !program_.varies_along_row(values_[operand])) {
        term = program_.varies_along_row(term) ? program_.reduce("sum(a, -1, keepdim=True)", term)
                                               : program_.compute("a * n", {{"a", term}, {"n", length_.value()}});
      }
      add(adjoints_[operand], term);
    }
  }

  const Definition& definition_;
  const Variant& variant_;
  const Fusion& fusion_;
  const Frame& frame_;
  Program program_;
  std::optional<Symbol> length_;  // of a row
  std::map<std::string, size_t> numbers_;
  std::vector<Symbol> values_;  // of each step
  std::vector<std::optional<Symbol>> adjoints_;
};

}  // namespace

std::string options_of(const Variant& variant) {
  if (variant.precision == Precision::kDefault) return "";
  return cat("@options(precision=", variant.precision == Precision::kTf32 ? R"("tf32")" : R"("fast")", ")\n");
}

std::string key_of(const Definition& definition, const Value& number) {
  if (number.kind == Value::Kind::kSize) return number.name;
  const Parameter& parameter = definition.signature.parameters[number.parameter];
  return parameter.kind == Parameter::Kind::kIntList ? list_item_name(parameter, number.list_item) : parameter.name;
}

Chain apply_chain_rule(const Definition& definition, const Variant& variant, const Fusion& fusion, const Frame& frame) {
  return Differentiator(definition, variant, fusion, frame).run();
}

}  // namespace opforge::gen
