// The templates, the runtime and Python's _support/, compiled into the generator by cmake/embed.cmake.
#pragma once

#include <span>
#include <string_view>

namespace opforge::gen {

struct EmbeddedFile {
  std::string_view path;  // from the repository's root
  std::string_view text;
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace opforge::gen
