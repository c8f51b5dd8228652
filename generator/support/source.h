// A description's text, and the mistakes that point into it.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace opforge::gen {

// Byte offsets into Source::text().
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

// The user's mistake. Any other exception from the generator is a bug in it.
class DescriptionError : public std::runtime_error {
 public:
  DescriptionError(std::optional<Span> where, const std::string& message, std::string advice = "")
      : std::runtime_error(message), span(where), hint(std::move(advice)) {}

  std::optional<Span> span;
  std::string hint;
};

class Source {
 public:
  // Drops a byte-order mark and turns every line ending into \n.
  Source(std::string label, std::string_view bytes);

  const std::string& text() const { return text_; }
  size_t size_on_disk() const { return size_on_disk_; }

  // file:line:column, the cause, the line, and a caret with the hint.
  std::string render(const DescriptionError& error) const;

 private:
  std::string label_;
  std::string text_;
  size_t size_on_disk_;
};

}  // namespace opforge::gen
