#include <array>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

// Each test runs with a transfer of one chunk and with one of many.
struct Transfers : ApiTest, ::testing::WithParamInterface<size_t> {
  const size_t count = GetParam();
  const size_t bytes = count * sizeof(int);

  static cl_int write(cl_command_queue to, cl_mem buffer, const std::vector<int>& from, cl_event after = nullptr,
                      cl_event* event = nullptr) {
    return clEnqueueWriteBuffer(to, buffer, CL_FALSE, 0, bytes_in(from), from.data(), after != nullptr ? 1 : 0,
                                after != nullptr ? &after : nullptr, event);
  }
  static cl_int start_read(cl_command_queue on, cl_mem buffer, std::vector<int>& into, cl_event after = nullptr,
                           cl_event* event = nullptr) {
    return clEnqueueReadBuffer(on, buffer, CL_FALSE, 0, bytes_in(into), into.data(), after != nullptr ? 1 : 0,
                               after != nullptr ? &after : nullptr, event);
  }
};

INSTANTIATE_TEST_SUITE_P(Sizes, Transfers, ::testing::Values(100, kManyInts));

TEST_P(Transfers, WhatIsWrittenAtAnOffsetIsReadBackAndItsNeighboursStay) {
  cl_mem buffer = make_buffer(std::vector<int>(count + 2, -1));
  const std::vector<int> data = pattern(count);
  ok(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, sizeof(int), bytes, data.data(), 0, nullptr, nullptr));
  std::vector<int> expected = pattern(count + 2, -1);
  expected.back() = -1;
  EXPECT_TRUE(read(buffer, count + 2) == expected);
}

TEST_P(Transfers, AWriteTakesWhatAnEarlierReadPutInItsSource) {
  cl_mem source = make_buffer(pattern(count, 5));
  cl_mem target = make_buffer(bytes);
  std::vector<int> between(count);
  ok(start_read(queue, source, between));
  ok(write(queue, target, between));
  EXPECT_TRUE(read(target, count) == pattern(count, 5));
}

TEST_P(Transfers, ThatHoldsAcrossQueuesToo) {
  cl_mem target = make_buffer(bytes);
  std::vector<int> between(count);
  cl_command_queue other = make_queue();
  cl_event* filled = new_event();
  ok(start_read(other, make_buffer(pattern(count, 6)), between, nullptr, filled));
  ok(clFlush(other));
  ok(write(queue, target, between, *filled));
  EXPECT_TRUE(read(target, count) == pattern(count, 6));
}

TEST_P(Transfers, AWriteBehindAUserEventReadsItsSourceOnlyWhenThatIsSet) {
  cl_mem buffer = make_buffer(bytes);
  std::vector<int> source(count);
  cl_event gate = make_user_event();
  ok(write(queue, buffer, source, gate));
  const std::vector<int> late = pattern(count, 9);
  std::copy(late.begin(), late.end(), source.begin());
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT_TRUE(read(buffer, count) == late);
}

TEST_P(Transfers, AReadIsInPlaceWhenALaterCommandIsSeenCompleteByPolling) {
  std::vector<int> data(count);
  cl_event* later = new_event();
  ok(start_read(queue, make_buffer(pattern(count, 1)), data));
  ok(clEnqueueMarkerWithWaitList(queue, 0, nullptr, later));
  ok(clFlush(queue));
  ASSERT_TRUE(eventually([&] { return status_of(*later) == CL_COMPLETE; }));
  EXPECT_TRUE(data == pattern(count, 1));
}

TEST_P(Transfers, AReadIsInPlaceWhenItsCallbackRuns) {
  struct Check {
    std::vector<int> data;
    std::atomic<int> verdict = 0;
  } check{std::vector<int>(count)};
  cl_event* done = new_event();
  ok(start_read(queue, make_buffer(pattern(count, 2)), check.data, nullptr, done));
  const auto look = [](cl_event, cl_int, void* user) {
    auto& seen = *static_cast<Check*>(user);
    seen.verdict = seen.data == pattern(seen.data.size(), 2) ? 1 : -1;
  };
  ok(clSetEventCallback(*done, CL_COMPLETE, look, &check));
  ok(clFlush(queue));
  ASSERT_TRUE(eventually([&] { return check.verdict != 0; }));
  EXPECT_EQ(check.verdict, 1);
}

TEST_P(Transfers, OfTwoReadsIntoOnePlaceTheLaterWins) {
  std::vector<int> data(count);
  cl_mem first = make_buffer(pattern(count, 1));
  cl_mem second = make_buffer(pattern(count, 2));
  ok(start_read(queue, first, data));
  ok(start_read(queue, second, data));
  ok(clFinish(queue));
  EXPECT_TRUE(data == pattern(count, 2));
}

TEST_P(Transfers, ALaterCommandCannotComeBetweenThePartsOfARead) {
  cl_mem buffer = make_buffer(pattern(count, 3));
  std::vector<int> data(count);
  cl_event gate = make_user_event();
  const int zero = 0;
  ok(start_read(queue, buffer, data, gate));
  ok(clEnqueueFillBuffer(queue, buffer, &zero, sizeof zero, 0, bytes, 0, nullptr, nullptr));
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  ok(clFinish(queue));
  EXPECT_TRUE(data == pattern(count, 3));
}

TEST_P(Transfers, InAnOutOfOrderQueueTheyPassABlockedCommand) {
  queue = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_mem buffer = make_buffer(bytes);
  cl_event gate = make_user_event();
  ok(clEnqueueMarkerWithWaitList(queue, 1, &gate, new_event()));
  const std::vector<int> source = pattern(count, 4);
  std::vector<int> data(count);
  cl_event* written = new_event();
  cl_event* done = new_event();
  ok(write(queue, buffer, source, nullptr, written));
  ok(start_read(queue, buffer, data, *written, done));
  ok(clWaitForEvents(1, done));
  EXPECT_TRUE(data == source);
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  ok(clFinish(queue));
}

TEST_P(Transfers, TheirEventsHaveTheRightTypeAndOrderedTimes) {
  queue = make_queue(CL_QUEUE_PROFILING_ENABLE);
  const std::vector<int> source = pattern(count);
  cl_event* event = new_event();
  ok(write(queue, make_buffer(bytes), source, nullptr, event));
  ok(clWaitForEvents(1, event));
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *event, CL_EVENT_COMMAND_TYPE),
            cl_command_type{CL_COMMAND_WRITE_BUFFER});
  std::vector<cl_ulong> times;
  for (cl_profiling_info moment = CL_PROFILING_COMMAND_QUEUED; moment <= CL_PROFILING_COMMAND_END; ++moment) {
    times.push_back(info<cl_ulong>(clGetEventProfilingInfo, *event, moment));
  }
  EXPECT_TRUE(std::is_sorted(times.begin(), times.end()));
}

TEST_P(Transfers, BadOnesFailAtTheCallAlsoAfterGoodOnes) {
  cl_mem buffer = make_buffer(bytes);
  cl_mem sealed = make_buffer(bytes, CL_MEM_HOST_NO_ACCESS);
  std::vector<int> data(count);
  for (int round = 0; round < 2; ++round) {
    ok(start_read(queue, buffer, data));
    EXPECT_EQ(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 1, bytes, data.data(), 0, nullptr, nullptr),
              CL_INVALID_VALUE);
    EXPECT_EQ(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, bytes, nullptr, 0, nullptr, nullptr), CL_INVALID_VALUE);
    EXPECT_EQ(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, bytes, data.data(), 1, nullptr, nullptr),
              CL_INVALID_EVENT_WAIT_LIST);
    EXPECT_EQ(start_read(queue, sealed, data), CL_INVALID_OPERATION);
    EXPECT_EQ(write(queue, sealed, data), CL_INVALID_OPERATION);
  }
  EXPECT_EQ(clFinish(queue), CL_SUCCESS);
}

using Buffers = ApiTest;

TEST_F(Buffers, BadFillsCopiesAndSubBuffersFailAtTheCallAlsoAfterGoodOnes) {
  cl_mem buffer = make_buffer(8192);
  const auto fill = [&](size_t offset, size_t size) {
    const int value = 1;
    return clEnqueueFillBuffer(queue, buffer, &value, sizeof value, offset, size, 0, nullptr, nullptr);
  };
  const auto copy = [&](size_t from, size_t to) {
    return clEnqueueCopyBuffer(queue, buffer, buffer, from, to, 64, 0, nullptr, nullptr);
  };
  const auto part = [&](size_t origin, size_t size) {
    const cl_buffer_region region{origin, size};
    cl_int status = CL_SUCCESS;
    if (cl_mem made = clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status))
      ok(clReleaseMemObject(made));
    return status;
  };
  EXPECT_EQ((std::vector{fill(0, 64), fill(8128, 64), fill(8132, 64), fill(2, 64), fill(0, 62)}),
            (std::vector{0, 0, CL_INVALID_VALUE, CL_INVALID_VALUE, CL_INVALID_VALUE}));
  EXPECT_EQ((std::vector{copy(0, 64), copy(8128, 0), copy(8129, 0), copy(0, 63)}),
            (std::vector{0, 0, CL_INVALID_VALUE, CL_MEM_COPY_OVERLAP}));
  EXPECT_EQ((std::vector{part(4096, 64), part(4096, 4096), part(4096, 4097), part(4097, 64)}),
            (std::vector{0, 0, CL_INVALID_VALUE, CL_MISALIGNED_SUB_BUFFER_OFFSET}));
  EXPECT_EQ(clFinish(queue), CL_SUCCESS);
}

TEST_F(Buffers, LargeReadsWritesAndKernelsKeepTheirOrderAcrossQueues) {
  cl_mem buffer = make_buffer(pattern(kManyInts));
  cl_kernel add = make_kernel("add");
  set_arguments(add, buffer, 1);
  cl_command_queue other = make_queue();
  const std::vector<int> source = pattern(kManyInts, 100);
  std::vector<int> first(kManyInts);
  std::vector<int> second(kManyInts);
  const std::array events = {new_event(), new_event()};
  ok(clEnqueueReadBuffer(other, buffer, CL_FALSE, 0, bytes_in(first), first.data(), 0, nullptr, events[0]));
  ok(clFlush(other));
  ok(launch(add, kManyInts, nullptr, *events[0]));
  ok(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, bytes_in(second), second.data(), 0, nullptr, nullptr));
  ok(launch(add, kManyInts, events[1]));
  ok(clFlush(queue));
  ok(clEnqueueWriteBuffer(other, buffer, CL_TRUE, 0, bytes_in(source), source.data(), 1, events[1], nullptr));
  EXPECT_TRUE(read(buffer, kManyInts) == source);
  EXPECT_TRUE(first == pattern(kManyInts) && second == pattern(kManyInts, 1));
}

TEST_F(Buffers, ALargeRectangleOfOddRowsGoesInAndOutWhole) {
  constexpr size_t kWidth = 1001;
  constexpr size_t kRows = 777;
  cl_mem buffer = make_buffer(std::vector<int>(size_t{1024} * 800, -1));
  const std::vector<int> source = pattern(kWidth * kRows);
  const std::array<size_t, 3> corner{};
  const std::array<size_t, 3> place = {8, 3, 0};
  const std::array<size_t, 3> region = {kWidth * sizeof(int), kRows, 1};
  std::vector<int> back(source.size());
  ok(clEnqueueWriteBufferRect(queue, buffer, CL_FALSE, place.data(), corner.data(), region.data(), 4096, 0, 0, 0,
                              source.data(), 0, nullptr, nullptr));
  ok(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, place.data(), corner.data(), region.data(), 4096, 0, 0, 0,
                             back.data(), 0, nullptr, nullptr));
  std::vector<int> expected(size_t{1024} * 800, -1);
  for (size_t row = 0; row < kRows; ++row) std::copy_n(&source[row * kWidth], kWidth, &expected[(row + 3) * 1024 + 2]);
  EXPECT_TRUE(back == source && read(buffer, expected.size()) == expected);
}

TEST_F(Buffers, MoreWritesMayBePendingThanStagingHolds) {
  constexpr size_t kCount = 1 << 18;
  constexpr size_t kWrites = 400;
  const std::vector<int> source = pattern(kCount + kWrites);
  cl_mem buffer = make_buffer(kCount * sizeof(int));
  cl_event gate = make_user_event();
  for (size_t i = 0; i < kWrites; ++i) {
    ok(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, kCount * sizeof(int), &source[i], 1, &gate, nullptr));
  }
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT_TRUE(read(buffer, kCount) == pattern(kCount, kWrites - 1));
}

TEST_F(Buffers, AWriteTooLargeForTheCachesReachesJustItsBytesInEveryKindOfBuffer) {
  constexpr size_t kCount = (size_t{17} << 18) + 5;
  constexpr size_t kMargin = 1024;
  const std::vector<int> data = pattern(kCount, 7);
  std::vector<int> before(kCount + 2 * kMargin, -1);
  std::vector<int> expected = before;
  std::copy(data.begin(), data.end(), expected.begin() + kMargin + 1);
  const auto write_at = [&](cl_mem buffer, size_t index) {
    return clEnqueueWriteBuffer(queue, buffer, CL_TRUE, index * sizeof(int), bytes_in(data), data.data(), 0, nullptr,
                                nullptr);
  };
  for (const cl_command_queue_properties order : {0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}) {
    queue = make_queue(order);
    for (const cl_mem_flags flags : {CL_MEM_READ_WRITE, CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, CL_MEM_ALLOC_HOST_PTR}) {
      cl_mem buffer = make_buffer(before, flags);
      ok(write_at(buffer, kMargin + 1));
      EXPECT_TRUE(read(buffer, before.size()) == expected) << "flags " << flags << ", queue " << order;
    }
  }
  cl_mem whole = make_buffer(before);
  const cl_buffer_region region{kMargin * sizeof(int), (kCount + 1) * sizeof(int)};
  ok(write_at(keep(clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr), clReleaseMemObject),
              1));
  EXPECT_TRUE(read(whole, before.size()) == expected);

  cl_mem closed = make_buffer(before, CL_MEM_HOST_READ_ONLY);
  EXPECT_EQ(write_at(closed, 0), CL_INVALID_OPERATION);
  EXPECT_TRUE(read(closed, before.size()) == before);
}

TEST_F(Buffers, ARectangleLeavesTheGapsBetweenItsRowsAlone) {
  cl_mem buffer = make_buffer(pattern(16));
  const std::array<size_t, 3> in_buffer = {4, 1, 0};
  const std::array<size_t, 3> in_host = {0, 1, 0};
  const std::array<size_t, 3> region = {8, 2, 1};
  std::vector<int> host(9, -1);
  ok(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, in_buffer.data(), in_host.data(), region.data(), 16, 0, 12, 0,
                             host.data(), 0, nullptr, nullptr));
  EXPECT_EQ(host, (std::vector{-1, -1, -1, 5, 6, -1, 9, 10, -1}));

  host = pattern(9, 100);
  ok(clEnqueueWriteBufferRect(queue, buffer, CL_FALSE, in_buffer.data(), in_host.data(), region.data(), 16, 0, 12, 0,
                              host.data(), 0, nullptr, nullptr));
  EXPECT_EQ(read(buffer, 12), (std::vector{0, 1, 2, 3, 4, 103, 104, 7, 8, 106, 107, 11}));
}

TEST_F(Buffers, FillsAndCopiesReachTheRightBytes) {
  cl_mem source = make_buffer(pattern(4));
  cl_mem target = make_buffer(std::vector<int>(6));
  const int seven = 7;
  ok(clEnqueueFillBuffer(queue, target, &seven, sizeof seven, 16, 8, 0, nullptr, nullptr));
  ok(clEnqueueCopyBuffer(queue, source, target, 4, 0, 12, 0, nullptr, nullptr));
  EXPECT_EQ(read(target, 6), (std::vector{1, 2, 3, 0, 7, 7}));
  EXPECT_EQ(clEnqueueCopyBuffer(queue, source, source, 0, 4, 8, 0, nullptr, nullptr), CL_MEM_COPY_OVERLAP);
}

TEST_F(Buffers, ASubBufferIsAWindowOnItsParent) {
  cl_mem whole = make_buffer(pattern(1024));
  const cl_buffer_region region{1024, 16};
  cl_mem part = keep(clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr), clReleaseMemObject);
  EXPECT_EQ(read(part, 4), pattern(4, 256));
  EXPECT_EQ(info<cl_mem>(clGetMemObjectInfo, part, CL_MEM_ASSOCIATED_MEMOBJECT), whole);
  EXPECT_EQ(info<size_t>(clGetMemObjectInfo, part, CL_MEM_OFFSET), 1024U);
}

TEST_F(Buffers, AnImpossibleSizeIsRejectedBeforeTheHostPointerIsRead) {
  int small = 0;
  cl_int status = CL_SUCCESS;
  EXPECT_EQ(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size_t{1} << 60, &small, &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_BUFFER_SIZE);
}

TEST_F(Buffers, DestructorCallbacksRunLastFirst) {
  cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4, nullptr, nullptr);
  std::atomic<int> digits = 0;
  ok(clSetMemObjectDestructorCallback(
      buffer, [](cl_mem, void* out) { *static_cast<std::atomic<int>*>(out) += 1; }, &digits));
  ok(clSetMemObjectDestructorCallback(
      buffer, [](cl_mem, void* out) { *static_cast<std::atomic<int>*>(out) = 20; }, &digits));
  ok(clReleaseMemObject(buffer));
  EXPECT_TRUE(eventually([&] { return digits == 21; })) << digits;
}

TEST_F(Buffers, TheDestructorOfAnIdleOneRunsWithinItsReleaseAlsoWhileOtherWorkIsPending) {
  cl_event hold = clCreateUserEvent(context, nullptr);
  cl_event held = nullptr;
  ok(clEnqueueMarkerWithWaitList(queue, 1, &hold, &held));
  ok(clSetEventCallback(
      held, CL_COMPLETE, [](cl_event, cl_int, void*) {}, nullptr));
  for (int round = 0; round < 200; ++round) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4, nullptr, nullptr);
    const auto count = [](cl_mem, void* out) { ++*static_cast<std::atomic<int>*>(out); };
    static std::atomic<int> calls;
    calls = 0;
    ok(clSetMemObjectDestructorCallback(buffer, count, &calls));
    ok(clReleaseMemObject(buffer));
    EXPECT_EQ(calls, 1);
  }
  ok(clSetUserEventStatus(hold, CL_COMPLETE));
  ok(clFinish(queue));
  for (cl_event event : {hold, held}) ok(clReleaseEvent(event));
}

TEST_F(Buffers, TheDestructorOfAnIdleOneRunsOnTheReleasingThread) {
  for (int round = 0; round < 200; ++round) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4, nullptr, nullptr);
    std::thread::id ran_on;
    const auto note = [](cl_mem, void* out) { *static_cast<std::thread::id*>(out) = std::this_thread::get_id(); };
    ok(clSetMemObjectDestructorCallback(buffer, note, &ran_on));
    ok(clReleaseMemObject(buffer));
    ASSERT_EQ(ran_on, std::this_thread::get_id());
  }
}

using ForwardedTransfers = Transfers;
INSTANTIATE_TEST_SUITE_P(Sizes, ForwardedTransfers, ::testing::Values(100, kManyInts));

TEST_P(ForwardedTransfers, BehindAFailedUserEventTheyFailAndTouchNothing) {
  cl_mem buffer = make_buffer(pattern(count));
  std::vector<int> data(count, -1);
  cl_event gate = make_user_event();
  cl_event* done = new_event();
  ok(write(queue, buffer, data, gate));
  ok(start_read(queue, buffer, data, gate, done));
  ok(clSetUserEventStatus(gate, -1));
  EXPECT_EQ(clWaitForEvents(1, done), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT_EQ(clFinish(queue), CL_SUCCESS);
  EXPECT_TRUE(data == std::vector<int>(count, -1));
  EXPECT_TRUE(read(buffer, count) == pattern(count));
}

}  // namespace
}  // namespace calrun::test
