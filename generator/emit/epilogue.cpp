#include "emit/epilogue.h"

#include <algorithm>

#include "emit/code.h"
#include "emit/names.h"
#include "emit/schema.h"
#include "emit/templates.h"
#include "syntax/lexer.h"

namespace opforge::gen {
namespace {

class EpilogueWriter {
 public:
  EpilogueWriter(const Definition& definition, const Variant& variant, const Fusion& fusion)
      : definition_(definition),
        variant_(variant),
        fusion_(fusion),
        products_(fusion.operands.empty() ? 0 : fusion.operands.size() - 1),
        codes_(fusion.steps.size()) {
    declare_types();
    for (size_t step = 0; step < codes_.size(); ++step) declare_what_lasts(step);
    if (definition.body.runs_by_rows()) {
      write_passes();
    } else {
      for (size_t result = 0; result < fusion.results.size(); ++result) write_expression(result);
    }
  }

  std::string text(const std::string& name) const {
    Strings members;
    for (const Member& member : members_) members.push_back(cat(member.type, ' ', member.name, ';'));
    Strings quoted;
    for (const std::string& line : definition_.quoted_body) quoted.push_back(fold("// " + line, 2, "//     "));
    Strings typenames;
    for (const auto& variable : variables_) typenames.push_back("typename " + variable.second);

    return fill("epilogue_struct.h",
                {{"signature", quote_signature(definition_, "//", 0)},
                 {"template", typenames.empty() ? "" : cat("template <", join(typenames, ", "), '>')},
                 {"name", name},
                 {"types", join(types_, "\n")},
                 {"members", members.empty() ? "" : join(members, "\n") + "\n\n"},
                 {"quoted_body", join(quoted, "\n")},
                 {"operators", join(operators_, "\n\n")}});
  }

  EpilogueUse use(const std::string& name) const {
    Strings dtypes;
    for (const auto& variable : variables_) dtypes.emplace_back(variant_.choices.at(variable.first)->cpp_type);
    return {dtypes.empty() ? name : cat(name, '<', join(dtypes, ", "), '>'), members_};
  }

 private:
  const Parameter& parameter_at(size_t index) const { return definition_.signature.parameters[index]; }

  const Value& value_at(size_t step) const { return definition_.body.values[fusion_.steps[step].value]; }
  bool is_reduction(size_t step) const { return value_at(step).kind == Value::Kind::kReduction; }
  bool is_computed(size_t step) const { return !fusion_.steps[step].operands.empty() && !is_reduction(step); }
  const ValueType& types_at(size_t step) const { return variant_.types[fusion_.steps[step].value]; }

  // The size of a batch decides which kernel runs, and each is compiled on its own.
  bool keeps_sums_unfused(const std::string& type) const {
    return definition_.signature.options.is_batch_invariant && is_one_of(type, "float double");
  }

  // Members, template parameters and totals take their names before any local does.
  void declare_what_lasts(size_t step) {
    const Value& value = value_at(step);
    if (value.kind == Value::Kind::kConversion) spell_type(value.target);
    if (is_reduction(step)) {
      codes_[step] = {scope_.declare(value.name.empty() ? std::string(value.function->name) : value.name),
                      cpp_type(types_at(step).result)};
    } else if (!is_computed(step)) {
      codes_[step] = write_step(fusion_.steps[step]);
    }
  }

  // The statements that compute a step for one element, from the inputs and the totals so far.
  struct Block {
    Strings statements;
    std::string type;
    Strings parameters;  // the sums and the inputs; those that it does not read have no name
  };

  void add_operator(const std::string& head, const Strings& statements) {
    operators_.push_back(cat(head, '\n', indented(statements), "\n}"));
  }

  static std::string indented(const Strings& statements) {
    Strings lines = split(join(statements, "\n"), '\n');
    for (std::string& line : lines) line.insert(0, "  ");
    return join(lines, "\n");
  }

  Block write_block(size_t last, Number number, size_t indent) {
    std::vector<int> uses(last + 1);
    uses[last] = 1;
    for (size_t step = last + 1; step-- > 0;) {
      if (uses[step] == 0 || !is_computed(step)) continue;
      for (const size_t operand : fusion_.steps[step].operands) ++uses[operand];
    }
    Strings declared = products_;
    declared.insert(declared.end(), inputs_.begin(), inputs_.end());
    Block block;
    for (const std::string& parameter : declared) block.parameters.push_back(parameter.substr(0, parameter.find(' ')));
    CppScope scope = scope_;
    for (size_t step = 0; step <= last; ++step) {
      const Step& own = fusion_.steps[step];
      if (uses[step] == 0) continue;
      if (own.input || value_at(step).kind == Value::Kind::kProduct) {
        const size_t position = own.input ? products_.size() + *own.input : own.product;
        block.parameters[position] = declared[position];
      }
      if (!is_computed(step)) continue;
      const Code code = codes_[step] = write_step(own);
      if (own.name.empty() && uses[step] == 1) continue;
      codes_[step] = {scope.declare(own.name.empty() ? "shared" : own.name), code.type};
      block.statements.push_back(fold(cat("const ", code.type, ' ', codes_[step].text, " = ", code.text, ';'), indent));
    }
    block.type = value_at(last).kind == Value::Kind::kProduct ? codes_[last].type : cpp_type(number);
    std::string value = convert(codes_[last], block.type).text;
    if (definition_.body.runs_by_rows() && keeps_sums_unfused(block.type))  // a reduction may add it up
      value = cat("subtract_unfused<", block.type, ">(", value, ", 0)");
    block.statements.push_back(fold(cat("return ", value, ';'), indent));
    return block;
  }

  void write_expression(size_t result) {
    const size_t step = fusion_.results[result].step;
    Block block = write_block(step, types_at(step).result, 4);
    if (fusion_.results.size() > 1) block.parameters.insert(block.parameters.begin(), cat("Nth<", result, '>'));
    add_operator(
        fold(cat("OPFORGE_HOST_DEVICE ", block.type, " operator()(", join(block.parameters, ", "), ") const {"), 2),
        block.statements);
  }

  // A pass over the row for each reduction, then one for each result.
  void write_passes() {
    const std::string row = scope_.declare("row");
    const std::string row_type = scope_.declare("R");
    Strings lines;
    const auto write_pass = [&](const std::string& call, size_t step, Number number) {
      const Block block = write_block(step, number, 6);
      lines.push_back(fold(cat(call, '(', row, ", [&](", join(block.parameters, ", "), ") {"), 4));
      lines.push_back(indented(block.statements) + "\n});");
    };
    for (size_t step = 0; step < codes_.size(); ++step) {
      if (!is_reduction(step)) continue;
      const std::string type = codes_[step].type;
      write_pass(cat("const ", type, ' ', codes_[step].text, " = ", value_at(step).function->code, '<', type, '>'),
                 fusion_.steps[step].operands[0], types_at(step).operands);
    }
    for (size_t i = 0; i < fusion_.results.size(); ++i) {
      write_pass(cat("store_result<", i, '>'), fusion_.results[i].step, types_at(fusion_.results[i].step).result);
    }
    add_operator(cat("template <typename ", row_type, ">\nOPFORGE_HOST_DEVICE void operator()(", row_type, "& ", row,
                     ") const {"),
                 lines);
  }

  std::string spell_type(const TypeName& type) {
    if (type.dtype != nullptr) return std::string(type.dtype->cpp_type);
    if (!variables_.contains(type.variable)) variables_[type.variable] = scope_.declare(type.variable);
    return variables_.at(type.variable);
  }

  std::string spell_product() {
    const std::string a = spell_type(parameter_at(fusion_.operands[0].parameter).type);
    const std::string b = spell_type(parameter_at(fusion_.operands[1].parameter).type);
    const std::optional<Convolution>& convolution = definition_.body.convolution;
    const std::string_view product = !convolution                                     ? "MatrixProduct"
                                     : convolution->kind == ConvKind::kWeightGradient ? "FilterGradient"
                                                                                      : "PatchProduct";
    const std::string_view precision = variant_.precision == Precision::kTf32   ? ", Precision::kTf32"
                                       : variant_.precision == Precision::kFast ? ", Precision::kFast"
                                                                                : "";
    std::string type = cat(product, '<', a, ", ", b, precision, '>');
    if (convolution && !convolution->groups.is_one()) type = cat("InChannelGroups<", type, '>');
    if (fusion_.gather) type = cat("Gathered<", type, '>');
    if (fusion_.offsets)
      type = cat("Grouped<", type, ", Ragged::k", fusion_.ragged == Ragged::kRows ? "Rows>" : "Sum>");
    if (products_.size() == 2) type = cat("Paired<", type, '>');
    return definition_.signature.has_lists() ? cat("Listed<", type, '>') : type;
  }

  void declare_types() {
    if (definition_.body.product) types_.push_back(cat("using Product = ", spell_product(), ';'));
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
    if (!definition_.body.runs_by_rows() && fusion_.results.size() == 1) {
      types_.push_back(cat("using Result = ", spell_type(definition_.result_type(0)), ';'));
      return;
    }
    Strings results;
    for (const FusedResult& result : fusion_.results) {
      results.push_back(
          cat(result.by_column ? "PerElement<" : "PerRow<", spell_type(definition_.result_type(results.size())), '>'));
    }
    types_.push_back(fold(cat("using Results = InputList<", join(results, ", "), ">;"), 2));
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
    if (keeps_sums_unfused(type) && is_one_of(function.name, "add sub")) {
      const std::string_view name = function.name == "add" ? "add" : "subtract";
      return {cat(name, "_unfused(", operands[0].text, ", ", operands[1].text, ')'), type};
    }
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
        Code sum = {scope_.declare(step.name.empty() ? "acc" : step.name), accumulator_type()};
        products_[step.product] = cat(sum.type, ' ', sum.text);
        return sum;
      }
      case Value::Kind::kConversion:
        return write_conversion(step, value, type);
      default:
        return write_function(step, value, types);
    }
  }

  const Definition& definition_;
  const Variant& variant_;
  const Fusion& fusion_;
  CppScope scope_;
  std::map<std::string, std::string> variables_;  // dtype variables to template parameters
  Strings types_;
  Strings input_names_;
  Strings inputs_;
  Strings products_;
  std::vector<Member> members_;
  Strings operators_;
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
