#include "derive/program.h"

#include <algorithm>
#include <cctype>

namespace opforge::gen {

Symbol Program::given(const std::string& name, const std::string& type, Passed passed, bool varies,
                      std::vector<Symbol> needs) {
  const auto [known, is_new] = known_.try_emplace(name, lines_.size());
  if (is_new) lines_.push_back({name, type, std::move(needs), varies, true, false, std::move(passed)});
  return known->second;
}

Symbol Program::compute(std::string_view pattern, const std::map<std::string, Symbol>& words) {
  if (const auto whole = words.find(std::string(pattern)); whole != words.end()) return whole->second;
  Line line = {.name = cat('v', lines_.size())};
  const auto is_in_word = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  while (!pattern.empty()) {
    const size_t length = std::max<size_t>(std::ranges::find_if_not(pattern, is_in_word) - pattern.begin(), 1);
    const auto word = words.find(std::string(pattern.substr(0, length)));
    if (word == words.end()) {
      line.text += pattern.substr(0, length);
    } else {
      line.text += lines_[word->second].name;
      line.needs.push_back(word->second);
      line.varies = line.varies || lines_[word->second].varies;
    }
    pattern.remove_prefix(length);
  }
  const auto [known, is_new] = known_.try_emplace(line.text, lines_.size());
  if (is_new) lines_.push_back(std::move(line));
  return known->second;
}

Symbol Program::reduce(std::string_view pattern, Symbol rows) {
  const Symbol symbol = compute(pattern, {{"a", rows}});
  lines_[symbol].varies = false;
  return symbol;
}

Symbol Program::multiply(std::string_view pattern, const std::map<std::string, Symbol>& words) {
  const Symbol symbol = compute(pattern, words);
  lines_[symbol].multiplies = true;
  return symbol;
}

DerivedOp Program::write_op(std::string_view kind, const std::vector<Symbol>& results, const DType& dtype) const {
  std::vector<bool> is_needed(lines_.size());
  for (const Symbol result : results) is_needed[result] = true;
  for (Symbol symbol = lines_.size(); symbol-- > 0;) {
    for (const Symbol need : is_needed[symbol] ? lines_[symbol].needs : std::vector<Symbol>()) is_needed[need] = true;
  }

  std::vector<const Line*> givens;
  std::string body;
  bool multiplies = false;
  for (Symbol symbol = 0; symbol < lines_.size(); ++symbol) {
    const Line& line = lines_[symbol];
    if (!is_needed[symbol]) continue;
    multiplies = multiplies || line.multiplies;
    if (line.is_given) givens.push_back(&line);
    if (!line.is_given) body += cat("    ", line.name, " = ", line.text, '\n');
  }
  // Defaults must come last, and DTensor looks for its mesh in the first argument.
  std::ranges::stable_sort(givens, {}, [](const Line* line) {
    return line->text.find('=') != std::string::npos ? 2 : line->passed.is_tensor ? 0 : 1;
  });

  DerivedOp op;
  Strings parameters;
  for (const Line* line : givens) {
    parameters.push_back(cat(line->name, ": ", line->text));
    op.arguments.push_back(line->passed);
  }
  Strings returned;
  for (const Symbol result : results) returned.push_back(lines_[result].name);
  const std::string dtypes = join(Strings(results.size(), std::string(dtype.name)), ", ");
  const std::string options = multiplies ? options_ : "";
  const std::string rest =
      cat('(', join(parameters, ", "), ") -> ", results.size() == 1 ? dtypes : cat('(', dtypes, ')'), ":\n", body,
          "    return ", join(returned, ", "), '\n');
  op.name = cat(kind, '_', hash_of(options + rest));
  op.text = cat(options, "def ", op.name, rest);
  return op;
}

}  // namespace opforge::gen
