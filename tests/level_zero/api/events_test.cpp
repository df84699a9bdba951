#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Events : ZeTest {
  ze_event_handle_t event = make_event();
};

TEST_F(Events, ANewOneIsNotSignalledAndWaitsForItTimeOut) {
  EXPECT_EQ(zeEventQueryStatus(event), ZE_RESULT_NOT_READY);
  EXPECT_EQ(zeEventHostSynchronize(event, 0), ZE_RESULT_NOT_READY);
  EXPECT_EQ(zeEventHostSynchronize(event, 1), ZE_RESULT_NOT_READY);
  EXPECT_EQ(zeEventHostSynchronize(event, kMoment), ZE_RESULT_NOT_READY);
}

TEST_F(Events, TheHostsSignalsAndResetsShowAtOnce) {
  for (int round = 0; round < 200; ++round) {
    ok(zeEventHostSignal(event));
    ASSERT_EQ(zeEventQueryStatus(event), ZE_RESULT_SUCCESS);
    ASSERT_EQ(zeEventHostSynchronize(event, 0), ZE_RESULT_SUCCESS);
    ok(zeEventHostReset(event));
    ASSERT_EQ(zeEventQueryStatus(event), ZE_RESULT_NOT_READY);
  }
}

TEST_F(Events, OneSignalReleasesEveryThreadThatWaits) {
  const SignalSoon signal(event);
  const auto wait = [&](uint64_t limit) {
    EXPECT_EQ(zeEventHostSynchronize(event, limit), ZE_RESULT_SUCCESS);
    EXPECT_TRUE(signal.has_begun());
  };
  const std::jthread patient(wait, kPatience);
  const std::jthread nearly_endless(wait, kForever / 4);
  wait(kForever);
}

TEST_F(Events, ThoseOfALargePoolAreIndependent) {
  constexpr uint32_t kEvents = 1000;
  ze_event_pool_handle_t pool = make_pool(kEvents);
  std::vector<ze_event_handle_t> events;
  for (uint32_t index = 0; index < kEvents; ++index) {
    events.push_back(make_event(pool, index));
    if (index % 3 == 1) ok(zeEventHostSignal(events.back()));
    if (index % 3 == 2) ok(zeCommandListAppendSignalEvent(list, events.back()));
  }
  run();
  for (uint32_t index = 0; index < kEvents; ++index) {
    ASSERT_EQ(zeEventQueryStatus(events[index]), index % 3 == 0 ? ZE_RESULT_NOT_READY : ZE_RESULT_SUCCESS) << index;
  }
}

TEST_F(Events, ANewOneInAUsedSlotIsNotSignalled) {
  ze_event_pool_handle_t pool = make_pool(1);
  for (int round = 0; round < 3; ++round) {
    Compute scope(device, context);
    ze_event_handle_t fresh = scope.make_event(pool, 0);
    EXPECT_EQ(zeEventQueryStatus(fresh), ZE_RESULT_NOT_READY);
    append_barrier(scope.list, {.signal = fresh});
    scope.run();
    EXPECT_EQ(zeEventQueryStatus(fresh), ZE_RESULT_SUCCESS);
  }
}

TEST_F(Events, OneIsSignalledAgainByEachExecutionAndNotBefore) {
  ze_event_handle_t gate = make_gate();
  increment(list, data, {.signal = event, .after = gate});
  ok(zeCommandListClose(list));
  for (int round = 0; round < 100; ++round) {
    ok(zeEventHostReset(gate));
    ok(zeEventHostReset(event));
    execute(queue, list);
    ASSERT_EQ(zeEventQueryStatus(event), ZE_RESULT_NOT_READY);
    ok(zeEventHostSignal(gate));
    ok(poll([&] { return zeEventQueryStatus(event); }));
    wait_for(queue);
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 100));
}

TEST_F(Events, AfterASynchronisationTheFirstLookSaysSignalled) {
  increment(list, data, {.signal = event});
  ok(zeCommandListClose(list));
  for (int round = 0; round < 200; ++round) {
    execute(queue, list);
    if (round % 2 == 0) zeEventQueryStatus(event);
    wait_for(queue);
    ASSERT_EQ(zeEventQueryStatus(event), ZE_RESULT_SUCCESS);
    ok(zeEventHostReset(event));
  }
}

TEST_F(Events, AListResetsOneThatTheHostHasSeenSignalled) {
  ok(zeEventHostSignal(event));
  ze_event_handle_t gate = hold(list);
  ok(zeCommandListAppendEventReset(list, event));
  submit(queue, list);
  EXPECT_EQ(zeEventQueryStatus(event), ZE_RESULT_SUCCESS);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(zeEventQueryStatus(event), ZE_RESULT_NOT_READY);
}

TEST_F(Events, AResetFromAListShowsOnceALaterEventDoes) {
  ze_command_list_handle_t immediate = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  ze_event_handle_t later = make_event();
  for (int round = 0; round < 50; ++round) {
    ok(zeCommandListAppendSignalEvent(immediate, event));
    wait_for(event);
    ok(zeCommandListAppendEventReset(immediate, event));
    append_barrier(immediate, {.signal = later});
    ok(poll([&] { return zeEventQueryStatus(later); }));
    ASSERT_EQ(zeEventQueryStatus(event), ZE_RESULT_NOT_READY);
    ok(zeEventHostReset(later));
  }
}

TEST_F(Events, AListResetsItsOwnGateAndSoWaitsInEachExecution) {
  ze_event_handle_t gate = make_gate();
  ok(zeCommandListAppendWaitOnEvents(list, 1, &gate));
  increment(list, data);
  append_barrier(list);
  ok(zeCommandListAppendEventReset(list, gate));
  ok(zeCommandListClose(list));
  for (int round = 0; round < 3; ++round) {
    execute(queue, list);
    EXPECT_EQ(zeCommandQueueSynchronize(queue, kMoment), ZE_RESULT_NOT_READY);
    ok(zeEventHostSignal(gate));
    wait_for(queue);
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 3));
}

TEST_F(Events, ThoseThatTheHostCannotSeeOrderCommands) {
  constexpr uint32_t kSteps = 20;
  ze_event_pool_handle_t pool = make_pool(kSteps, 0);
  auto description = blank<ze_event_desc_t>();
  description.signal = description.wait = ZE_EVENT_SCOPE_FLAG_DEVICE;
  for (Order order; description.index < kSteps; ++description.index) {
    order = {keep(get<ze_event_handle_t>(zeEventCreate, pool, &description), zeEventDestroy), order.signal};
    increment(list, data, order);
  }
  run();
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, kSteps));
}

TEST_F(Events, PassWorkBackAndForthBetweenQueues) {
  if (!copy_only_group()) GTEST_SKIP() << "no copy-only group";
  ze_command_queue_handle_t copier = make_queue(describe_queue(copy_only_group()));
  ze_command_list_handle_t copies = make_list(copy_only_group());
  int* second = allocate(Kind::kDevice, kCount);
  ze_event_handle_t copied = nullptr;
  for (int round = 0; round < 20; ++round) {
    ze_event_handle_t computed = make_event();
    increment(list, data, {.signal = computed, .after = copied});
    copied = make_event();
    append_copy(copies, second, data, kSize, {.signal = copied, .after = computed});
    std::swap(data, second);
  }
  submit(copier, copies);
  submit(queue, list);
  wait_for(copier);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 20));
}

TEST_F(Events, OneFromAPoolForTwoDevicesOrdersTheirWork) {
  Devices both = {device, devices_of(driver).back()};
  if (both[0] == both[1]) GTEST_SKIP() << "only one device";
  auto description = blank<ze_event_pool_desc_t>();
  description.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
  description.count = 1;
  ze_event_handle_t filled = make_event(
      keep(get<ze_event_pool_handle_t>(zeEventPoolCreate, context, &description, 2, both.data()), zeEventPoolDestroy),
      0);
  Compute other(both[1], context);
  int* host = allocate(Kind::kHost, kCount);
  int* theirs = other.allocate(Kind::kDevice, kCount);
  append_copy(other.list, theirs, host, kSize, {.after = filled});
  fill(list, host, 21, {.signal = filled});
  submit(other.queue, other.list);
  submit(queue, list);
  wait_for(other.queue);
  EXPECT_EQ(other.fetch(theirs, kCount), Ints(kCount, 21));
}

}  // namespace
}  // namespace calrun::test::ze
