#include "support/source.h"

#include <algorithm>

#include "support/text.h"

namespace opforge::gen {
namespace {

// One entry for each character, safe to print on a terminal.
Strings printable(std::string_view text) {
  Strings characters;
  while (!text.empty()) {
    const size_t length = utf8_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    const bool garbage = length == 0 || first < 0x20 || first == 0x7f;
    characters.emplace_back(first == '\t' ? " " : garbage ? "?" : text.substr(0, length));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return characters;
}

}  // namespace

Source::Source(std::string label, std::string_view bytes) : label_(std::move(label)), size_on_disk_(bytes.size()) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes.substr(i, 2) != "\r\n") text_ += bytes[i] == '\r' ? '\n' : bytes[i];
  }
}

std::string Source::render(const DescriptionError& error) const {
  const std::string cause = join(printable(error.what()), "");
  if (!error.span) return cat(label_, ": error: ", cause, error.hint.empty() ? "" : "; ", error.hint);

  const std::string_view text = text_;
  const size_t begin = std::min(error.span->begin, text.size());
  const size_t line_begin = text.substr(0, begin).rfind('\n') + 1;
  const size_t line_end = std::min(text.find('\n', begin), text.size());
  const size_t column = printable(text.substr(line_begin, begin - line_begin)).size();
  const size_t width = printable(text.substr(begin, std::clamp(error.span->end, begin, line_end) - begin)).size();

  // A very long line is shown around the caret only.
  constexpr size_t kContext = 120;
  const Strings line = printable(text.substr(line_begin, line_end - line_begin));
  const size_t first = std::min(column - std::min(column, kContext), line.size());
  const size_t last = std::min(line.size(), column + kContext);
  const std::string caret =
      cat(std::string(column - first, ' '), '^', std::string(std::clamp<size_t>(width, 1, kContext) - 1, '~'));
  return cat(label_, ':', std::count(text.begin(), text.begin() + line_begin, '\n') + 1, ':', column + 1,
             ": error: ", cause, '\n', join(std::span(line).subspan(first, last - first), ""), '\n', caret,
             error.hint.empty() ? "" : " ", error.hint);
}

}  // namespace opforge::gen
