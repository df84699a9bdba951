#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Queues = ZeTest;

TEST_F(Queues, AnIdleOneIsCompleteAtOnce) {
  EXPECT_EQ(zeCommandQueueSynchronize(make_queue(describe_queue()), 0), ZE_RESULT_SUCCESS);
}

TEST_F(Queues, AnAsynchronousOneReturnsBeforeItsWorkAndWaitsTimeOut) {
  ze_event_handle_t gate = hold(list);
  increment(list, data);
  submit(queue, list);
  EXPECT_EQ(zeCommandQueueSynchronize(queue, 0), ZE_RESULT_NOT_READY);
  EXPECT_EQ(zeCommandQueueSynchronize(queue, kMoment), ZE_RESULT_NOT_READY);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Queues, AnEndlessWaitIsReleasedByAnotherThread) {
  ze_event_handle_t gate = hold(list);
  submit(queue, list);
  const SignalSoon signal(gate);
  ok(zeCommandQueueSynchronize(queue, kForever));
  EXPECT_TRUE(signal.has_begun());
}

TEST_F(Queues, ASynchronousOneReturnsWhenItsWorkIsDone) {
  auto description = describe_queue();
  description.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  ze_command_queue_handle_t synchronous = make_queue(description);
  int* host = allocate(Kind::kHost, kCount);
  ze_event_handle_t gate = hold(list);
  fill(list, host, 8);
  const SignalSoon signal(gate);
  submit(synchronous, list);
  EXPECT_TRUE(signal.has_begun());
  EXPECT_EQ(ints_at(host), Ints(kCount, 8));
}

TEST_F(Queues, OfEachPriorityAndTheDefaultModeRunKernels) {
  increment(list, data);
  ok(zeCommandListClose(list));
  auto description = describe_queue();
  description.mode = ZE_COMMAND_QUEUE_MODE_DEFAULT;
  for (const auto priority : {ZE_COMMAND_QUEUE_PRIORITY_NORMAL, ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW,
                              ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH}) {
    description.priority = priority;
    ze_command_queue_handle_t other = make_queue(description);
    execute(other, list);
    wait_for(other);
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 3));
}

TEST_F(Queues, EveryEngineOfEveryGroupCopies) {
  const auto groups = queue_groups_of(device);
  int seed = 0;
  for (uint32_t group = 0; group < groups.size(); ++group) {
    if ((groups[group].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) == 0) continue;
    auto description = describe_queue(group);
    for (; description.index < groups[group].numQueues; ++description.index) {
      ze_command_queue_handle_t engine = make_queue(description);
      ze_command_list_handle_t commands = make_list(group);
      append_copy(commands, data, allocate_with(Kind::kHost, pattern(kCount, ++seed)), kSize);
      submit(engine, commands);
      wait_for(engine);
      EXPECT_EQ(fetch(data, kCount), pattern(kCount, seed)) << "group " << group << ", engine " << description.index;
    }
  }
  EXPECT_GT(seed, 0);
}

TEST_F(Queues, EveryComputeEngineRunsKernels) {
  increment(list, data);
  ok(zeCommandListClose(list));
  const uint32_t engines = queue_groups_of(device).at(compute_group).numQueues;
  for (auto description = describe_queue(); description.index < engines; ++description.index) {
    ze_command_queue_handle_t engine = make_queue(description);
    execute(engine, list);
    wait_for(engine);
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, engines));
}

TEST_F(Queues, ACopyOnlyOneWorksWhileTheComputeQueueIsHeld) {
  if (!copy_only_group()) GTEST_SKIP() << "no copy-only group";
  ze_command_queue_handle_t copier = make_queue(describe_queue(copy_only_group()));
  ze_command_list_handle_t copies = make_list(copy_only_group());
  int* host = allocate(Kind::kHost, kCount);
  append_copy(copies, host, data, kSize);
  hold(list);
  submit(queue, list);
  submit(copier, copies);
  wait_for(copier);
  EXPECT_EQ(ints_at(host), pattern(kCount));
  EXPECT_EQ(zeCommandQueueSynchronize(queue, 0), ZE_RESULT_NOT_READY);
}

TEST_F(Queues, SeveralListsInOneExecutionRunInOrder) {
  std::array lists = {make_list(), make_list(), make_list()};
  fill(lists[0], data, 40);
  for (ze_command_list_handle_t each : lists) {
    append_barrier(each);
    increment(each, data);
    ok(zeCommandListClose(each));
  }
  ok(zeCommandQueueExecuteCommandLists(queue, lists.size(), lists.data(), nullptr));
  wait_for(queue);
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 43));
}

}  // namespace
}  // namespace calrun::test::ze
