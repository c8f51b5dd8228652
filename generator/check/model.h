// A checked description. Schema, signature, shape checks, fake kernel and epilogue all derive from this.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "check/dtypes.h"
#include "check/functions.h"
#include "check/shape.h"

namespace opforge::gen {

// A dtype, or a variable that stands for one.
struct TypeName {
  const DType* dtype = nullptr;
  std::string variable;
};

using DTypeVariables = std::map<std::string, std::vector<const DType*>>;

inline std::vector<const DType*> possible_dtypes(const TypeName& type, const DTypeVariables& variables) {
  return type.dtype != nullptr ? std::vector{type.dtype} : variables.at(type.variable);
}

using Literal = std::variant<bool, int64_t, double>;

inline double as_double(const Literal& literal) {
  return std::visit([](auto value) { return static_cast<double>(value); }, literal);
}

// As Python writes it, with an infinity from `module`. Schemas write finite ones the same.
inline std::string literal_text(const Literal& literal, std::string_view module = "math") {
  if (const bool* truth = std::get_if<bool>(&literal)) return *truth ? "True" : "False";
  if (const int64_t* whole = std::get_if<int64_t>(&literal)) return cat(*whole);
  const double real = as_double(literal);
  return std::isinf(real) ? cat(real < 0 ? "-" : "", module, ".inf") : spell_float(real);
}

struct Parameter {
  enum class Kind { kTensor, kInt, kFloat, kBool, kScalar, kIntList, kDType };

  std::string name;
  Span span;
  Kind kind = Kind::kTensor;
  bool keyword_only = false;
  bool is_listed = false;  // a list of such tensors, one for each problem
  TypeName type;           // of a tensor, or the variable that a dtype argument fixes
  Shape shape;
  size_t list_length = 0;

  bool has_default = false;
  std::vector<Literal> default_numbers;  // none for a tensor that is `= None`
  const DType* default_dtype = nullptr;

  bool is_tensor() const { return kind == Kind::kTensor; }
  bool is_required_tensor() const { return is_tensor() && !has_default; }
  bool defaults_to_none() const { return is_tensor() && has_default && default_numbers.empty(); }
  bool has_dtype() const { return is_tensor() || kind == Kind::kDType; }
};

inline std::string list_item_name(const Parameter& list, size_t item) { return cat(list.name, '[', item, ']'); }

// Where a call finds a size's value: an axis of a required tensor is scale * name + offset.
struct SizeSource {
  std::string name;
  size_t parameter = 0;
  int axis = 0;
  bool stands_alone = true;
  int64_t scale = 1;
  int64_t offset = 0;
};

enum class Precision { kDefault, kTf32, kFast };

using Pair = std::array<int, 2>;

// What @options(...) says.
struct Options {
  Precision precision = Precision::kDefault;
  bool is_batch_invariant = false;
  Pair tile = {};  // these three pin the kernel, unless they are 0
  Pair cluster = {};
  int splits = 0;
  std::map<std::string, Span> spans;  // of those that were given

  bool pins() const { return tile[0] > 0 || cluster[0] > 0 || splits > 0; }
};

// An entry of a tuning file: the kernel that was fastest for one problem on one GPU.
struct TunedKernel {
  int multiprocessors = 0;
  int m = 0;
  int n = 0;
  int64_t k = 0;
  int batches = 0;
  std::string inner_axes;  // a letter for each operand
  std::string family;
  Pair tile = {};
  Pair cluster = {};
  int splits = 0;
};

struct DeclaredResult {
  TypeName type;
  std::optional<Shape> shape;  // if it was written
};

struct Signature {
  std::vector<Parameter> parameters;
  std::vector<SizeSource> sizes;
  std::vector<syntax::Name> unfixed_sizes;  // only a convolution can give these a value
  Options options;
  std::vector<DeclaredResult> results;  // none for -> None
  Span result_span;
  bool is_derived = false;  // by the generator, for a backward pass

  bool has_lists() const { return std::ranges::any_of(parameters, &Parameter::is_listed); }

  // The tensor from which a call takes the sizes of ..., or null.
  const Parameter* leading_source() const {
    for (const Parameter& parameter : parameters) {
      if (parameter.is_required_tensor() && parameter.shape.has_leading) return &parameter;
    }
    return nullptr;
  }

  std::optional<size_t> find(std::string_view name) const {
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].name == name) return i;
    }
    return std::nullopt;
  }

  // An argument, or a size that a call takes from one.
  bool gives_value_to(std::string_view name) const {
    return find(name) || std::ranges::count(sizes, name, &SizeSource::name) > 0;
  }
};

using ValueId = size_t;

// The axis of a grouped product that its offsets cut.
enum class Ragged { kNone, kRows, kSum };

// One of `count` equal parts of an axis.
struct Part {
  int number = 0;
  int count = 1;

  bool is_whole() const { return count == 1; }
  bool operator==(const Part&) const = default;
  bool operator<(const Part& other) const { return std::pair(number, count) < std::pair(other.number, other.count); }
};

// One node of a body. Its operands come before it.
struct Value {
  enum class Kind {
    kLiteral,
    kArgument,
    kSize,
    kView,
    kProduct,  // a grouped one has its offsets as a third operand
    kFunction,
    kReduction,
    kConversion,
    kGather,
    kPad,
    kGroupIndex,
    kByGroup,  // table[group_index(offs)]
  };

  Kind kind = Kind::kLiteral;
  Span span;
  std::string name;  // of the size, or of the first local that held it
  bool is_tensor = false;
  std::vector<ValueId> operands;
  ShapeRule rule;

  Literal literal;                     // also the exponent of whole_power()
  size_t parameter = 0;                // of an argument
  size_t list_item = 0;                // of an int[n] argument
  const Function* function = nullptr;  // of a function or a reduction
  TypeName target;                     // of a conversion
  std::vector<Size> pad_widths;
  Ragged ragged = Ragged::kNone;
  int chunked_axis = kUnitAxis;  // of a view
  Part part;

  const Shape& shape() const { return rule.result; }
};

[[noreturn]] inline void refuse_stray_pad(const Value& pad) {
  throw DescriptionError(pad.span, "pad can be fused only as the very input of a convolution", "pad before the call");
}

[[noreturn]] inline void refuse_third_product(Span span, std::string_view advice) {
  throw DescriptionError(span, "an op can hold two matrix products, and this is a third",
                         cat("split it into two ops; ", advice));
}

[[noreturn]] inline void refuse_second_convolution(Span span) {
  throw DescriptionError(span, "an op with a convolution or a scatter can hold no other product",
                         "split it into two ops; to use one result twice, give it a name");
}

enum class ConvKind { kForward, kTransposed, kInputGradient, kWeightGradient };

// As runtime/core/geometry.h has it. A product with scattered rows is one too, with a filter of one tap.
struct Convolution {
  ConvKind kind = ConvKind::kForward;
  std::vector<Size> image;
  std::vector<Size> filter;
  std::vector<Size> output;
  std::vector<Size> stride;
  std::vector<Size> padding;  // none for "same"
  std::vector<Size> dilation;
  std::vector<Size> output_padding;
  std::vector<Size> filled;
  Size groups = Size::one();
  std::optional<ValueId> pad_value;
  AxisMap result_axes;  // the product value's axis for each of the convolution's own
  bool is_product = false;

  // A gradient is given its result's sizes, as input_size or weight_size.
  bool is_gradient() const { return kind == ConvKind::kInputGradient || kind == ConvKind::kWeightGradient; }
};

// A value that is returned or written.
struct Result {
  ValueId value;
  ShapeRule placement;  // of the value within the tensor
  Span span;

  const Shape& shape() const { return placement.result; }
};

struct Body {
  std::vector<Value> values;
  std::vector<Result> results;
  std::optional<Size> row_length;  // if the body has reductions
  std::optional<ValueId> product;
  std::optional<ValueId> second_product;
  std::optional<Size> grouped_rows;        // if a product has ragged rows
  std::optional<Convolution> convolution;  // what the product is, if not a plain one
  std::vector<MatchedSize> matched_sizes;
  std::optional<ValueId> scatter;  // the target out[index], as a gather
  std::optional<size_t> written;   // the parameter that takes the result

  bool asks_for_contiguous = false;

  bool runs_by_rows() const { return row_length || (results.size() > 1 && !product); }

  // What a view shows, through any number of them.
  ValueId beneath_views(ValueId id) const {
    while (values[id].kind == Value::Kind::kView) id = values[id].operands[0];
    return id;
  }

  bool is_gathered(ValueId id) const { return values[beneath_views(id)].kind == Value::Kind::kGather; }
};

struct ValueType {
  Number operands = Number::kBool;  // what a function computes in
  Number result = Number::kBool;
};

// A definition with its dtype variables fixed.
struct Variant {
  std::map<std::string, const DType*> choices;
  Number scalar = Number::kInteger;  // what Scalar arguments are
  Precision precision = Precision::kDefault;
  std::vector<ValueType> types;  // by ValueId
  std::vector<TunedKernel> tuned;

  const DType& dtype_of(const TypeName& type) const {
    return type.dtype != nullptr ? *type.dtype : *choices.at(type.variable);
  }
};

struct Definition {
  Strings quoted_decorators;
  std::string quoted_signature;
  Strings quoted_body;
  std::string docstring;
  Signature signature;
  Body body;
  std::vector<Variant> variants;

  const TypeName& result_type(size_t result) const {
    return body.written ? signature.parameters[*body.written].type : signature.results[result].type;
  }

  std::vector<const DType*> result_dtypes(const Variant& variant) const {
    std::vector<const DType*> dtypes;
    for (size_t i = 0; i < body.results.size(); ++i) dtypes.push_back(&variant.dtype_of(result_type(i)));
    return dtypes;
  }

  // A filter's gradient has transposed operands, which must have 16 bits.
  bool runs_on_tensor_cores(const Variant& variant) const {
    if (!body.product) return false;
    const size_t bytes = variant.dtype_of(product_operand(0).type).bytes;
    if (body.convolution && body.convolution->kind == ConvKind::kWeightGradient) return bytes == 2;
    return bytes <= 2 || variant.precision == Precision::kTf32;
  }

  const Parameter& product_operand(size_t side) const { return operand_of(body.values[body.product.value()], side); }

  const Parameter& operand_of(const Value& product, size_t side) const {
    ValueId operand = product.operands[side];
    while (body.values[operand].kind != Value::Kind::kArgument) operand = body.values[operand].operands[0];
    return signature.parameters[body.values[operand].parameter];
  }
};

// Definitions that share a name, and so a schema.
struct Op {
  std::string name;
  std::vector<Definition> definitions;

  const std::vector<Parameter>& parameters() const { return definitions.front().signature.parameters; }
  size_t result_count() const { return definitions.front().signature.results.size(); }
  bool has_lists() const { return definitions.front().signature.has_lists(); }
  std::optional<size_t> written() const { return definitions.front().body.written; }
};

struct Library {
  std::string name;
  std::vector<Op> ops;
};

}  // namespace opforge::gen
