// Finds the first definition that a call's arguments fit, or says exactly which argument fits none.
#pragma once

#include "definition.h"

#include <algorithm>

namespace opforge OPFORGE_HIDDEN {

struct Operator {
  const char* name;
  std::string (*name_dtype)(DType);
  std::vector<Definition> definitions;
};

// What a call's arguments make of one definition's size names.
class Shapes {
 public:
  Shapes(const Definition& definition, const Argument* arguments) : definition_(&definition), arguments_(arguments) {
    const std::vector<Parameter>& parameters = definition.parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].kind == Parameter::Kind::kInteger) {
        named_.offer({parameters[i].name, arguments[i].integer, parameters[i].name});
      }
    }
    for (const SolvedSize& size : definition.solved_sizes) {
      if (!has_fitting_rank(size.tensor)) continue;
      const int64_t multiple = named_sizes(size.tensor)[size.axis] - size.offset;
      if (multiple >= 0 && multiple % size.scale == 0) {
        named_.offer({size.name, multiple / size.scale, parameters[size.tensor].name});
      }
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!has_fitting_rank(i)) continue;
      const ShapePattern& shape = parameters[i].shape;
      if (shape.has_leading && !leading_source_) leading_source_ = i;
      for (int axis = 0; axis < shape.named_rank(); ++axis) {
        const std::string_view name = shape.sizes[axis].name();
        if (!name.empty()) named_.offer({name, named_sizes(i)[axis], parameters[i].name});
      }
    }
  }

  const NamedSizes& named() const { return named_; }

  // Names the sizes of the convolution's result, and checks those that arguments must share with it.
  Geometry derive_sizes(const Convolution& convolution) {
    const Geometry geometry = resolve_geometry(convolution, named_);
    const Extents sizes = geometry.result_sizes();
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      named_.offer({kDerivedSizes[axis], sizes[axis], "the convolution"});
    for (const auto& [size, axis] : definition_->matched_sizes) {
      check_derived_size(geometry, axis, size, named_);
      if (!size.name().empty()) named_.offer({size.name(), sizes[axis], "the convolution"});
    }
    return geometry;
  }

  int leading_rank() const { return leading_source_ ? leading_rank_of(*leading_source_) : 0; }
  const int64_t* leading_sizes() const { return leading_source_ ? arguments_[*leading_source_].tensor.sizes : nullptr; }

  // A size whose names have no value passes: the argument that should have given them is the one that fails.
  bool fits(size_t parameter) const {
    if (definition_->parameters[parameter].kind != Parameter::Kind::kTensor || !arguments_[parameter].present) {
      return true;
    }
    if (!has_fitting_rank(parameter) || !has_fitting_leading(parameter)) return false;
    for (const SolvedSize& size : definition_->solved_sizes) {
      if (size.tensor != parameter) continue;
      const NamedSize* solved = named_.find(size.name);
      if (solved == nullptr || solved->source != definition_->parameters[parameter].name) return false;
    }
    for (int axis = 0; axis < pattern(parameter).named_rank(); ++axis) {
      if (!has_fitting_axis(parameter, axis)) return false;
    }
    return true;
  }

  // "[K, N] with K = 4098 (from a)": the pattern, and the values that the argument contradicts.
  [[gnu::cold]] std::string describe_expected(size_t parameter) const {
    const ShapePattern& shape = pattern(parameter);
    std::string text = shape.has_leading ? "..." : "";
    for (const Size& size : shape.sizes) text += (text.empty() ? "" : ", ") + size.text();
    text = "[" + (text.empty() ? "()" : text) + "]";
    if (!has_fitting_rank(parameter)) return text;

    const char* joint = " with ";
    const auto add = [&](std::string_view name, const std::string& value, std::string_view source) {
      text.append(joint).append(name).append(" = ").append(value);
      if (source != name) text.append(" (from ").append(source).append(")");
      joint = " and ";
    };
    if (!has_fitting_leading(parameter)) {
      add("...", list_sizes(leading_sizes(), leading_rank()), definition_->parameters[*leading_source_].name);
    }
    for (const NamedSize& size : named_.all()) {
      bool contradicted = false;
      for (int axis = 0; axis < shape.named_rank(); ++axis) {
        contradicted = contradicted || (!has_fitting_axis(parameter, axis) && shape.sizes[axis].mentions(size.name));
      }
      if (contradicted) add(size.name, std::to_string(size.value), size.source);
    }
    return text;
  }

  int64_t evaluate(const Size& size) const {
    const int64_t value = size.evaluate(named_).value();
    if (value < 0) fail({"the size ", size.text(), " cannot be negative, got ", std::to_string(value)});
    return value;
  }

  Extents result_sizes(size_t result = 0) const {
    const ShapePattern& shape = definition_->results[result].shape;
    Extents sizes;
    if (shape.has_leading) {
      for (int rank = leading_rank(); rank < definition_->results[result].least_leading_rank; ++rank)
        sizes.push_back(1);
      sizes.append(leading_sizes(), leading_sizes() + leading_rank());
    }
    for (const Size& size : shape.sizes) sizes.push_back(evaluate(size));
    return sizes;
  }

 private:
  const ShapePattern& pattern(size_t parameter) const { return definition_->parameters[parameter].shape; }
  int leading_rank_of(size_t tensor) const { return arguments_[tensor].tensor.rank - pattern(tensor).named_rank(); }
  const int64_t* named_sizes(size_t tensor) const { return arguments_[tensor].tensor.sizes + leading_rank_of(tensor); }

  bool has_fitting_rank(size_t parameter) const {
    return definition_->parameters[parameter].kind == Parameter::Kind::kTensor && arguments_[parameter].present &&
           pattern(parameter).admits_rank(arguments_[parameter].tensor.rank);
  }

  bool has_fitting_leading(size_t tensor) const {
    return !pattern(tensor).has_leading || std::equal(leading_sizes(), leading_sizes() + leading_rank(),
                                                      arguments_[tensor].tensor.sizes, named_sizes(tensor));
  }

  bool has_fitting_axis(size_t tensor, int axis) const {
    const int64_t actual = named_sizes(tensor)[axis];
    return pattern(tensor).sizes[axis].evaluate(named_).value_or(actual) == actual;
  }

  const Definition* definition_;
  const Argument* arguments_;
  NamedSizes named_;
  std::optional<size_t> leading_source_;
};

struct Match {
  const Definition* definition;
  int variant;  // counted across all of the op's definitions
  const DType* result_dtypes;
  const Tuning* tuning;
  Shapes shapes;
  std::optional<Geometry> geometry;
};

namespace detail {

inline bool has_dtype(const Variant& variant, const Argument* arguments, size_t parameter) {
  return !arguments[parameter].present || arguments[parameter].dtype.code == variant.dtypes[parameter].code;
}

// Blames the argument at which the variants that got furthest stopped.
[[noreturn, gnu::cold]] inline void fail_to_match(const Operator& op, const Argument* arguments) {
  size_t furthest = 0;
  std::vector<std::string> expected;
  for (const Definition& definition : op.definitions) {
    const Shapes shapes(definition, arguments);
    for (const Variant& variant : definition.variants) {
      size_t stop = 0;
      while (has_dtype(variant, arguments, stop) && shapes.fits(stop)) ++stop;
      const size_t progress = 2 * stop + (has_dtype(variant, arguments, stop) ? 1 : 0);
      if (progress < furthest) continue;
      if (progress > furthest) expected.clear();
      furthest = progress;
      const bool is_tensor = definition.parameters[stop].kind == Parameter::Kind::kTensor;
      const std::string text = op.name_dtype(variant.dtypes[stop]) + (is_tensor ? shapes.describe_expected(stop) : "");
      if (std::find(expected.begin(), expected.end(), text) == expected.end()) expected.push_back(text);
    }
  }

  std::string choices;
  for (const std::string& text : expected) choices += (choices.empty() ? "" : " or ") + text;
  const Parameter& parameter = op.definitions.front().parameters[furthest / 2];
  const Argument& argument = arguments[furthest / 2];
  const std::string shape = parameter.kind != Parameter::Kind::kTensor ? ""
                            : argument.tensor.rank == 0                ? "[()]"
                                                        : list_sizes(argument.tensor.sizes, argument.tensor.rank);
  fail({parameter.name, " must be ", choices, ", got ", op.name_dtype(argument.dtype), shape});
}

}  // namespace detail

inline Match match(const Operator& op, const Argument* arguments) {
  int number = 0;
  for (const Definition& definition : op.definitions) {
    const auto every_parameter = [&](const auto& holds) {
      size_t parameter = 0;
      while (parameter < definition.parameters.size() && holds(parameter)) ++parameter;
      return parameter == definition.parameters.size();
    };
    for (const Variant& variant : definition.variants) {
      if (every_parameter([&](size_t i) { return detail::has_dtype(variant, arguments, i); })) {
        Shapes shapes(definition, arguments);
        if (every_parameter([&](size_t i) { return shapes.fits(i); })) {
          const auto geometry =
              definition.convolution ? std::optional(shapes.derive_sizes(*definition.convolution)) : std::nullopt;
          return {&definition, number, variant.results.data(), &variant.tuning, shapes, geometry};
        }
      }
      ++number;
    }
  }
  detail::fail_to_match(op, arguments);
}

// The one device that all of a call's tensors must be on.
inline int common_device(const Definition& definition, const Argument* arguments) {
  const auto name = [](int device) { return device == kCpuDevice ? "cpu" : "cuda:" + std::to_string(device); };
  std::optional<size_t> first;
  for (size_t i = 0; i < definition.parameters.size(); ++i) {
    if (definition.parameters[i].kind != Parameter::Kind::kTensor || !arguments[i].present) continue;
    if (!first) first = i;
    if (arguments[i].tensor.device != arguments[*first].tensor.device) {
      fail({definition.parameters[i].name, " must be on ", name(arguments[*first].tensor.device), " (as ",
            definition.parameters[*first].name, " is), got ", name(arguments[i].tensor.device)});
    }
  }
  return arguments[first.value()].tensor.device;
}

}  // namespace opforge
