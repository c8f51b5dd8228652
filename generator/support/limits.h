// What a description may not exceed. Past these, checking or compiling it would not end in reasonable time.
#pragma once

#include <cstddef>

namespace opforge::gen {

constexpr size_t kMaxFileBytes = 1 << 20;
constexpr size_t kMaxDefinitions = 256;
constexpr size_t kMaxArguments = 32;
constexpr size_t kMaxResults = 8;
constexpr size_t kMaxNesting = 200;
constexpr size_t kMaxNameLength = 100;
constexpr size_t kMaxRank = 16;
constexpr size_t kMaxSizeTerms = 16;
constexpr size_t kMaxBodyValues = 1024;
constexpr size_t kMaxTensorReads = 32;
constexpr size_t kMaxChunks = 64;
constexpr size_t kMaxVariants = 1024;

}  // namespace opforge::gen
