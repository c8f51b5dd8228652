#include "emit/templates.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "emit/embedded.h"
#include "support/text.h"

namespace opforge::gen {
namespace {

constexpr size_t kMargin = 120;

const std::string& value_of(std::string_view name, const Fields& fields) {
  const auto field = fields.find(name);
  if (field == fields.end()) throw std::logic_error(cat("no value for the template field '", name, '\''));
  return field->second;
}

std::string substitute_line(std::string_view line, const Fields& fields) {
  const size_t indent = std::min(line.find_first_not_of(' '), line.size());
  std::string text;
  if (line.substr(indent).starts_with("{{") && line.find("}}") == line.size() - 2) {
    for (const std::string& own : split(value_of(line.substr(indent + 2, line.size() - indent - 4), fields), '\n')) {
      text += cat(own.empty() ? "" : line.substr(0, indent), own, '\n');
    }
    return text;
  }
  for (size_t open = line.find("{{"); open != std::string_view::npos; open = line.find("{{")) {
    while (line.substr(open + 2).starts_with('{')) ++open;
    const size_t close = line.find("}}", open);
    text += cat(line.substr(0, open), value_of(line.substr(open + 2, close - open - 2), fields));
    line.remove_prefix(close + 2);
  }
  return cat(text, line, '\n');
}

// The space to break at: the last of the shallowest in the second half of the room, else the first past it.
size_t choose_break(std::string_view text, size_t room) {
  size_t best = std::string_view::npos;
  int best_depth = std::numeric_limits<int>::max();
  int depth = 0;
  bool in_string = false;
  for (size_t i = 1; i < text.size() && (i <= room || best == std::string_view::npos); ++i) {
    const char before = text[i - 1];
    if (before == '"') in_string = !in_string;
    if (in_string) continue;
    depth += before == '(' || before == '[' || before == '{'   ? 1
             : before == ')' || before == ']' || before == '}' ? -1
                                                               : 0;
    const bool breakable = text[i] == ' ' && (std::string_view(",+-*/&|").find(before) != std::string_view::npos ||
                                              text.substr(0, i).ends_with(" and"));
    if (!breakable || i < room / 2 || depth > best_depth) continue;
    best = i;
    best_depth = depth;
  }
  return best;
}

}  // namespace

std::string substitute(std::string_view pattern, const Fields& fields) {
  std::string text;
  for (const std::string& line : split(pattern, '\n')) text += substitute_line(line, fields);
  return text;
}

std::string fill(std::string_view template_name, const Fields& fields) {
  return substitute(embedded_text(cat("templates/", template_name, ".in")), fields);
}

std::string fold(const std::string& line, size_t indent, std::string_view continuation) {
  std::string folded;
  std::string_view rest = line;
  for (size_t room = kMargin - indent; rest.size() > room; room = kMargin - indent - continuation.size()) {
    const size_t space = choose_break(rest, room);
    if (space == std::string_view::npos) break;
    folded += cat(rest.substr(0, space), '\n', continuation);
    rest.remove_prefix(space + 1);
  }
  return cat(folded, rest);
}

}  // namespace opforge::gen
