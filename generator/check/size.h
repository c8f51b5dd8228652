// Sizes that are known only at run time, and when two of them are certainly equal.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/text.h"
#include "syntax/tree.h"

namespace opforge::gen {

class Size {
 public:
  struct Linear {
    std::string name;
    int64_t scale;
    int64_t offset;
  };

  static Size number(int value);
  static Size one() { return number(1); }
  // Of an axis of the convolution's result. It may meet any size; each call checks that the two are equal.
  static Size derived(int axis);
  static Size parse(const syntax::Expr& expr);

  // As written, with its constant parts folded.
  const syntax::Expr& tree() const { return tree_; }
  std::string text() const { return syntax::print(tree_); }
  Strings names() const;

  bool is_name() const { return tree_.kind == syntax::Expr::Kind::kName; }
  std::optional<int> derived_axis() const;
  bool is_one() const { return constant() == 1; }
  std::optional<int64_t> constant() const;

  // Where the size is scale * name + offset, with a positive scale.
  std::optional<Linear> linear() const;

  // Where that many equal parts are certain to make it up.
  std::optional<Size> divided(int64_t count) const;

  // 2 * N equals N + N.
  bool operator==(const Size& other) const { return terms_ == other.terms_; }

 private:
  // A polynomial: sorted factors to their coefficient. A // that cannot be folded is one opaque factor.
  using Terms = std::map<Strings, int64_t>;

  static Size parse_part(const syntax::Expr& expr, size_t& leaves);
  static Terms combine(const syntax::Expr& expr, const Size& left, const Size& right);

  syntax::Expr tree_;
  Terms terms_;
};

}  // namespace opforge::gen
