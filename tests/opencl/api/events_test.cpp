#include <array>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct Events : ApiTest {
  Events() { set_arguments(add, buffer, 1); }

  static void CL_CALLBACK store_status(cl_event /*event*/, cl_int status, void* out) {
    *static_cast<std::atomic<cl_int>*>(out) = status;
  }

  static constexpr cl_int kNotCalled = 99;
  cl_mem buffer = make_buffer(pattern(64));
  cl_kernel add = make_kernel("add");
};
using ForwardedEvents = Events;

TEST_F(Events, AfterAFinishTheFirstAndEveryLaterLookSaysComplete) {
  for (int round = 0; round < 300; ++round) {
    cl_event* event = new_event();
    ok(launch(add, 64, event));
    if (round % 2 == 0) status_of(*event);
    ok(clFinish(queue));
    ASSERT_EQ(status_of(*event), CL_COMPLETE);
  }
}

TEST_F(Events, AUserEventHoldsBackWhatWaitsForIt) {
  cl_event gate = make_user_event();
  cl_event* held = new_event();
  ok(launch(add, 64, held, gate));
  ok(clFlush(queue));
  EXPECT_EQ(status_of(gate), CL_SUBMITTED);
  EXPECT_GT(status_of(*held), CL_RUNNING);
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT_EQ(clSetUserEventStatus(gate, CL_COMPLETE), CL_INVALID_OPERATION);
  EXPECT_EQ(clSetUserEventStatus(*held, CL_COMPLETE), CL_INVALID_EVENT);
  EXPECT_TRUE(eventually([&] { return status_of(*held) == CL_COMPLETE; }));
  EXPECT_EQ(read(buffer, 64), pattern(64, 1));
}

TEST_F(Events, OneThreadCanReleaseOthersFromEveryKindOfWait) {
  cl_event gate = make_user_event();
  cl_event* held = new_event();
  ok(launch(add, 64, held, gate));
  std::vector<int> seen;
  std::array waiters = {std::thread([&] { ok(clFinish(queue)); }), std::thread([&] { ok(clWaitForEvents(1, held)); }),
                        std::thread([&] { ok(clWaitForEvents(1, &gate)); }),
                        std::thread([&] { seen = read(buffer, 64); })};
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  for (std::thread& waiter : waiters) waiter.join();
  EXPECT_EQ(seen, pattern(64, 1));
}

TEST_F(Events, CallbacksComeForEachStatusWithoutTheApplicationWaiting) {
  cl_event gate = make_user_event();
  cl_event event = nullptr;
  ok(launch(add, 64, &event, gate));
  std::array<std::atomic<cl_int>, 3> statuses = {kNotCalled, kNotCalled, kNotCalled};
  for (cl_int trigger = CL_COMPLETE; trigger <= CL_SUBMITTED; ++trigger)
    ok(clSetEventCallback(event, trigger, store_status, &statuses.at(trigger)));
  ok(clReleaseEvent(event));
  EXPECT_EQ(statuses[CL_COMPLETE], kNotCalled);
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  ok(clFlush(queue));
  for (cl_int trigger = CL_COMPLETE; trigger <= CL_SUBMITTED; ++trigger) {
    EXPECT_TRUE(eventually([&] { return statuses.at(trigger) == trigger; })) << trigger;
  }
}

TEST_F(Events, ACallbackMayCallTheApi) {
  cl_event gate = make_user_event();
  cl_event* first = new_event();
  ok(launch(add, 64, first));
  ok(clSetEventCallback(
      *first, CL_COMPLETE,
      [](cl_event, cl_int, void* next) { clSetUserEventStatus(static_cast<cl_event>(next), CL_COMPLETE); }, gate));
  ok(launch(add, 64, nullptr, gate));
  EXPECT_EQ(read(buffer, 64), pattern(64, 2));
}

TEST_F(Events, EachHasItsOwnTimesAndNoneBeforeItIsComplete) {
  queue = make_queue(CL_QUEUE_PROFILING_ENABLE);
  cl_kernel kernel = make_kernel("add");
  set_arguments(kernel, make_buffer(256), 1);
  cl_event gate = make_user_event();
  std::vector<cl_event*> events;
  for (int i = 0; i < 300; ++i) ok(launch(kernel, 64, events.emplace_back(new_event())));
  ok(clFinish(queue));
  ok(launch(kernel, 64, events.emplace_back(new_event()), gate));
  cl_ulong last_end = 0;
  for (cl_event* event : events) {
    if (event == events.back()) {
      EXPECT_EQ(clGetEventProfilingInfo(*event, CL_PROFILING_COMMAND_END, sizeof last_end, &last_end, nullptr),
                CL_PROFILING_INFO_NOT_AVAILABLE);
      ok(clSetUserEventStatus(gate, CL_COMPLETE));
      ok(clFinish(queue));
    }
    EXPECT_GE(info<cl_ulong>(clGetEventProfilingInfo, *event, CL_PROFILING_COMMAND_START), last_end);
    const auto end = info<cl_ulong>(clGetEventProfilingInfo, *event, CL_PROFILING_COMMAND_END);
    EXPECT_GT(end, std::exchange(last_end, end));
  }
}

TEST_F(Events, KnowTheirQueueContextAndType) {
  cl_event* event = new_event();
  ok(launch(add, 64, event));
  EXPECT_EQ(info<cl_command_queue>(clGetEventInfo, *event, CL_EVENT_COMMAND_QUEUE), queue);
  EXPECT_EQ(info<cl_context>(clGetEventInfo, *event, CL_EVENT_CONTEXT), context);
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *event, CL_EVENT_COMMAND_TYPE),
            cl_command_type{CL_COMMAND_NDRANGE_KERNEL});
  ok(clWaitForEvents(1, event));
  cl_ulong time = 0;
  EXPECT_EQ(clGetEventProfilingInfo(*event, CL_PROFILING_COMMAND_END, sizeof time, &time, nullptr),
            CL_PROFILING_INFO_NOT_AVAILABLE);
}

TEST_F(Events, AFailedUserEventFailsItsDependants) {
  cl_event gate = make_user_event();
  cl_event* held = new_event();
  ok(launch(add, 64, held, gate));
  ok(clSetUserEventStatus(gate, -42));
  EXPECT_EQ(clWaitForEvents(1, held), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT_EQ(status_of(gate), -42);
  EXPECT_LT(status_of(*held), 0);
  EXPECT_EQ(read(buffer, 64), pattern(64));
}

TEST_F(ForwardedEvents, AReadBehindAFailedUserEventAndARunningKernelFails) {
  cl_kernel spin = make_kernel("spin");
  set_arguments(spin, buffer, 3'000'000);
  for (int round = 0; round < 20; ++round) {
    cl_event gate = make_user_event();
    cl_event* reading = new_event();
    int value = 0;
    ok(launch(spin, 1));
    ok(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, sizeof value, &value, 1, &gate, reading));
    ok(clSetUserEventStatus(gate, -42));
    EXPECT_EQ(clWaitForEvents(1, reading), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    clFinish(queue);
  }
}

// The specification asks for this, and PoCL 3.1 leaves it out.
TEST_F(ForwardedEvents, TheCallbackOfAFailedCommandGetsItsError) {
  cl_event gate = make_user_event();
  cl_event* held = new_event();
  ok(launch(add, 64, held, gate));
  std::atomic<cl_int> status = kNotCalled;
  ok(clSetEventCallback(*held, CL_COMPLETE, store_status, &status));
  ok(clSetUserEventStatus(gate, -42));
  EXPECT_TRUE(eventually([&] { return status < 0; }));
}

}  // namespace
}  // namespace calrun::test
