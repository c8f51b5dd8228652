#include "check/signature.h"

#include <algorithm>
#include <cmath>

#include "check/options.h"
#include "support/limits.h"

namespace opforge::gen {
namespace {

using syntax::Expr;
using Kind = Parameter::Kind;

void collect_choices(const Expr& expr, const DTypeVariables& earlier, std::vector<const DType*>& choices) {
  if (expr.kind == Expr::Kind::kBinary && expr.text == "|") {
    for (const Expr& side : expr.children) collect_choices(side, earlier, choices);
    return;
  }
  if (as_literal(expr)) {
    throw DescriptionError(expr.span, "only dtype variables may be defined outside an op", "name it inside the body");
  }
  const TypeName type = check_type_name(expr, earlier);
  for (const DType* dtype : possible_dtypes(type, earlier)) {
    if (std::ranges::count(choices, dtype) == 0) choices.push_back(dtype);
  }
}

void read_int_list(const Expr& annotation, Parameter& parameter) {
  const Expr& length = annotation.children[1];
  if (annotation.children.size() != 2 || length.kind != Expr::Kind::kInteger) {
    throw DescriptionError(annotation.span, "int[n] is a list of n ints",
                           "for a tensor, write int32[...] or int64[...]");
  }
  if (length.integer < 1 || length.integer > static_cast<int64_t>(kMaxRank)) {
    throw DescriptionError(length.span, cat("a list has 1 to ", kMaxRank, " ints"));
  }
  parameter.kind = Kind::kIntList;
  parameter.list_length = length.integer;
}

// What is inside list[...], or null.
const Expr* list_item_of(const Expr& type) {
  if (type.kind != Expr::Kind::kIndex || !type.children[0].is_name("list")) return nullptr;
  if (type.children.size() == 2) return &type.children[1];
  throw DescriptionError(type.span, "a list has one type of item", "as in list[float16[M, K]]");
}

void read_annotation(const Expr& annotation, const DTypeVariables& variables, Parameter& parameter) {
  static const std::map<std::string, Kind> scalars = {
      {"int", Kind::kInt}, {"float", Kind::kFloat}, {"bool", Kind::kBool}, {"Scalar", Kind::kScalar}};
  if (annotation.kind == Expr::Kind::kName && scalars.contains(annotation.text)) {
    parameter.kind = scalars.at(annotation.text);
  } else if (annotation.kind != Expr::Kind::kIndex) {
    parameter.kind = Kind::kDType;
    parameter.type = check_type_name(annotation, variables);
    if (parameter.type.dtype != nullptr) {
      throw DescriptionError(
          annotation.span, "a tensor needs a shape",
          cat("as in ", parameter.type.dtype->name, "[M, N], or ", parameter.type.dtype->name, "[...]"));
    }
  } else if (annotation.children[0].is_name("int")) {
    read_int_list(annotation, parameter);
  } else {
    parameter.type = check_type_name(annotation.children[0], variables);
    parameter.shape = parse_shape(std::span(annotation.children).subspan(1), annotation.span);
  }
}

Literal read_default_number(const Expr& expr, Kind kind) {
  const std::optional<Literal> literal = as_literal(expr);
  const bool is_bool = literal && std::holds_alternative<bool>(*literal);
  if (kind == Kind::kBool) {
    if (!is_bool) throw DescriptionError(expr.span, "this default must be True or False");
    return *literal;
  }
  if (kind == Kind::kInt || kind == Kind::kIntList) {
    if (!literal || !std::holds_alternative<int64_t>(*literal)) {
      throw DescriptionError(expr.span, "this default must be a whole number");
    }
    return *literal;
  }
  if (!literal || (is_bool && kind != Kind::kTensor)) {
    throw DescriptionError(expr.span, cat("this default must be ", kind == Kind::kTensor ? "None or " : "",
                                          "a finite number, written out"));
  }
  if (kind == Kind::kTensor) return *literal;
  if (std::fpclassify(as_double(*literal)) == FP_SUBNORMAL) {
    throw DescriptionError(expr.span, "this default is too small for PyTorch's schemas");
  }
  return as_double(*literal);
}

void read_default(const Expr& expr, const DTypeVariables& variables, Parameter& parameter) {
  parameter.has_default = true;
  if (parameter.is_tensor() && expr.is_name("None")) return;
  if (parameter.kind == Kind::kDType) {
    parameter.default_dtype = check_type_name(expr, variables).dtype;
    if (std::ranges::count(variables.at(parameter.type.variable), parameter.default_dtype) == 0) {
      throw DescriptionError(expr.span, cat("this default must be one of the dtypes of ", parameter.type.variable));
    }
  } else if (parameter.kind != Kind::kIntList || !expr.is_sequence()) {
    parameter.default_numbers.assign(std::max<size_t>(parameter.list_length, 1),
                                     read_default_number(expr, parameter.kind));
  } else if (expr.children.size() != parameter.list_length) {
    throw DescriptionError(expr.span, cat("this default must have ", parameter.list_length, " values"));
  } else {
    for (const Expr& item : expr.children)
      parameter.default_numbers.push_back(read_default_number(item, parameter.kind));
  }
}

Parameter check_parameter(const syntax::Parameter& written, const Signature& before, const DTypeVariables& variables) {
  const auto& [name, span] = written.name;
  check_new_name(written.name);
  if (before.find(name)) throw DescriptionError(span, cat("there is already an argument named '", name, '\''));
  if (variables.contains(name)) throw DescriptionError(span, cat('\'', name, "' is already a dtype variable"));
  if (is_one_of(name, "NoneType Ellipsis")) throw DescriptionError(span, "PyTorch's schemas reserve this name");

  Parameter parameter = {.name = name, .span = span, .keyword_only = written.keyword_only};
  const Expr* item = list_item_of(written.annotation);
  parameter.is_listed = item != nullptr;
  read_annotation(parameter.is_listed ? *item : written.annotation, variables, parameter);
  if (parameter.is_listed && !parameter.is_tensor()) {
    throw DescriptionError(item->span, "a list holds tensors", "as in list[float16[M, K]]; for ints, write int[2]");
  }
  if (written.default_value) read_default(*written.default_value, variables, parameter);
  if (parameter.is_tensor() && parameter.keyword_only) {
    throw DescriptionError(span, "a tensor cannot be keyword-only", "move it before the *");
  }
  if (!parameter.has_default && !parameter.keyword_only && !before.parameters.empty() &&
      before.parameters.back().has_default) {
    throw DescriptionError(span, "an argument without a default follows one with a default");
  }
  return parameter;
}

// A name that stands alone is preferred to one that must be solved for.
void find_size_sources(Signature& signature) {
  for (const bool alone : {true, false}) {
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      const Parameter& parameter = signature.parameters[i];
      for (int axis = 0; parameter.is_required_tensor() && axis < parameter.shape.named_rank(); ++axis) {
        const Size& size = parameter.shape.sizes[axis];
        const std::optional<Size::Linear> linear = size.linear();
        if (!linear || size.is_name() != alone || signature.gives_value_to(linear->name)) continue;
        signature.sizes.push_back({linear->name, i, axis, alone, linear->scale, linear->offset});
      }
    }
  }
}

void check_size_name(const syntax::Name& name, const Signature& signature, const DTypeVariables& variables) {
  check_new_name(name);
  const std::optional<size_t> argument = signature.find(name.text);
  if (variables.contains(name.text) || (argument && signature.parameters[*argument].kind != Kind::kInt)) {
    throw DescriptionError(name.span,
                           cat('\'', name.text, "' is ", argument ? "an argument that is no int" : "a dtype variable",
                               ", so it cannot be a size"));
  }
}

void check_shape_is_fixed(const Shape& shape, Span span, Signature& signature, const DTypeVariables& variables) {
  for (const Size& size : shape.sizes) {
    for (const std::string& text : size.names()) {
      const syntax::Name name = {text, size.tree().span};
      check_size_name(name, signature, variables);
      if (signature.gives_value_to(text)) continue;
      if (!size.is_name()) refuse_unfixed_size(name);
      signature.unfixed_sizes.push_back(name);
    }
  }
  if (shape.has_leading && signature.leading_source() == nullptr) {
    throw DescriptionError(span, "no call would give ... a value", "a required tensor must have it too");
  }
}

void read_result(const Expr& written, const DTypeVariables& variables, Signature& signature) {
  const Expr* item = list_item_of(written);
  if ((item != nullptr) != signature.has_lists()) {
    throw item == nullptr ? DescriptionError(written.span, "an op that takes lists returns lists",
                                             cat("write list[", syntax::print(written), ']'))
                          : DescriptionError(written.span, "only an op that takes a list can return one");
  }
  const Expr& result = item != nullptr ? *item : written;
  const bool has_shape = result.kind == Expr::Kind::kIndex;
  DeclaredResult declared = {check_type_name(has_shape ? result.children[0] : result, variables)};
  check_is_fixed(declared.type, signature, result.span);
  if (has_shape) {
    declared.shape = parse_shape(std::span(result.children).subspan(1), result.span);
    check_shape_is_fixed(*declared.shape, result.span, signature, variables);
  }
  signature.results.push_back(std::move(declared));
}

void read_results(const Expr& results, const DTypeVariables& variables, Signature& signature) {
  signature.result_span = results.span;
  if (results.is_name("None") && signature.has_lists()) {
    throw DescriptionError(results.span, "an op that takes lists cannot write into an argument", "return a list");
  }
  if (results.is_name("None")) return;
  if (results.kind != Expr::Kind::kTuple) return read_result(results, variables, signature);
  if (results.children.size() < 2 || results.children.size() > kMaxResults) {
    throw DescriptionError(results.span, cat("a tuple of results must have 2 to ", kMaxResults, " items"));
  }
  for (const Expr& result : results.children) read_result(result, variables, signature);
}

std::string hint_for_unknown_type(const std::string& name) {
  if (name == "Tensor") return "a tensor is written with its dtype and shape: float32[M, N]";
  if (name == "Optional") return "a default makes a tensor optional: bias: float32[N] = None";
  if (name == "List") return "write list[...]";
  if (is_one_of(name, "tuple Tuple")) return "several results are written -> (int8, float32)";
  return name.size() == 1 ? cat("define it above the op: ", name, " = float16 | bfloat16") : suggest_dtype(name);
}

}  // namespace

DTypeVariables check_variables(const syntax::File& file) {
  DTypeVariables variables;
  for (const auto& [name, value] : file.aliases) {
    check_new_name(name);
    if (variables.contains(name.text) || find_dtype(name.text) != nullptr ||
        is_one_of(name.text, "Scalar torch F math list")) {
      throw DescriptionError(name.span, cat('\'', name.text, "' already has a meaning"), "choose another name");
    }
    std::vector<const DType*> choices;
    collect_choices(value, variables, choices);
    variables[name.text] = std::move(choices);
  }
  return variables;
}

Signature check_signature(const syntax::Function& function, const DTypeVariables& variables) {
  Signature signature;
  signature.options = check_options(function.decorators);
  for (const syntax::Parameter& parameter : function.parameters) {
    signature.parameters.push_back(check_parameter(parameter, signature, variables));
  }
  if (std::ranges::none_of(signature.parameters, &Parameter::is_required_tensor)) {
    throw DescriptionError(function.name.span, "an op needs a required tensor, whose device it runs on",
                           "a tensor's type has a shape, as in float32[M, N]");
  }
  const auto is_required_list = [](const Parameter& each) { return each.is_listed && !each.has_default; };
  if (signature.has_lists() && std::ranges::none_of(signature.parameters, is_required_list)) {
    throw DescriptionError(function.name.span,
                           "an op that takes lists needs a required one, which counts its problems");
  }

  find_size_sources(signature);
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    const Span span = function.parameters[i].annotation.span;
    check_is_fixed(signature.parameters[i].type, signature, span);
    check_shape_is_fixed(signature.parameters[i].shape, span, signature, variables);
  }
  read_results(function.result, variables, signature);
  return signature;
}

TypeName check_type_name(const Expr& expr, const DTypeVariables& variables) {
  const bool qualified = expr.kind == Expr::Kind::kAttribute && expr.children[0].is_name("torch");
  if (expr.kind != Expr::Kind::kName && !qualified) {
    throw DescriptionError(
        expr.span, "expected a dtype, such as float16",
        expr.text == "|" ? "for a choice of dtypes, define T = float16 | bfloat16 above the op" : "");
  }
  if (!qualified && variables.contains(expr.text)) return {.variable = expr.text};
  if (const DType* dtype = find_dtype(expr.text)) return {.dtype = dtype};
  throw DescriptionError(expr.focus, cat("unknown dtype '", expr.text, '\''), hint_for_unknown_type(expr.text));
}

void check_is_fixed(const TypeName& type, const Signature& signature, Span span) {
  const auto fixes = [&](const Parameter& parameter) {
    return (parameter.is_required_tensor() || parameter.kind == Kind::kDType) &&
           parameter.type.variable == type.variable;
  };
  if (type.variable.empty() || std::ranges::any_of(signature.parameters, fixes)) return;
  throw DescriptionError(span, cat("no call would give the dtype variable '", type.variable, "' a value"),
                         cat("use it for a required tensor, or add an argument out_dtype: ", type.variable));
}

void refuse_unfixed_size(const syntax::Name& name) {
  throw DescriptionError(name.span, cat("no call would give the size '", name.text, "' a value"),
                         "it must be an int argument, or a dimension of a required tensor");
}

void check_new_name(const syntax::Name& name) {
  if (name.text.starts_with('_')) throw DescriptionError(name.span, "names that start with _ are reserved");
}

std::optional<Literal> as_literal(const Expr& expr) {
  if (expr.kind == Expr::Kind::kInteger) return expr.integer;
  if (expr.kind == Expr::Kind::kFloat) return expr.real;
  if (expr.is_name("True") || expr.is_name("False")) return expr.text == "True";
  if (expr.kind != Expr::Kind::kUnary || expr.text != "-") return std::nullopt;
  const Expr& operand = expr.children[0];
  if (operand.kind == Expr::Kind::kInteger) return -operand.integer;
  if (operand.kind == Expr::Kind::kFloat) return -operand.real;
  return std::nullopt;
}

}  // namespace opforge::gen
