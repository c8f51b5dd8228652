#pragma once

#include <fstream>
#include <sstream>
#include <string>

#include "pipeline.h"

namespace opforge::gen {

inline Files generate(const std::string& text, Binding binding = Binding::kLibtorch) {
  return compile("lib", Source("lib.op", text), binding).files;
}

// The rendered mistake, or nothing if there is none.
inline std::string diagnose(const std::string& text, const std::string& library = "lib") {
  const Source source("lib.op", text);
  try {
    compile(library, source, Binding::kLibtorch);
    return "";
  } catch (const DescriptionError& error) {
    return source.render(error);
  }
}

inline bool contains(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

inline std::string repeat(const std::string& text, size_t count) {
  std::string repeated;
  for (size_t i = 0; i < count; ++i) repeated += text;
  return repeated;
}

inline std::string read_from_repository(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(OPFORGE_ROOT "/" + path).rdbuf();
  return text.str();
}

}  // namespace opforge::gen
