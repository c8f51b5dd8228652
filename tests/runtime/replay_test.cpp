#include "core/replay.h"

#include "catch.h"

#include <string>

namespace {

using namespace opforge;

const Tuning kNoTuning;

class Context final : public GpuContext {
 public:
  Context() : GpuContext(0, nullptr, kNoTuning) {}
  void* workspace(size_t /*bytes*/) override { return &memory[block]; }
  void warn(const char* /*message*/) override {}

  char memory[2] = {};
  int block = 0;
};

class Letter final : public RecordedLaunch {
 public:
  Letter(std::string& log, char letter) : log_(log), letter_(letter) {}
  void repeat(GpuContext& /*context*/) const override { log_ += letter_; }

 private:
  std::string& log_;
  char letter_;
};

// A call's steps are letters: 'w' takes workspace, and any other is a launch.
struct Caller {
  ReplayMemory memory;
  Context context;
  std::string log;

  // "planned", or the launches that were repeated.
  std::string call(int64_t word, const std::string& steps) {
    CallKey key;
    key.add(word);
    log.clear();
    const auto work = [&](Recording* recording) {
      log += "planned";
      for (const char step : recording == nullptr ? std::string() : steps) {
        if (step == '!') fail({"a launch failed"});
        step == 'w' ? recording->note_workspace(8, context.workspace(8))
                    : recording->note_launch(std::make_unique<Letter>(log, step));
      }
    };
    memory.run(
        key, [&](const Recording& recording) { return recording.replay(context); }, work);
    return log;
  }

  std::string call_thrice(int64_t word, const std::string& steps) {
    CHECK(call(word, steps) == "planned");
    CHECK(call(word, steps) == "planned");
    return call(word, steps);
  }
};

CallKey key_of(const Argument& argument) {
  CallKey key;
  key.add_argument(argument);
  return key;
}

}  // namespace

TEST_CASE("a call is replayed from its third time, and for no other key", "[runtime]") {
  Caller caller;
  CHECK(caller.call_thrice(1, "ab") == "ab");
  for (int64_t other = 2; other < 5000; ++other) REQUIRE(caller.call(other, "c") == "planned");
  CHECK(caller.call(1, "ab") == "ab");
}

TEST_CASE("a call whose workspace has moved is planned again", "[runtime]") {
  Caller caller;
  CHECK(caller.call_thrice(1, "wab") == "ab");
  caller.context.block = 1;
  CHECK(caller.call(1, "wcd") == "planned");
  CHECK(caller.call(1, "wcd") == "cd");
}

TEST_CASE("a call is not replayed in part", "[runtime]") {
  Caller caller;
  CHECK(caller.call_thrice(1, "awb") == "planned");
  CHECK(caller.call_thrice(2, "wawb") == "planned");
  CHECK_NOTHROW(caller.call(2, "!"));  // nor is it recorded again
  CHECK(caller.call_thrice(3, std::string(20, 'a')) == "planned");
  caller.call(4, "a!");
  CHECK_THROWS(caller.call(4, "a!"));
  CHECK(caller.call(4, "ab") == "planned");
}

TEST_CASE("a key tells apart whatever differs in an argument", "[runtime]") {
  char memory[2] = {};
  const int64_t lengths[] = {2, 3, 2, 4};
  const Argument argument = {true, {}, {memory, 1, 0, 2, lengths, lengths}};
  const auto differs = [&](const auto& change) {
    Argument changed = argument;
    change(changed);
    return !(key_of(changed) == key_of(argument));
  };
  CHECK_FALSE(differs([](Argument& /*same*/) {}));
  CHECK(differs([](Argument& each) { each.present = false; }));
  CHECK(differs([](Argument& each) { ++each.integer; }));
  CHECK(differs([](Argument& each) { ++each.tensor.data; }));
  CHECK(differs([](Argument& each) { --each.tensor.rank; }));
  CHECK(differs([](Argument& each) { each.tensor.sizes += 2; }));
  CHECK(differs([](Argument& each) { each.tensor.strides += 2; }));
}
