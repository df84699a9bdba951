#include <array>
#include <cstdlib>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

using Contexts = ApiTest;
using ForwardedContexts = ApiTest;

TEST_F(Contexts, TheDriverIsInThisProcessOnlyWhenItRunsBareOrDirect) {
  const char* route = std::getenv("CAL_ROUTE");
  const bool is_direct = route != nullptr && std::string_view(route) == "direct";
  EXPECT_EQ(has_vendor_driver_loaded(), is_direct || std::getenv("CAL_LISTENER_SOCKET_PATH") == nullptr);
}

TEST_F(Contexts, QueriesGiveBackTheApplicationsOwnHandles) {
  EXPECT_EQ(info<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM), platform);
  EXPECT_EQ(info<cl_device_id>(clGetContextInfo, context, CL_CONTEXT_DEVICES), device);
  EXPECT_EQ(info<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT), context);
  EXPECT_EQ(info<cl_device_id>(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE), device);
  EXPECT_EQ(info<cl_context>(clGetMemObjectInfo, make_buffer(4), CL_MEM_CONTEXT), context);
}

TEST_F(Contexts, EachHasItsOwnPropertiesAndCount) {
  const std::vector<cl_context_properties> properties = {CL_CONTEXT_PLATFORM,
                                                         reinterpret_cast<cl_context_properties>(platform), 0};
  cl_context other =
      keep(clCreateContextFromType(properties.data(), CL_DEVICE_TYPE_ALL, nullptr, nullptr, nullptr), clReleaseContext);
  EXPECT_NE(other, context);
  EXPECT_EQ(info_array<cl_context_properties>(clGetContextInfo, other, CL_CONTEXT_PROPERTIES), properties);
  EXPECT_EQ(info<cl_uint>(clGetContextInfo, other, CL_CONTEXT_REFERENCE_COUNT), 1U);
  ok(clRetainContext(other));
  EXPECT_EQ(info<cl_uint>(clGetContextInfo, other, CL_CONTEXT_REFERENCE_COUNT), 2U);
  ok(clReleaseContext(other));
}

TEST_F(Contexts, ObjectsOfAnotherContextAreRejected) {
  Compute other;
  int value = 0;
  EXPECT_EQ(clEnqueueReadBuffer(queue, other.make_buffer(4), CL_TRUE, 0, 4, &value, 0, nullptr, nullptr),
            CL_INVALID_CONTEXT);
  EXPECT_EQ(launch(other.make_kernel("add"), 1), CL_INVALID_CONTEXT);
  cl_event foreign = other.make_user_event();
  EXPECT_EQ(clEnqueueMarkerWithWaitList(queue, 1, &foreign, nullptr), CL_INVALID_CONTEXT);
}

TEST_F(Contexts, AQueryFailsWithTooLittleRoomAlsoWhenItsAnswerIsKnown) {
  const std::string name = info_string(clGetDeviceInfo, device, CL_DEVICE_NAME);
  std::array<char, 2> room{};
  size_t size = 0;
  EXPECT_EQ(clGetDeviceInfo(device, CL_DEVICE_NAME, room.size(), room.data(), nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(clGetDeviceInfo(device, CL_DEVICE_NAME, 0, nullptr, &size), CL_SUCCESS);
  EXPECT_EQ(size, name.size() + 1);
  EXPECT_EQ(clGetDeviceInfo(device, 0xdead, 0, nullptr, &size), CL_INVALID_VALUE);
}

TEST_F(Contexts, ANullPlatformMeansTheDefaultOne) {
  cl_device_id first = nullptr;
  ok(clGetDeviceIDs(nullptr, CL_DEVICE_TYPE_ALL, 1, &first, nullptr));
  EXPECT_EQ(first, device);
}

TEST_F(Contexts, ASubDeviceKnowsItsParentAndRunsKernels) {
  const std::array<cl_device_partition_property, 3> equally = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
  cl_uint count = 0;
  ok(clCreateSubDevices(device, equally.data(), 0, nullptr, &count));
  std::vector<cl_device_id> parts(count);
  ok(clCreateSubDevices(device, equally.data(), count, parts.data(), nullptr));
  // They are not released: bare, PoCL 3.1 may still be using one then.
  EXPECT_EQ(info<cl_device_id>(clGetDeviceInfo, parts[0], CL_DEVICE_PARENT_DEVICE), device);
  EXPECT_EQ(info<cl_uint>(clGetDeviceInfo, parts[0], CL_DEVICE_MAX_COMPUTE_UNITS), 1U);

  device = parts[0];
  context = keep(clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr), clReleaseContext);
  queue = make_queue();
  cl_mem buffer = make_buffer(pattern(8));
  cl_kernel add = make_kernel("add");
  set_arguments(add, buffer, 2);
  ok(launch(add, 8));
  EXPECT_EQ(read(buffer, 8), pattern(8, 2));
}

TEST_F(Contexts, TheDestructorCallbackWaitsForTheLastObject) {
  cl_context other = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  cl_mem buffer = clCreateBuffer(other, CL_MEM_READ_WRITE, 4, nullptr, nullptr);
  std::atomic<int> calls = 0;
  ok(clSetContextDestructorCallback(
      other, [](cl_context, void* count) { ++*static_cast<std::atomic<int>*>(count); }, &calls));
  ok(clReleaseContext(other));
  EXPECT_EQ(calls, 0);
  ok(clReleaseMemObject(buffer));
  EXPECT_TRUE(eventually([&] { return calls == 1; }));
}

TEST_F(ForwardedContexts, ASubDeviceMayBeReleasedRightAfterItsWork) {
  const std::array<cl_device_partition_property, 4> one = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 0, 0};
  ok(clCreateSubDevices(device, one.data(), 1, &device, nullptr));
  keep(device, clReleaseDevice);
  context = keep(clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr), clReleaseContext);
  queue = make_queue();
  cl_mem buffer = make_buffer(pattern(8));
  cl_kernel add = make_kernel("add");
  set_arguments(add, buffer, 2);
  ok(launch(add, 8));
  EXPECT_EQ(read(buffer, 8), pattern(8, 2));
}

TEST_F(ForwardedContexts, AReleasedHandleIsAnError) {
  cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4, nullptr, nullptr);
  ok(clReleaseMemObject(buffer));
  EXPECT_EQ(clRetainMemObject(buffer), CL_INVALID_MEM_OBJECT);
  EXPECT_EQ(clFlush(reinterpret_cast<cl_command_queue>(context)), CL_INVALID_COMMAND_QUEUE);
}

TEST_F(ForwardedContexts, ADeviceSideQueueIsRefusedAndTheWorkerLives) {
  const std::array<cl_queue_properties, 3> properties = {
      CL_QUEUE_PROPERTIES, CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  cl_int status = CL_SUCCESS;
  EXPECT_EQ(clCreateCommandQueueWithProperties(context, device, properties.data(), &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_QUEUE_PROPERTIES);
  EXPECT_EQ(clFinish(queue), CL_SUCCESS);
}

}  // namespace
}  // namespace calrun::test
