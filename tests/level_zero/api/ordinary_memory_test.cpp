// Copies to and from memory that the driver did not allocate. The specification leaves it "free to be modified by
// either the Host or device up until execution".

#include <sys/mman.h>

#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct OrdinaryMemory : ZeTest {
  void write(int first) const { std::copy_n(pattern(kCount, first).begin(), kCount, in); }

  // From `in` to `out`, with one added on the device.
  void append_round_trip(ze_command_list_handle_t on, Order order = {}) {
    append_copy(on, data, in, kSize, {.after = order.after});
    append_barrier(on);
    increment(on, data);
    append_barrier(on);
    append_copy(on, out, data, kSize, {.signal = order.signal});
  }

  // Executes `list` again and again. The result must be in place as soon as `wait` returns.
  void expect_in_place_after(const std::function<void()>& wait, ze_fence_handle_t fence = nullptr) const {
    ok(zeCommandListClose(list));
    for (int round = 0; round < 30; ++round) {
      write(round * 1000);
      execute(queue, list, fence);
      wait();
      ASSERT_EQ(ints_at(out), pattern(kCount, round * 1000 + 1));
      wait_for(queue);
      ok(zeEventHostReset(done));
      if (fence != nullptr) ok(zeFenceReset(fence));
    }
  }

  int* in = allocate(Kind::kOrdinary, kCount);
  int* out = allocate(Kind::kOrdinary, kCount);
  int* second = allocate_with(Kind::kDevice, Ints(kCount));
  ze_event_handle_t done = make_event();
};

TEST_F(OrdinaryMemory, TheStackAndConstantsServeAsWell) {
  static constexpr std::array<int, 4> kConstants = {2, 3, 5, 7};
  std::array<int, 4> on_stack{};
  copy_now(data, kConstants.data(), sizeof(kConstants));
  copy_now(on_stack.data(), data, sizeof(on_stack));
  EXPECT_EQ(on_stack, kConstants);
}

TEST_F(OrdinaryMemory, AListRecordedOnceCarriesNewDataInEachExecution) {
  append_round_trip(list);
  expect_in_place_after([&] { ok(zeCommandQueueSynchronize(queue, kForever)); });
}

TEST_F(OrdinaryMemory, IsInPlaceWhenAPolledQueueIsIdle) {
  append_round_trip(list);
  expect_in_place_after([&] { ok(poll([&] { return zeCommandQueueSynchronize(queue, 0); })); });
}

TEST_F(OrdinaryMemory, IsInPlaceAfterAWaitForTheCopysEvent) {
  append_round_trip(list, {.signal = done});
  expect_in_place_after([&] { wait_for(done); });
}

TEST_F(OrdinaryMemory, IsInPlaceWhenThePolledEventIsSignalled) {
  append_round_trip(list, {.signal = done});
  expect_in_place_after([&] { ok(poll([&] { return zeEventQueryStatus(done); })); });
}

TEST_F(OrdinaryMemory, IsInPlaceAfterALaterEvent) {
  append_round_trip(list);
  append_barrier(list);
  increment(list, second, {.signal = done});
  expect_in_place_after([&] { wait_for(done); });
}

TEST_F(OrdinaryMemory, IsInPlaceAfterAWaitForTheFence) {
  ze_fence_handle_t fence = make_fence();
  append_round_trip(list);
  expect_in_place_after([&] { wait_for(fence); }, fence);
}

TEST_F(OrdinaryMemory, IsInPlaceWhenThePolledFenceIsSignalled) {
  ze_fence_handle_t fence = make_fence();
  append_round_trip(list);
  expect_in_place_after([&] { ok(poll([&] { return zeFenceQueryStatus(fence); })); }, fence);
}

TEST_F(OrdinaryMemory, IsInPlaceWhenAnotherQueueThatWaitedForTheCopyIsIdle) {
  ze_command_queue_handle_t other = make_queue(describe_queue());
  ze_command_list_handle_t follower = make_list();
  append_barrier(follower, {.after = done});
  ok(zeCommandListClose(follower));
  append_round_trip(list, {.signal = done});
  expect_in_place_after([&] {
    execute(other, follower);
    wait_for(other);
  });
}

TEST_F(OrdinaryMemory, IsInPlaceWhenAnotherThreadHasSeenTheEvent) {
  append_round_trip(list, {.signal = done});
  expect_in_place_after([&] { std::jthread([&] { wait_for(done); }).join(); });
}

TEST_F(OrdinaryMemory, IsInPlaceWhileTheRestOfTheListIsHeld) {
  append_copy(list, out, data, kSize, {.signal = done});
  hold(list);
  submit(queue, list);
  wait_for(done);
  EXPECT_EQ(ints_at(out), pattern(kCount));
}

TEST_F(OrdinaryMemory, ASourceIsFilledAfterSubmissionButBeforeTheEventThatTheCopyWaitsFor) {
  ze_event_handle_t gate = make_gate();
  append_round_trip(list, {.after = gate});
  ok(zeCommandListClose(list));
  for (const int first : {100, 200, 300}) {
    ok(zeEventHostReset(gate));
    execute(queue, list);
    linger();
    write(first);
    ok(zeEventHostSignal(gate));
    wait_for(queue);
    EXPECT_EQ(ints_at(out), pattern(kCount, first + 1));
  }
}

TEST_F(OrdinaryMemory, ASourceIsFilledBeforeTheEventThatAnEarlierListWaitsFor) {
  ze_command_list_handle_t earlier = make_list();
  ze_event_handle_t gate = hold(earlier);
  append_barrier(list);
  append_round_trip(list);
  submit(queue, earlier);
  submit(queue, list);
  linger();
  write(100);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(ints_at(out), pattern(kCount, 101));
}

TEST_F(OrdinaryMemory, ASourceIsFilledAfterAnImmediateAppendButBeforeTheEvent) {
  ze_event_handle_t gate = make_gate();
  append_round_trip(make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS), {.signal = done, .after = gate});
  linger();
  write(100);
  ok(zeEventHostSignal(gate));
  wait_for(done);
  EXPECT_EQ(ints_at(out), pattern(kCount, 101));
}

TEST_F(OrdinaryMemory, TheHostWorksOnItInTheMiddleOfAList) {
  ze_event_handle_t gate = make_gate();
  append_copy(list, out, data, kSize, {.signal = done});
  append_copy(list, second, out, kSize, {.after = gate});
  submit(queue, list);
  wait_for(done);
  for (int& value : std::span(out, kCount)) value += 50;
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(fetch(second, kCount), pattern(kCount, 50));
  EXPECT_EQ(ints_at(out), pattern(kCount, 50));
}

TEST_F(OrdinaryMemory, ASourceIsFreeForReuseOnceItsCopyIsSignalled) {
  write(100);
  append_copy(list, data, in, kSize, {.signal = done});
  ze_event_handle_t gate = hold(list);
  append_copy(list, second, in, kSize);
  submit(queue, list);
  wait_for(done);
  write(200);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 100));
  EXPECT_EQ(fetch(second, kCount), pattern(kCount, 200));
}

TEST_F(OrdinaryMemory, AnUploadSeesTheDownloadBeforeItInTheList) {
  append_copy(list, in, data, kSize);
  append_barrier(list);
  append_round_trip(list);
  ok(zeCommandListClose(list));
  for (int round = 1; round <= 10; ++round) {
    execute(queue, list);
    wait_for(queue);
    ASSERT_EQ(ints_at(out), pattern(kCount, round));
  }
}

TEST_F(OrdinaryMemory, AnUploadSeesTheDownloadOfTheListBefore) {
  std::array lists = {make_list(), make_list()};
  append_copy(lists[0], in, data, kSize);
  append_barrier(lists[1]);
  append_round_trip(lists[1]);
  for (ze_command_list_handle_t each : lists) submit(queue, each);
  wait_for(queue);
  EXPECT_EQ(ints_at(out), pattern(kCount, 1));
  ok(zeCommandQueueExecuteCommandLists(queue, lists.size(), lists.data(), nullptr));
  wait_for(queue);
  EXPECT_EQ(ints_at(out), pattern(kCount, 2));
}

TEST_F(OrdinaryMemory, AnUploadSeesTheDownloadOfAnotherQueue) {
  ze_command_queue_handle_t other = make_queue(describe_queue(copy_only_group()));
  ze_command_list_handle_t downloads = make_list(copy_only_group());
  ze_event_handle_t gate = hold(downloads);
  append_copy(downloads, in, data, kSize, {.signal = done});
  append_round_trip(list, {.after = done});
  submit(other, downloads);
  submit(queue, list);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_EQ(ints_at(out), pattern(kCount, 1));
}

TEST_F(OrdinaryMemory, AnUploadJoinsAPartialDownloadWithWhatTheHostWrote) {
  write(1000);
  append_copy(list, in + 10, data, 20 * sizeof(int));
  append_barrier(list);
  append_copy(list, second, in, kSize);
  run();
  Ints expected = pattern(kCount, 1000);
  std::copy_n(pattern(20).begin(), 20, expected.begin() + 10);
  EXPECT_EQ(fetch(second, kCount), expected);
  EXPECT_EQ(ints_at(in), expected);
}

TEST_F(OrdinaryMemory, TheLaterOfTwoOverlappingDownloadsWins) {
  append_copy(list, out, data, kSize);
  append_barrier(list);
  append_copy(list, out + 10, second, 20 * sizeof(int));
  run();
  Ints expected = pattern(kCount);
  std::fill_n(expected.begin() + 10, 20, 0);
  EXPECT_EQ(ints_at(out), expected);
}

TEST_F(OrdinaryMemory, AHeldDownloadWritesNothingAndAFinishedOneIsNotRepeated) {
  ze_fence_handle_t fence = make_fence();
  ze_event_handle_t gate = make_gate();
  append_copy(list, out, data, kSize, {.signal = done, .after = gate});
  submit(queue, list, fence);
  EXPECT_EQ(zeCommandQueueSynchronize(queue, kMoment), ZE_RESULT_NOT_READY);
  EXPECT_EQ(ints_at(out), Ints(kCount));
  ok(zeEventHostSignal(gate));
  wait_for(done);
  std::fill_n(out, kCount, -1);
  wait_for(fence);
  wait_for(queue);
  wait_for(done);
  ok(zeCommandListReset(list));
  EXPECT_EQ(ints_at(out), Ints(kCount, -1));
}

TEST_F(OrdinaryMemory, ThousandsOfSmallCopiesInOneListAllArrive) {
  constexpr int kCopies = 1000;
  const Ints source = pattern(kCopies, 1);
  Ints result(kCopies);
  int* between = allocate(Kind::kDevice, kCopies);
  for (int index = 0; index < kCopies; ++index) append_copy(list, between + index, &source[index], sizeof(int));
  append_barrier(list);
  for (int index = 0; index < kCopies; ++index) append_copy(list, &result[index], between + index, sizeof(int));
  run();
  EXPECT_EQ(result, source);
}

TEST_F(OrdinaryMemory, ImmediateListsOfBothModesCarryNewDataEachTime) {
  for (const auto mode : {ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS}) {
    ze_command_list_handle_t immediate = make_immediate_list(mode);
    for (int round = 0; round < 30; ++round) {
      write(round);
      append_round_trip(immediate, {.signal = done});
      if (mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS) wait_for(done);
      ASSERT_EQ(ints_at(out), pattern(kCount, round + 1));
      ok(zeEventHostReset(done));
    }
  }
}

TEST_F(OrdinaryMemory, IsInPlaceWhenASynchronousQueueReturns) {
  auto description = describe_queue();
  description.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  queue = make_queue(description);
  append_round_trip(list);
  expect_in_place_after([] {});
}

TEST_F(OrdinaryMemory, AResetListNoLongerTouchesIt) {
  void* page = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(page, MAP_FAILED);
  append_copy(list, page, data, kSize);
  append_barrier(list);
  append_copy(list, second, page, kSize);
  run();
  ASSERT_EQ(munmap(page, kSize), 0);
  append_copy(list, out, second, kSize);
  run();
  EXPECT_EQ(ints_at(out), pattern(kCount));
}

}  // namespace
}  // namespace calrun::test::ze
