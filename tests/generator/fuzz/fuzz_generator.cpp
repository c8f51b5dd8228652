// libFuzzer's entry point. Any bytes must end in a project or in a DescriptionError.

#include <cstdint>

#include "emit/bundle.h"
#include "emit/summary.h"
#include "pipeline.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace gen = opforge::gen;
  const gen::Source source("fuzz.op", std::string_view(reinterpret_cast<const char*>(data), size));
  try {
    gen::summarize(gen::compile("fuzz", source, gen::Binding::kStable).library);
  } catch (const gen::DescriptionError& error) {
    source.render(error);
  }
  return 0;
}
