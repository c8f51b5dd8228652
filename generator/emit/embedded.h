// The templates, the runtime and Python's _support/, compiled into the generator by cmake/embed.cmake.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace opforge::gen {

struct EmbeddedFile {
  std::string_view path;  // from the repository's root
  std::string_view text;
};

std::span<const EmbeddedFile> embedded_files();

inline std::string_view embedded_text(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path == path) return file.text;
  }
  throw std::logic_error(std::string(path) + " is not embedded");
}

}  // namespace opforge::gen
