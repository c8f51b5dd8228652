// libFuzzer's entry point. Any bytes must end in a project or in a DescriptionError.

#include <array>
#include <cstdint>

#include "emit/bundle.h"
#include "emit/summary.h"
#include "pipeline.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace gen = opforge::gen;
  const gen::Source source("fuzz.op", std::string_view(reinterpret_cast<const char*>(data), size));
  try {
    const gen::Binding binding =
        std::array{gen::Binding::kStable, gen::Binding::kLibtorch, gen::Binding::kDriver}[size % 3];
    const auto [library, ops, files] = gen::compile("fuzz", source, binding);
    gen::summarize(library);
    if (binding != gen::Binding::kDriver) gen::bundle(library, ops, files, binding);
  } catch (const gen::DescriptionError& error) {
    source.render(error);
  }
  return 0;
}
