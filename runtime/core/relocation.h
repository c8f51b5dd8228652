// Finds the addresses within a kernel's arguments, so that one launch can serve other tensors of the same layout.
// A call is planned a second time with each address disguised, and what differs shows where each one went. So a plan
// may depend on an address only through its remainder by kKeyedAlignment, and arguments may hold one only as a pointer
// or in a tensor map.
#pragma once

#include "small_vector.h"

#include <cstring>
#include <string_view>
#include <vector>

namespace opforge OPFORGE_HIDDEN {

constexpr uint64_t kKeyedAlignment = 256;

// Of a call's tensors, and then of its workspace. A place in this list is an address's number.
using Addresses = SmallVector<uint64_t, 16>;

// Every byte changes but the lowest. So a word that changes thus holds no other field, not even beside padding in which
// an old pointer lingers.
constexpr uint64_t disguise(uint64_t address, size_t number) { return address + (number + 1) * 0x0101010101010100; }

// Stands for a tensor map, whose own bytes only the driver can read.
struct MapSketch {
  static constexpr size_t kWords = 16;
  static constexpr uint64_t kFiller = 0x5a5a5a5a5a5a5a5a;

  static void draw(void* map, const void* address) {
    uint64_t words[kWords] = {bit_cast<uint64_t>(address)};
    std::fill(words + 1, words + kWords, kFiller);
    std::memcpy(map, words, sizeof(words));
  }

  static bool starts_at(const std::vector<uint64_t>& words, size_t first) {
    const uint64_t* sketch = &words[first];
    return first + kWords <= words.size() && std::count(sketch + 1, sketch + kWords, kFiller) == kWords - 1;
  }
};

class RelocatableArguments {
 public:
  explicit RelocatableArguments(std::string_view bytes) : words_(to_words(bytes)) {}

  const void* data() const { return words_.data(); }

  // Takes these same arguments as they come out with the addresses disguised, and the maps sketched.
  [[gnu::cold]] void find_addresses(std::string_view rehearsed, const Addresses& addresses) {
    constexpr uint64_t kFarthest = uint64_t{1} << 46;  // more than any tensor spans, less than disguises differ
    const std::vector<uint64_t> disguised = to_words(rehearsed);
    for (size_t word = 0; word < disguised.size(); ++word) {
      for (size_t number = 0; number < addresses.size(); ++number) {
        const uint64_t offset = disguised[word] - disguise(addresses[number], number);
        if (offset + kFarthest < 2 * kFarthest && MapSketch::starts_at(disguised, word)) {
          maps_.push_back({word, number, offset});
        } else if (words_.at(word) == addresses[number] + offset) {
          pointers_.push_back({word, number, offset});
        }
      }
    }
  }

  // Calls `move_map(map, address)` for each tensor map.
  template <typename MoveMap>
  void relocate(const Addresses& addresses, const MoveMap& move_map) {
    for (const Place& place : pointers_) words_[place.word] = addresses[place.number] + place.offset;
    for (const Place& place : maps_) move_map(&words_[place.word], addresses[place.number] + place.offset);
  }

 private:
  struct Place {
    size_t word;
    size_t number;
    uint64_t offset;  // from the address of that number; it may wrap around
  };

  static std::vector<uint64_t> to_words(std::string_view bytes) {
    std::vector<uint64_t> words(ceil_div(bytes.size(), sizeof(uint64_t)));
    std::memcpy(words.data(), bytes.data(), bytes.size());
    return words;
  }

  std::vector<uint64_t> words_;
  std::vector<Place> pointers_;
  std::vector<Place> maps_;
};

}  // namespace opforge
