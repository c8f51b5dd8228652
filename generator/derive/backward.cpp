#include "derive/backward.h"

#include <algorithm>

#include "check/library.h"
#include "derive/chain.h"
#include "syntax/parser.h"

namespace opforge::gen {
namespace {

bool has(std::string_view letters, char letter) { return letters.find(letter) != std::string_view::npos; }

// Throws if the op passes one of the language's limits.
void check_derived(const DerivedOp& op) {
  try {
    fuse(check_derived_ops("any", {{op.name, op.text}}).ops[0].definitions[0]);
  } catch (const DescriptionError& error) {
    throw DescriptionError(std::nullopt,
                           cat("its backward pass is too large for one op (", error.what(), "); split the op in two"));
  }
}

class Deriver {
 public:
  Deriver(const Definition& definition, const Variant& variant, const Fusion& fusion, DerivedOps& ops)
      : definition_(definition),
        variant_(variant),
        fusion_(fusion),
        frame_(definition, fusion),
        chain_(apply_chain_rule(definition, variant, fusion, frame_)),
        ops_(ops) {}

  Backward run() {
    for (size_t i = 0; i < fusion_.operands.size(); ++i)
      derive(cat("operand", i), fusion_.operands[i], [&] { return of_operand(i); });
    for (size_t i = 0; i < fusion_.inputs.size(); ++i)
      derive(cat("input", i), fusion_.inputs[i], [&] { return of_input(i); });
    return std::move(backward_);
  }

 private:
  struct Term {
    std::string key;
    const DType* dtype;
  };

  const Parameter& parameter_of(const Read& read) const { return definition_.signature.parameters[read.parameter]; }
  const DType& dtype_of(const Read& read) const { return variant_.dtype_of(parameter_of(read).type); }
  static const DType& widened(const DType& dtype) { return dtype.bytes < 4 ? *find_dtype("float32") : dtype; }

  template <typename Derive>
  void derive(const std::string& name, const Read& read, const Derive& find_step) {
    if (!is_float(dtype_of(read).number)) return;
    try {
      backward_.gradients.push_back({name, find_step(), ""});
    } catch (const DescriptionError& error) {
      backward_.gradients.push_back({name, "", error.what()});
    }
  }

  std::string add_step(const DerivedOp& op, BackwardStep step) {
    if (!ops_.contains(op.name)) check_derived(op);
    ops_[op.name] = op.text;
    step.name = cat("step", backward_.steps.size());
    step.op = op.name;
    if (!step.contracts) step.arguments = op.arguments;
    return backward_.steps.emplace_back(std::move(step)).name;
  }

  // A result's own gradient needs no op.
  std::optional<Term> find_term(Symbol symbol) const {
    if (const auto known = terms_.find(symbol); known != terms_.end()) return known->second;
    const Passed* given = chain_.program.as_given(symbol);
    if (given == nullptr) return std::nullopt;
    return Term{given->key, &variant_.dtype_of(definition_.result_type(given->key.back() - '0'))};
  }

  std::string compute_term(Symbol symbol, const DType& dtype) {
    const std::optional<Term> known = find_term(symbol);
    if (known && known->dtype == &dtype) return known->key;
    std::string key = add_step(chain_.program.write_op("chain", {symbol}, dtype), {.letters = frame_.order()});
    if (!known) terms_[symbol] = {key, &dtype};
    return key;
  }

  // The gradients of two sums are needed together, and come from one op. Each is "" if it is 0.
  Strings of_sums(const DType& dtype) {
    std::vector<Symbol> missing;
    for (const std::optional<Symbol>& sum : chain_.of_sums) {
      if (sum && !find_term(*sum) && std::ranges::count(missing, *sum) == 0) missing.push_back(*sum);
    }
    for (size_t i = 0; i < missing.size(); ++i) {
      const DerivedOp op = chain_.program.write_op("chain", missing, dtype);
      terms_[missing[i]] = {add_step(op, {.letters = frame_.order(), .result = i}), &dtype};
    }
    Strings keys;
    for (const std::optional<Symbol>& sum : chain_.of_sums) keys.push_back(sum ? compute_term(*sum, dtype) : "");
    return keys;
  }

  std::string of_operand(size_t index) {
    const Read& read = fusion_.operands[index];
    const DType& dtype = dtype_of(read);
    if (dtype.bytes == 1) throw DescriptionError(std::nullopt, "it is an fp8 operand of the product");
    if (index == 0 && fusion_.gather)
      throw DescriptionError(std::nullopt, "it is a gathered table; gather it before the call to train it");
    if (sums_.empty()) sums_ = of_sums(dtype);
    if (definition_.body.convolution) return sums_[0].empty() ? "" : of_convolved(*definition_.body.convolution, index);

    std::string total;
    for (size_t product = 0; product < sums_.size(); ++product) {
      if (sums_[product].empty() || (index != 0 && index != product + 1)) continue;
      const std::string other = cat("operand", index == 0 ? product + 1 : 0);
      total = fusion_.offsets ? of_grouped(index, sums_[product], other, total)
                              : contract({sums_[product], other, total}, read.axes,
                                         parameter_of(read).shape.has_leading, dtype, dtype, options_of(variant_));
    }
    return total;
  }

  std::string of_convolved(const Convolution& convolution, size_t index) {
    const size_t rank = convolution.stride.size();
    const std::string axes("ABCDE", rank + 2);
    const ConvRole result = role_of_result(convolution.kind);
    const ConvRole other = role_of_operand(convolution.kind, 1 - index);
    const DType& dtype = dtype_of(fusion_.operands[index]);
    Program program(options_of(variant_));
    const Symbol gradient = convolve(program, role_of_operand(convolution.kind, index), rank,
                                     {{result, {sums_[0], frame_.order()}}, {other, {cat("operand", 1 - index), axes}}},
                                     {{result, &dtype}, {other, &dtype}});
    return add_step(program.write_op("convolve", {gradient}, dtype), {.letters = axes});
  }

  std::string of_grouped(size_t index, const std::string& sum, const std::string& other, const std::string& addend) {
    const DType& dtype = dtype_of(fusion_.operands[index]);
    const auto step = [&](const Passed& a, const Passed& b) {
      return group(a, b, addend, dtype, dtype, options_of(variant_));
    };
    if (fusion_.ragged == Ragged::kSum)
      return index == 0 ? step({other, "kn"}, {sum, "#nm"}) : step({other, "km"}, {sum, "#mn"});
    if (index == 0) return step({sum, "mn"}, {other, "#nk"});
    return fusion_.operands[index].axes.back() == 'k' ? step({sum, "nm"}, {other, "mk"})
                                                      : step({other, "km"}, {sum, "mn"});
  }

  std::string group(const Passed& a, const Passed& b, const std::string& addend, const DType& dtype,
                    const DType& result, const std::string& options) {
    const bool cuts_rows = b.letters.size() == 3;
    const std::string letters = cat(cuts_rows ? "" : "#", a.letters.front(), b.letters.back());
    Program program(options);
    Symbol value = program.multiply(
        "grouped_mm(a, b, offs)",
        {{"a", program.given("a", cat(dtype.name, "[M, K]"), a)},
         {"b", program.given("b", cat(dtype.name, cuts_rows ? "[E, K, N]" : "[K, N]"), b)},
         {"offs", program.given("offs", cat(dtype_of(fusion_.offsets.value()).name, "[E]"), {"offsets", "#"})}});
    if (!addend.empty())
      value = program.compute("a + b",
                              {{"a", value}, {"b", program.given("c", cat(result.name, "[M, N]"), {addend, letters})}});
    return add_step(program.write_op("grouped", {value}, result), {.letters = letters});
  }

  // `keys` are the two tensors, and what is added to their product, if anything.
  std::string contract(const Strings& keys, const std::string& letters, bool keeps_leading, const DType& dtype,
                       const DType& result, const std::string& options) {
    Program program(options);
    const Symbol value =
        program.multiply("a @ b + c", {{"a", program.given("a", cat(dtype.name, "[B, M, K]"), {})},
                                       {"b", program.given("b", cat(dtype.name, "[B, K, N]"), {})},
                                       {"c", program.given("c", cat(result.name, "[B, M, N] = None"), {})}});
    BackwardStep step = {.letters = letters, .contracts = true, .keeps_leading = keeps_leading};
    std::erase(step.letters, '1');
    for (const std::string& key : keys) {
      if (!key.empty()) step.arguments.push_back({key});
    }
    return add_step(program.write_op("product", {value}, result), step);
  }

  // An input that was broadcast sums its terms. That is a product with ones, so it is split and added in a fixed order.
  std::string of_input(size_t index) {
    const std::optional<Symbol> adjoint = chain_.of_inputs[index];
    if (!adjoint) return "";
    const Read& read = fusion_.inputs[index];
    const DType& dtype = dtype_of(read);
    const bool keeps_leading = parameter_of(read).shape.has_leading;
    const bool by_group = fusion_.ragged == Ragged::kRows && has(read.axes, '#');
    const Symbol symbol = fusion_.ragged == Ragged::kRows && !by_group ? without_unused_rows(*adjoint) : *adjoint;
    const std::string letters = frame_.letters_of(read);
    const auto summed =
        std::ranges::count_if(frame_.order(), [&](char each) { return frame_.is_real(each) && !has(letters, each); }) +
        (frame_.has_leading() && !keeps_leading ? 2 : 0);
    if (summed == 0 && !by_group) return compute_term(symbol, dtype);

    const std::optional<Term> known = find_term(symbol);
    Term term = known ? *known : Term{compute_term(symbol, widened(dtype)), &widened(dtype)};
    if (by_group) {
      const DType& result = summed == 0 ? dtype : widened(dtype);
      term = {group({"ones", "1m"}, {term.key, "mn"}, "", *term.dtype, result, ""), &result};
      if (summed == 0) return term.key;
    }
    // A single total would fill one element of each tile, so the last axis is summed on its own.
    if (summed > 1 && !keeps_leading && read.axes.find_first_not_of('1') == std::string::npos)
      term = {contract({"ones", term.key}, "$", false, *term.dtype, widened(dtype), ""), &widened(dtype)};
    return contract({"ones", term.key}, read.axes, keeps_leading, *term.dtype, dtype, "");
  }

  Symbol without_unused_rows(Symbol term) {
    const Symbol used = chain_.program.given("used", "bool[M, 1]", {"used", "mn"});
    return chain_.program.compute("where(a, b, 0)", {{"a", used}, {"b", term}});
  }

  const Definition& definition_;
  const Variant& variant_;
  const Fusion& fusion_;
  Frame frame_;
  Chain chain_;
  DerivedOps& ops_;
  Backward backward_;
  std::map<Symbol, Term> terms_;
  Strings sums_;
};

}  // namespace

Backward derive_backward(const Definition& definition, const Variant& variant, const Fusion& fusion, DerivedOps& ops) {
  return definition.body.written ? Backward() : Deriver(definition, variant, fusion, ops).run();
}

Library check_derived_ops(const std::string& forward, const DerivedOps& ops) {
  Library library = {.name = derived_library_of(forward)};
  for (const auto& [name, text] : ops)
    library.ops.push_back(std::move(check_library(library.name, parse(Source(name, text))).ops[0]));
  return library;
}

}  // namespace opforge::gen
