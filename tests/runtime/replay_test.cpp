#include "core/replay.h"

#include "catch.h"

#include <string>

namespace {

using namespace opforge;

const Tuning kNoTuning;

// Blocks whose first bytes are the digits. Launches read one, so a log shows which they were given.
struct Blocks {
  struct alignas(kKeyedAlignment) Block {
    char digit;
  };
  Block each[4] = {{'0'}, {'1'}, {'2'}, {'3'}};

  char* operator[](int number) { return &each[number].digit; }
};

class Context final : public GpuContext {
 public:
  Context() : GpuContext(0, nullptr, kNoTuning) {}
  void* workspace(size_t /*bytes*/) override { return next_workspace; }
  void warn(const char* /*message*/) override {}

  char* next_workspace = nullptr;
};

class Reader final : public RecordedLaunch {
 public:
  Reader(std::string& log, const void* kernel, std::string_view arguments)
      : RecordedLaunch(kernel, arguments), log_(log) {}

  void repeat(const Addresses& addresses, GpuContext& /*context*/) override {
    arguments().relocate(addresses, [](void* /*map*/, uint64_t /*address*/) { FAIL("there is no map"); });
    log_ += *bit_cast<const char*>(*static_cast<const uint64_t*>(arguments().data()));
  }

 private:
  std::string& log_;
};

// A call's steps are letters. 'W' takes workspace; 'a', 'r' and 'w' launch on the argument, the result and that.
struct Caller {
  Blocks blocks;
  Argument arguments[2];  // the first has no address
  TensorView result;
  ReplayMemory memory;
  Context context;
  std::string log;
  std::optional<std::string> rehearsed_steps;  // if they differ

  Caller() { place(0, 1, 2); }

  void place(int argument_block, int result_block, int workspace_block) {
    arguments[1].tensor.data = blocks[argument_block];
    result.data = blocks[result_block];
    context.next_workspace = blocks[workspace_block];
  }

  void record(const std::string& steps, const CallValues& values, Recording& recording) {
    const void* workspace = nullptr;
    for (const char step : steps) {
      if (step == '!') fail({"a launch failed"});
      if (step == 'W') {
        workspace = recording.is_rehearsing() ? recording.disguised_workspace() : context.workspace(8);
        if (!recording.is_rehearsing()) recording.note_workspace(8, context.workspace(8));
        continue;
      }
      const void* kernel = blocks[step == 'a' ? 0 : 1];
      const void* tensor = step == 'a' ? values.arguments[1].tensor.data : values.results[0].data;
      const auto address = bit_cast<uint64_t>(step == 'w' ? workspace : tensor);
      const std::string_view bytes(reinterpret_cast<const char*>(&address), sizeof(address));
      recording.is_rehearsing() ? recording.note_rehearsed_launch(kernel, bytes)
                                : recording.note_launch(std::make_unique<Reader>(log, kernel, bytes));
    }
  }

  // "planned", or the blocks that repeated launches read.
  std::string call(int64_t word, const std::string& steps) {
    const CallValues values = {arguments, 2, &result, 1};
    CallKey key;
    key.add(word);
    key.add_values(values);
    log.clear();
    const auto work = [&](const CallValues& planned, Recording* recording) {
      log = "planned";
      if (recording != nullptr)
        record(recording->is_rehearsing() ? rehearsed_steps.value_or(steps) : steps, planned, *recording);
    };
    const auto replay = [&](Recording& recording) { recording.replay(key.addresses(), context); };
    memory.run(key, values, replay, work);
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
  key.add_values({&argument, 1, nullptr, 0});
  return key;
}

}  // namespace

TEST_CASE("a call is replayed from its third time, and for no other key", "[runtime]") {
  Caller caller;
  CHECK(caller.call_thrice(1, "ar") == "01");
  for (int64_t other = 2; other < 5000; ++other) REQUIRE(caller.call(other, "r") == "planned");
  CHECK(caller.call(1, "ar") == "01");
  CHECK(caller.memory.replays() == 2);
}

TEST_CASE("a replay follows its argument, its result and its workspace", "[runtime]") {
  Caller caller;
  CHECK(caller.call_thrice(1, "aWwr") == "021");
  caller.place(3, 0, 1);
  CHECK(caller.call(1, "aWwr") == "310");
}

TEST_CASE("a call is not replayed in part", "[runtime]") {
  Caller caller;
  CHECK(caller.call_thrice(2, "WwWw") == "planned");
  CHECK_NOTHROW(caller.call(2, "!"));  // nor is it recorded again
  CHECK(caller.call_thrice(3, std::string(20, 'a')) == "planned");
  caller.call(4, "a!");
  CHECK_THROWS(caller.call(4, "a!"));
  CHECK(caller.call(4, "ar") == "planned");
}

TEST_CASE("a call whose rehearsal goes another way is not replayed", "[runtime]") {
  for (const char* steps : {"a", "ara", "aa"}) {
    Caller caller;
    caller.rehearsed_steps = steps;
    CHECK(caller.call_thrice(1, "ar") == "planned");
  }
}

TEST_CASE("a key tells apart whatever differs in an argument, but for where it lies", "[runtime]") {
  Blocks blocks;
  const int64_t lengths[] = {2, 3, 2, 4};
  const Argument argument = {true, {}, {blocks[0], 1, 0, 2, lengths, lengths}};
  const auto differs = [&](const auto& change) {
    Argument changed = argument;
    change(changed);
    return !(key_of(changed) == key_of(argument));
  };
  CHECK_FALSE(differs([&](Argument& each) { each.tensor.data = blocks[1]; }));
  CHECK(differs([](Argument& each) { each.present = false; }));
  CHECK(differs([](Argument& each) { ++each.integer; }));
  CHECK(differs([](Argument& each) { ++each.tensor.data; }));
  CHECK(differs([](Argument& each) { each.tensor.data += kKeyedAlignment / 2; }));
  CHECK(differs([](Argument& each) { each.tensor.data = nullptr; }));
  CHECK(differs([](Argument& each) { --each.tensor.rank; }));
  CHECK(differs([](Argument& each) { each.tensor.sizes += 2; }));
  CHECK(differs([](Argument& each) { each.tensor.strides += 2; }));
}
