#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Fills : ZeTest {
  // Fills the middle of new memory. If the append succeeds, the margins must stay as they were.
  ze_result_t fill_and_check(Kind kind, size_t pattern_size) {
    constexpr size_t kRepeats = 37;
    const Bytes unit = noise(pattern_size, 1);
    Bytes expected = noise((kRepeats + 2) * pattern_size, 2);
    uint8_t* memory = allocate_with(kind, expected);
    const ze_result_t result = zeCommandListAppendMemoryFill(list, memory + pattern_size, unit.data(), pattern_size,
                                                             kRepeats * pattern_size, nullptr, 0, nullptr);
    if (result != ZE_RESULT_SUCCESS) return result;
    run();
    for (size_t index = 1; index <= kRepeats; ++index)
      std::copy(unit.begin(), unit.end(), &expected[index * pattern_size]);
    EXPECT_TRUE(same(contents(kind, memory, expected.size()), expected)) << name_of(kind) << " by " << pattern_size;
    return result;
  }
};

using Hints = ZeTest;

TEST_F(Fills, PatternsOfEachSizeFillEachKindOfMemory) {
  const size_t largest = std::min<size_t>(queue_groups_of(device).at(compute_group).maxMemoryFillPatternSize, 128);
  ASSERT_GT(largest, 0U);
  for (const Kind kind : kDriverKinds) {
    for (size_t size = 1; size <= largest; size *= 2) EXPECT_EQ(fill_and_check(kind, size), ZE_RESULT_SUCCESS);
  }
}

// Only a device that can reach all of the host's memory has to accept it.
TEST_F(Fills, OrdinaryMemoryIsFilledUnlessTheAppendIsRefused) {
  if (fill_and_check(Kind::kOrdinary, 4) == ZE_RESULT_SUCCESS) return;
  const auto access = get<ze_device_memory_access_properties_t>(zeDeviceGetMemoryAccessProperties, device);
  EXPECT_EQ(access.sharedSystemAllocCapabilities, 0U);
}

TEST_F(Fills, ThePatternIsTakenAtTheAppend) {
  int value = 11;
  ok(zeCommandListAppendMemoryFill(list, data, &value, sizeof(value), kSize, nullptr, 0, nullptr));
  value = 12;
  run();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 11));
}

TEST_F(Fills, OneOnACopyEngineWaitsAndSignals) {
  ze_command_list_handle_t immediate = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, copy_only_group());
  int* host = allocate_with(Kind::kHost, Ints(kCount));
  ze_event_handle_t gate = make_gate();
  ze_event_handle_t done = make_event();
  const uint8_t byte = 1;
  ok(zeCommandListAppendMemoryFill(immediate, host, &byte, 1, kSize, done, 1, &gate));
  EXPECT_EQ(zeEventHostSynchronize(done, kMoment), ZE_RESULT_NOT_READY);
  ok(zeEventHostSignal(gate));
  wait_for(done);
  EXPECT_EQ(ints_at(host), Ints(kCount, 0x01010101));
}

TEST_F(Hints, APrefetchChangesNoResult) {
  int* shared = allocate_with(Kind::kShared, pattern(kCount));
  ok(zeCommandListAppendMemoryPrefetch(list, shared, kSize));
  ok(zeCommandListAppendMemoryPrefetch(list, shared + 1, sizeof(int)));
  increment(list, shared);
  run();
  EXPECT_EQ(ints_at(shared), pattern(kCount, 1));
}

TEST_F(Hints, AdviceChangesNoResult) {
  int* shared = allocate_with(Kind::kShared, pattern(kCount));
  for (const auto advice :
       {ZE_MEMORY_ADVICE_SET_READ_MOSTLY, ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY, ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION,
        ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION, ZE_MEMORY_ADVICE_BIAS_UNCACHED, ZE_MEMORY_ADVICE_BIAS_CACHED}) {
    ok(zeCommandListAppendMemAdvise(list, device, shared, kSize, advice));
  }
  increment(list, shared);
  run();
  EXPECT_EQ(ints_at(shared), pattern(kCount, 1));
}

}  // namespace
}  // namespace calrun::test::ze
