// String helpers that every pass uses.
#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace opforge::gen {

using Strings = std::vector<std::string>;

template <typename... Pieces>
std::string cat(const Pieces&... pieces) {
  std::string text;
  const auto append = [&text]<typename Piece>(const Piece& piece) {
    if constexpr (std::integral<Piece> && !std::same_as<Piece, char>) {
      text += std::to_string(piece);
    } else {
      text += piece;
    }
  };
  (append(pieces), ...);
  return text;
}

std::string join(std::span<const std::string> pieces, std::string_view separator);
Strings split(std::string_view text, char separator);

// Whether `word` is one of the space-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

// "did you mean 'gelu'?", or nothing when no candidate is near.
std::string suggest(std::string_view word, std::span<const std::string> candidates);

// The shortest text that reads back as `value`, with a point or an exponent.
std::string spell_float(double value);

// A string literal that JSON and Python both read back as `text`.
std::string quote(std::string_view text);

// The length of the UTF-8 sequence that starts `text`, or 0 if it is not valid.
size_t utf8_length(std::string_view text);

// FNV-1a, in decimal: this detects edits, not forgeries.
std::string hash_of(std::string_view text);

}  // namespace opforge::gen
