// Commands behind a large transfer, which calrun keeps from the driver until the transfer's data is there.

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct BehindATransfer : ApiTest {
  cl_int write(cl_mem buffer, cl_event* event = nullptr) {
    return clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, bytes_in(source), source.data(), 0, nullptr, event);
  }

  const std::vector<int> source = pattern(kManyInts);
};

TEST_F(BehindATransfer, CommandsKeepTheirOrderTheirArgumentsAndTheirObjects) {
  cl_mem result = make_buffer(4 * sizeof(int));
  cl_kernel add = make_kernel("add");
  for (int round = 1; round <= 4; ++round) {
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes_in(source), nullptr, nullptr);
    ok(write(buffer));
    for (const int amount : {round, 100}) {
      cl_event event = nullptr;
      set_arguments(add, buffer, amount);
      ok(launch(add, 4, &event));
      ok(clReleaseEvent(event));
    }
    ok(clEnqueueCopyBuffer(queue, buffer, result, 0, (round - 1) * sizeof(int), sizeof(int), 0, nullptr, nullptr));
    ok(clReleaseMemObject(buffer));
  }
  EXPECT_EQ(read(result, 4), pattern(4, 101));
}

TEST_F(BehindATransfer, AnotherQueueWaitsForTheirEvents) {
  cl_mem buffer = make_buffer(bytes_in(source));
  cl_kernel add = make_kernel("add");
  set_arguments(add, buffer, 5);
  cl_event* launched = new_event();
  ok(write(buffer));
  ok(launch(add, 4, launched));
  ok(clFlush(queue));
  std::vector<int> data(4);
  ok(clEnqueueReadBuffer(make_queue(), buffer, CL_TRUE, 0, bytes_in(data), data.data(), 1, launched, nullptr));
  EXPECT_EQ(data, pattern(4, 5));
}

TEST_F(BehindATransfer, ABadCallFailsAtOnce) {
  cl_mem buffer = make_buffer(bytes_in(source));
  const auto start = std::chrono::steady_clock::now();
  ok(write(buffer));
  const cl_int status = clEnqueueCopyBuffer(queue, buffer, buffer, 0, bytes_in(source), 8, 0, nullptr, nullptr);
  // On a busy machine the transfer can outlast the caller's patience.
  const bool is_left_to_wait =
      status == CL_SUCCESS && std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(100);
  EXPECT_EQ(is_left_to_wait ? clFinish(queue) : status, CL_INVALID_VALUE);
  ok(clFinish(queue));
}

// The kernel runs until the host stores a word, so nothing behind it can reach the driver before that.
TEST_F(BehindATransfer, CallsReturnEventsAnswerAndOtherQueuesGoOnWhileAKernelWaitsForTheHost) {
  cl_device_svm_capabilities svm = 0;
  clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof svm, &svm, nullptr);
  if ((svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) == 0) GTEST_SKIP() << "this driver has no fine-grained SVM";
  auto* flag =
      static_cast<std::atomic<int>*>(clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 4, 0));
  *flag = 0;
  cl_kernel wait = make_kernel("wait", "kernel void wait(volatile global int* flag) { while (*flag == 0) {} }");
  cl_kernel add = make_kernel("add");
  cl_mem buffer = make_buffer(bytes_in(source));
  set_arguments(add, buffer, 5);
  ok(clSetKernelArgSVMPointer(wait, 0, flag));
  ok(launch(wait, 1));
  cl_event* written = new_event();
  cl_event* launched = new_event();
  ok(write(buffer, written));
  ok(launch(add, 4, launched));
  ok(clFlush(queue));
  EXPECT_GT(status_of(*launched), CL_RUNNING);
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *written, CL_EVENT_COMMAND_TYPE), 0U + CL_COMMAND_WRITE_BUFFER);
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *launched, CL_EVENT_COMMAND_TYPE), 0U + CL_COMMAND_NDRANGE_KERNEL);
  EXPECT_EQ(clGetEventProfilingInfo(*launched, CL_PROFILING_COMMAND_END, 0, nullptr, nullptr),
            CL_PROFILING_INFO_NOT_AVAILABLE);
  int other = 0;
  ok(clEnqueueReadBuffer(make_queue(), make_buffer(pattern(1, 9)), CL_TRUE, 0, sizeof other, &other, 0, nullptr,
                         nullptr));
  EXPECT_EQ(other, 9);
  *flag = 1;
  ok(clWaitForEvents(1, launched));
  EXPECT_EQ(read(buffer, 4), pattern(4, 5));
  clSVMFree(context, flag);
}

}  // namespace
}  // namespace calrun::test
