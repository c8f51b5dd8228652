#include "emit/directory.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

namespace opforge::gen {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordName = ".opforge-files";
constexpr std::string_view kRecordHeading =
    "# Written by opforge, with the hash of each file that it may replace, for ";

std::string read_file(const fs::path& path) {
  const std::ifstream stream(path, std::ios::binary);
  if (!stream) throw FileError(cat("cannot read ", path.string(), ": ", std::strerror(errno)));
  std::ostringstream text;
  text << stream.rdbuf();
  return text.str();
}

// Lines of "hash path". While a run is under way a path is listed with its old hash and its new one.
using Record = std::set<std::pair<std::string, std::string>>;

bool is_present(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

Record read_record(const fs::path& directory, const std::string& owner) {
  const fs::path path = directory / kRecordName;
  if (!is_present(path)) return {};
  const Strings lines = split(read_file(path), '\n');
  if (lines.empty() || !lines[0].starts_with(kRecordHeading)) {
    throw FileError(
        cat(path.string(), " is damaged, so opforge cannot tell which files it wrote; use another directory"));
  }
  if (lines[0] != cat(kRecordHeading, owner)) {
    throw FileError(
        cat(directory.string(), " holds another library's project, or an export; give each its own directory"));
  }
  Record record;
  for (const std::string& line : std::span(lines).subspan(1)) {
    const Strings parts = split(line, ' ');
    const bool stays_inside =
        parts.size() == 2 && !parts[1].starts_with('/') && parts[1].find("..") == std::string::npos;
    if (stays_inside) record.emplace(parts[1], parts[0]);
  }
  return record;
}

// Through a rename, so that a run that is killed leaves no half of a file.
void replace_file(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  const fs::path draft = cat(path.string(), ".opforge-", getpid());
  std::ofstream stream(draft, std::ios::binary);
  stream << text;
  stream.close();
  if (!stream) {
    const std::string reason = std::strerror(errno);
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw FileError(cat("cannot write ", path.string(), ": ", reason));
  }
  fs::rename(draft, path);
}

void write_record(const fs::path& directory, const std::string& owner, const Record& record) {
  std::string text = cat(kRecordHeading, owner, '\n');
  for (const auto& [path, hash] : record) text += cat(hash, ' ', path, '\n');
  replace_file(directory / kRecordName, text);
}

// Empty for a link, a directory or anything else that opforge never writes.
std::string hash_on_disk(const fs::path& path) {
  return fs::is_regular_file(fs::symlink_status(path)) ? hash_of(read_file(path)) : "";
}

void write_changes(const fs::path& directory, const std::string& owner, const Files& files) {
  const Record earlier = read_record(directory, owner);
  Record current;
  Strings changed;
  Strings foreign;
  for (const auto& [path, text] : files) {
    current.emplace(path, hash_of(text));
    const bool present = is_present(directory / path);
    const std::string found = present ? hash_on_disk(directory / path) : "";
    if (current.contains({path, found})) continue;
    (!present || earlier.contains({path, found}) ? changed : foreign).push_back(path);
  }
  if (!foreign.empty()) {
    throw FileError(cat("refusing to overwrite ", join(foreign, ", "), " in ", directory.string(),
                        ": not written by opforge, or edited since; move or delete to have it generated again"));
  }
  if (changed.empty() && current == earlier) return;

  Record both = earlier;
  both.insert(current.begin(), current.end());
  write_record(directory, owner, both);
  for (const std::string& path : changed) replace_file(directory / path, files.at(path));
  for (const auto& [path, hash] : earlier) {
    if (!files.contains(path) && hash_on_disk(directory / path) == hash) fs::remove(directory / path);
  }
  write_record(directory, owner, current);
}

}  // namespace

Files read_tree(const fs::path& directory) {
  Files files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(directory)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(directory).string()] = read_file(entry.path());
  }
  return files;
}

void write_tree(const fs::path& directory, const std::string& owner, const Files& files) {
  try {
    write_changes(directory, owner, files);
  } catch (const fs::filesystem_error& error) {
    throw FileError(cat("cannot write ", error.path1().string(), ": ", error.code().message()));
  }
}

}  // namespace opforge::gen
