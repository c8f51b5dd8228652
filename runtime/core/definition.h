// One `def` of a description, as the binding states it: what it accepts and how it reads it.
#pragma once

#include "geometry.h"
#include "tuning.h"

namespace opforge OPFORGE_HIDDEN {

struct ShapePattern {
  bool has_leading = false;  // it starts with "..."
  std::vector<Size> sizes;

  ShapePattern() = default;
  ShapePattern(std::initializer_list<Size> written)
      : has_leading(written.size() > 0 && written.begin()->name() == "..."),
        sizes(written.begin() + (has_leading ? 1 : 0), written.end()) {}

  int named_rank() const { return static_cast<int>(sizes.size()); }
  bool admits_rank(int rank) const { return has_leading ? rank >= named_rank() : rank == named_rank(); }
};

struct Parameter {
  enum class Kind { kTensor, kInteger, kDType };
  std::string_view name;
  Kind kind;
  ShapePattern shape;
};

// A name that never stands alone in a shape: an axis of `tensor` has size scale * name + offset.
struct SolvedSize {
  std::string_view name;
  size_t tensor;
  int axis;
  int64_t scale;
  int64_t offset;
};

// One of `count` equal parts of a named axis, as chunk() gives.
struct Part {
  int axis;
  int number;
  int count;
};

// As in einsum, a letter for each axis after "...": 'k' is summed or reduced, 'n' is the product's columns, '1' has
// size 1, 'A' to 'E' are the axes of a convolution's operand, '@' is a table's indexed axis, '#' counts groups, and
// any other is the result's axis of that letter.
struct Read {
  size_t tensor;
  std::string_view axes;
  std::vector<Part> parts = {};
};

// A size that must be that of an axis of the convolution's result.
struct MatchedSize {
  Size size;
  int axis;
};

// One choice of the definition's dtype variables.
struct Variant {
  std::vector<DType> dtypes;  // of the parameters; that of an int is ignored
  std::vector<DType> results;
  Tuning tuning;
};

struct ResultPattern {
  ShapePattern shape;
  std::string_view axes;
  int least_leading_rank = 0;  // broadcasting against a 1 can give "..." an axis that no argument has
};

// The builders stay out of line because a binding calls them dozens of times, and only once each.
struct Definition {
  using Parts = std::initializer_list<Part>;

  std::vector<Parameter> parameters;
  std::vector<SolvedSize> solved_sizes;
  std::vector<Variant> variants;
  std::vector<Read> operands;  // A, and one B or two; or none
  std::vector<Read> inputs;    // of the epilogue
  std::vector<ResultPattern> results;
  std::optional<Size> row_length;
  std::optional<size_t> written;
  std::optional<size_t> layout_source;

  std::optional<Convolution> convolution;  // a product with scattered rows is stated as one
  std::vector<MatchedSize> matched_sizes;
  std::optional<Read> gather;   // the index into the first operand
  std::optional<Read> scatter;  // the index into the written tensor
  std::optional<Read> offsets;  // of a grouped product
  bool follows_operand_layout = false;
  Tuning options;  // which each variant starts from

  [[gnu::cold, gnu::noinline]] Definition& tensor(const char* name, std::initializer_list<Size> shape) {
    parameters.push_back({name, Parameter::Kind::kTensor, shape});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& integer(const char* name) {
    parameters.push_back({name, Parameter::Kind::kInteger, {}});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& dtype(const char* name) {
    parameters.push_back({name, Parameter::Kind::kDType, {}});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& solve(const char* name, const char* tensor, int axis, int64_t scale,
                                                 int64_t offset) {
    solved_sizes.push_back({name, position(tensor), axis, scale, offset});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& multiplies(const char* name, const char* axes, Parts parts = {}) {
    operands.push_back({position(name), axes, parts});
    return *this;
  }

  Definition& by(const char* name, const char* axes, Parts parts = {}) { return multiplies(name, axes, parts); }

  [[gnu::cold, gnu::noinline]] Definition& groups_by(const char* name, const char* axes, Parts parts = {}) {
    offsets = {position(name), axes, parts};
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& reads(const char* name, const char* axes, Parts parts = {}) {
    inputs.push_back({position(name), axes, parts});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& returns(std::initializer_list<Size> shape, const char* axes,
                                                   int least_leading = 0) {
    results.push_back({shape, axes, least_leading});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& writes(const char* name, const char* axes) {
    written = position(name);
    results.push_back({parameters[*written].shape, axes});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& reduces(const Size& length) {
    row_length = length;
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& convolves(const Convolution& how) {
    convolution = how;
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& matches(const Size& size, int result_axis) {
    matched_sizes.push_back({size, result_axis});
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& gathers(const char* index, const char* axes, Parts parts = {}) {
    gather = {position(index), axes, parts};
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& scatters(const char* index, const char* axes) {
    scatter = {position(index), axes};
    return *this;
  }

  Definition& keeps_operand_layout() {
    follows_operand_layout = true;
    return *this;
  }

  [[gnu::cold, gnu::noinline]] Definition& keeps_layout_of(const char* name) {
    layout_source = position(name);
    return *this;
  }

  Definition& pins(const Pin& pin) {
    options.pin = pin;
    return *this;
  }

  Definition& is_batch_invariant() {
    options.is_batch_invariant = true;
    return *this;
  }

  // `dtypes` has one entry for each tensor and dtype parameter.
  Definition& variant(std::initializer_list<DType> dtypes, DType result) { return variant(dtypes, {result}); }

  [[gnu::cold, gnu::noinline]] Definition& variant(std::initializer_list<DType> dtypes,
                                                   std::initializer_list<DType> of_results) {
    variants.push_back({{}, of_results, options});
    const DType* next = dtypes.begin();
    for (const Parameter& parameter : parameters) {
      variants.back().dtypes.push_back(parameter.kind == Parameter::Kind::kInteger ? DType() : *next++);
    }
    return *this;
  }

  // For the latest variant.
  [[gnu::cold, gnu::noinline]] Definition& tuned(std::initializer_list<TunedKernel> kernels) {
    variants.back().tuning.kernels = kernels;
    return *this;
  }

 private:
  size_t position(std::string_view name) const {
    size_t index = 0;
    while (parameters.at(index).name != name) ++index;
    return index;
  }
};

}  // namespace opforge
