// Turns a body's expressions into values with shapes. Dtypes come later, once for each variant.
#pragma once

#include <map>
#include <string>

#include "check/arguments.h"
#include "check/model.h"

namespace opforge::gen {

constexpr std::string_view kProductNames = "linear matmul mm bmm";

Strings convolution_names();

// A whole number, written out.
int64_t read_axis(const syntax::Expr& expr);

// Whether an index is a tensor of row numbers, rather than a view.
bool picks_rows(std::span<const syntax::Expr> items);

class ExpressionChecker {
 public:
  ExpressionChecker(const Signature& signature, const DTypeVariables& variables, Body& body)
      : signature_(signature), variables_(variables), body_(body) {}

  ValueId check(const syntax::Expr& expr);
  ValueId apply_operator(std::string_view symbol, std::vector<ValueId> operands, Span span);

  // The tensors that a call of chunk gives; nothing for any other expression.
  std::optional<std::vector<ValueId>> check_chunks(const syntax::Expr& expr);

  void assign(const std::string& local, ValueId value);

  // The argument that `expr` names, unless a local hides it.
  std::optional<size_t> named_argument(const syntax::Expr& expr) const;
  const std::map<std::string, ValueId>& locals() const { return locals_; }

 private:
  ValueId check_name(const syntax::Expr& name);
  ValueId check_attribute(const syntax::Expr& attribute);
  ValueId check_index(const syntax::Expr& index);
  ValueId check_call(const syntax::Expr& expr);
  ValueId check_tensor(const syntax::Expr& expr);
  void check_is_receiver(const syntax::Expr& expr) const;
  TypeName check_target_type(const syntax::Expr& expr) const;

  std::optional<ValueId> call_table_function(const CallSite& call);
  std::optional<ValueId> call_view(const CallSite& call);
  std::optional<ValueId> call_conversion(const CallSite& call);

  CallSite site_of(const syntax::Expr& call) const;

  // In product.cpp.
  std::optional<ValueId> call_product(const CallSite& call);
  std::optional<ValueId> call_grouped_product(const CallSite& call);
  std::optional<ValueId> call_group_index(const CallSite& call);
  ValueId product(ValueId a, ValueId b, Span span);
  ValueId grouped_product(ValueId a, ValueId b, ValueId offsets, Span span);
  ValueId by_group(ValueId table, ValueId index, Span span);
  bool mixes_rows_and_groups(std::span<const Shape> shapes) const;
  ValueId check_offsets(const syntax::Expr& expr);
  void check_operands(ValueId a, ValueId b, Span span) const;
  ValueId add_product(std::vector<ValueId> operands, ShapeRule rule, Span span);

  // In convolution.cpp.
  std::optional<ValueId> call_convolution(const CallSite& call);
  std::optional<ValueId> call_pad(const CallSite& call);
  ValueId add_channel_bias(ValueId result, const syntax::Expr& bias);
  ValueId absorb_pad(ValueId pad, Convolution& convolution) const;
  ValueId gather(ValueId table, ValueId index, Span span);

  // In size_arguments.cpp.
  syntax::Expr as_size_tree(const syntax::Expr& expr);
  Size read_size(const syntax::Expr& expr);
  std::vector<Size> read_sizes(const syntax::Expr& expr, size_t count, bool repeats_one = false);

  // In reduction.cpp.
  std::optional<ValueId> call_reduction(const CallSite& call);
  std::optional<ValueId> call_shift(const CallSite& call);
  std::optional<ValueId> call_softmax(const CallSite& call);
  std::optional<ValueId> call_norm(const CallSite& call);
  ValueId reduce(std::string_view name, ValueId rows, Span span);
  ValueId check_rows(const syntax::Expr& input, const syntax::Expr* dim, Span span);
  ValueId apply_named(std::string_view name, std::vector<ValueId> operands, Span span);

  ValueId apply(const Function& function, std::vector<ValueId> operands, Span span);
  ValueId transpose(ValueId matrix, Span span);
  ValueId view(ValueId operand, ShapeRule rule, Span span);
  ValueId literal(Literal number, Span span);
  ValueId add(Value value);

  const Parameter* as_list_argument(const syntax::Expr& expr) const;
  bool is_declared(const std::string& name) const;
  bool is_module(const syntax::Expr& expr) const;
  const Shape& shape_of(ValueId id) const { return body_.values[id].shape(); }

  const Signature& signature_;
  const DTypeVariables& variables_;
  Body& body_;
  std::map<std::string, ValueId> locals_;
};

}  // namespace opforge::gen
