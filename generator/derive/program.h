// A straight-line program in the description language, any part of which can be written out as an op.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/dtypes.h"
#include "support/text.h"

namespace opforge::gen {

using Symbol = size_t;

// What a backward pass hands to an op: a number by its key, or a tensor with its axes in the order of `letters`.
struct Passed {
  std::string key;
  std::string letters = {};
  bool is_tensor = true;
};

struct DerivedOp {
  std::string name;  // ends in a hash of the text, so equal ops are built once
  std::string text;
  std::vector<Passed> arguments;
};

class Program {
 public:
  explicit Program(std::string options = "") : options_(std::move(options)) {}

  // `type` is the parameter's annotation, with any default.
  Symbol given(const std::string& name, const std::string& type, Passed passed, bool varies = false,
               std::vector<Symbol> needs = {});

  // Each word of `pattern` that is a key of `words` stands for that symbol. Equal computations are one symbol.
  Symbol compute(std::string_view pattern, const std::map<std::string, Symbol>& words = {});

  // The same, for one that does not vary along the row whatever it reads.
  Symbol reduce(std::string_view pattern, Symbol rows);

  // The same, for one to which the op's options apply.
  Symbol multiply(std::string_view pattern, const std::map<std::string, Symbol>& words);

  bool varies_along_row(Symbol symbol) const { return lines_[symbol].varies; }
  const Passed* as_given(Symbol symbol) const { return lines_[symbol].is_given ? &lines_[symbol].passed : nullptr; }

  DerivedOp write_op(std::string_view kind, const std::vector<Symbol>& results, const DType& dtype) const;

 private:
  struct Line {
    std::string name;
    std::string text;  // a given's type, or an expression
    std::vector<Symbol> needs;
    bool varies = false;
    bool is_given = false;
    bool multiplies = false;
    Passed passed = {};
  };

  std::string options_;
  std::vector<Line> lines_;
  std::map<std::string, Symbol> known_;  // by a given's name, or an expression's text
};

}  // namespace opforge::gen
