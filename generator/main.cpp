// opforge-gen, which the Python package runs. The description comes on standard input, so that files and inline
// text take one path; LABEL is what errors call it.

#include <iostream>

#include "emit/bundle.h"
#include "emit/directory.h"
#include "emit/summary.h"
#include "pipeline.h"
#include "support/limits.h"

namespace opforge::gen {
namespace {

constexpr std::string_view kUsage =
    "usage: opforge-gen check    LIBRARY LABEL BINDING     [TUNED...] < description\n"
    "       opforge-gen bundle   LIBRARY LABEL BINDING     [TUNED...] < description\n"
    "       opforge-gen backward LIBRARY LABEL BINDING     [TUNED...] < description\n"
    "       opforge-gen generate LIBRARY LABEL BINDING DIR [TUNED...] < description\n"
    "       opforge-gen place    OWNER FROM DIR\n"
    "BINDING is libtorch, stable or driver, and TUNED is an entry of a tuning file.\n"
    "backward bundles the ops of the description's backward passes.\n"
    "place copies finished files, as carefully as generate writes its own.\n";

enum ExitCode { kSuccess = 0, kBadDescription = 1, kBadUsage = 2, kBadFile = 3, kOurBug = 4 };

ExitCode run(const Strings& words) {
  if (words.size() == 4 && words[0] == "place") {
    write_tree(words[3], words[1], read_tree(words[2]));
    return kSuccess;
  }
  const bool generates = !words.empty() && words[0] == "generate";
  const int fixed_words = generates ? 5 : 4;
  if (std::ssize(words) < fixed_words || !is_one_of(words[0], "check bundle backward generate") ||
      !is_one_of(words[3], "libtorch stable driver")) {
    std::cerr << kUsage;
    return kBadUsage;
  }

  std::string text(kMaxFileBytes + 1, '\0');
  std::cin.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(std::cin.gcount());
  const Source source(words[2], text);
  try {
    const Binding binding = words[3] == "stable"   ? Binding::kStable
                            : words[3] == "driver" ? Binding::kDriver
                                                   : Binding::kLibtorch;
    Compiled compiled = compile(words[1], source, binding, {words.begin() + fixed_words, words.end()});
    if (words[0] == "backward") compiled = compile_backward(compiled, binding);
    const auto& [library, ops, files] = compiled;
    if (generates) {
      write_tree(words[4], library.name, files);
    } else {
      std::cout << (words[0] == "check" ? summarize(library) : bundle(library, ops, files, binding));
    }
    return kSuccess;
  } catch (const DescriptionError& error) {
    std::cerr << source.render(error) << '\n';
    return kBadDescription;
  }
}

}  // namespace
}  // namespace opforge::gen

int main(int argc, char** argv) {
  try {
    return opforge::gen::run({argv + 1, argv + argc});
  } catch (const opforge::gen::FileError& error) {
    std::cerr << error.what() << '\n';
    return opforge::gen::kBadFile;
  } catch (const std::exception& error) {
    std::cerr << "internal error in opforge, please report it: " << error.what() << '\n';
    return opforge::gen::kOurBug;
  }
}
