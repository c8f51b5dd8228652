// Writes a project or an export to disk without ever losing a file of the user's.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "emit/project.h"

namespace opforge::gen {

// A file that cannot be read or written, or must not be.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

Files read_tree(const std::filesystem::path& directory);

// A file is replaced or removed only if it is still as an earlier run for `owner` left it, which .opforge-files
// records. If any is not, nothing at all is written. Files that would not change keep their times.
void write_tree(const std::filesystem::path& directory, const std::string& owner, const Files& files);

}  // namespace opforge::gen
