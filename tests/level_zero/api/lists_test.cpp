#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Lists = ZeTest;
using Barriers = ZeTest;

struct ImmediateLists : ZeTest {
  ze_command_list_handle_t synchronous = make_immediate_list(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
  ze_command_list_handle_t asynchronous = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  ze_event_handle_t done = make_event();
  int* host = allocate_with(Kind::kHost, Ints(kCount));
};

TEST_F(Lists, AnEmptyOneCompletes) {
  ze_fence_handle_t fence = make_fence();
  submit(queue, list, fence);
  EXPECT_EQ(zeFenceHostSynchronize(fence, kPatience), ZE_RESULT_SUCCESS);
}

TEST_F(Lists, NothingRunsUntilTheListIsExecuted) {
  increment(list, data);
  ok(zeCommandListClose(list));
  linger();
  EXPECT_EQ(fetch(data, kCount), pattern(kCount));
}

TEST_F(Lists, OneIsExecutedManyTimes) {
  increment(list, data);
  ok(zeCommandListClose(list));
  for (int round = 0; round < 300; ++round) {
    execute(queue, list);
    wait_for(queue);
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 300));
}

TEST_F(Lists, AResetForgetsTheCommandsWhetherOpenClosedOrExecuted) {
  fill(list, data, 1);
  ok(zeCommandListReset(list));
  fill(list, data, 2);
  ok(zeCommandListClose(list));
  ok(zeCommandListReset(list));
  for (int round = 0; round < 50; ++round) {
    increment(list, data);
    run();
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 50));
}

TEST_F(Barriers, OrderKernelsAndCopiesInOneList) {
  int* second = allocate(Kind::kDevice, kCount);
  for (int round = 0; round < 20; ++round) {
    increment(list, data);
    append_barrier(list);
    append_copy(list, second, data, kSize);
    append_barrier(list);
    std::swap(data, second);
  }
  run();
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 20));
}

TEST_F(Barriers, OneWaitsForAllItsEvents) {
  std::array gates = {make_gate(), make_gate(), make_gate()};
  ze_event_handle_t passed = make_event();
  ok(zeCommandListAppendBarrier(list, passed, gates.size(), gates.data()));
  submit(queue, list);
  for (ze_event_handle_t gate : gates) {
    EXPECT_EQ(zeEventHostSynchronize(passed, kMoment), ZE_RESULT_NOT_READY);
    ok(zeEventHostSignal(gate));
  }
  wait_for(passed);
}

TEST_F(Barriers, OneOnRangesOrdersTheirUses) {
  int* second = allocate(Kind::kDevice, kCount);
  std::array<const void*, 2> ranges = {data, second};
  const std::array sizes = {kSize, kSize};
  fill(list, data, 4);
  ok(zeCommandListAppendMemoryRangesBarrier(list, ranges.size(), sizes.data(), ranges.data(), nullptr, 0, nullptr));
  append_copy(list, second, data, kSize);
  run();
  EXPECT_EQ(fetch(second, kCount), Ints(kCount, 4));
}

TEST_F(ImmediateLists, ASynchronousOneHasFinishedWhenAnAppendReturns) {
  for (int round = 1; round <= 20; ++round) {
    increment(synchronous, data);
    append_copy(synchronous, host, data, kSize);
    ASSERT_EQ(ints_at(host), pattern(kCount, round));
  }
  fill(synchronous, host, 3, {.signal = done});
  EXPECT_EQ(ints_at(host), Ints(kCount, 3));
  EXPECT_EQ(zeEventQueryStatus(done), ZE_RESULT_SUCCESS);
}

TEST_F(ImmediateLists, ASynchronousAppendWaitsForAnotherThreadsSignal) {
  ze_event_handle_t gate = make_gate();
  const SignalSoon signal(gate);
  fill(synchronous, host, 6, {.after = gate});
  EXPECT_TRUE(signal.has_begun());
  EXPECT_EQ(ints_at(host), Ints(kCount, 6));
}

TEST_F(ImmediateLists, AnAsynchronousOneReturnsBeforeItsWork) {
  ze_event_handle_t gate = make_gate();
  fill(asynchronous, host, 5, {.signal = done, .after = gate});
  EXPECT_EQ(zeEventHostSynchronize(done, kMoment), ZE_RESULT_NOT_READY);
  ok(zeEventHostSignal(gate));
  wait_for(done);
  EXPECT_EQ(ints_at(host), Ints(kCount, 5));
}

TEST_F(ImmediateLists, WorkStartsWithoutAnyFurtherCallOnTheList) {
  increment(asynchronous, data, {.signal = done});
  append_copy(list, host, data, kSize, {.after = done});
  run();
  EXPECT_EQ(ints_at(host), pattern(kCount, 1));
}

TEST_F(ImmediateLists, OneOnACopyEngineWaitsForAKernelOnAnother) {
  if (!copy_only_group()) GTEST_SKIP() << "no copy-only group";
  ze_command_list_handle_t copier = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, copy_only_group());
  ze_event_handle_t computed = make_event();
  append_copy(copier, host, data, kSize, {.signal = done, .after = computed});
  increment(asynchronous, data, {.signal = computed});
  wait_for(done);
  EXPECT_EQ(ints_at(host), pattern(kCount, 1));
}

}  // namespace
}  // namespace calrun::test::ze
