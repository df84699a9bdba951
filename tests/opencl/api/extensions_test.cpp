#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct CommandBuffers : ApiTest {
  void SetUp() override {
    if (!has_extension("cl_khr_command_buffer ")) GTEST_SKIP() << "this driver has no command buffers";
    cl_int status = CL_SUCCESS;
    commands = EXTENSION_FUNCTION(clCreateCommandBufferKHR)(1, &queue, nullptr, &status);
    ok(status);
    keep(commands, EXTENSION_FUNCTION(clReleaseCommandBufferKHR));
  }
  cl_int record(cl_kernel kernel, size_t items) {
    return EXTENSION_FUNCTION(clCommandNDRangeKernelKHR)(commands, nullptr, nullptr, kernel, 1, nullptr, &items,
                                                         nullptr, 0, nullptr, nullptr, nullptr);
  }
  cl_int run(cl_event* event = nullptr) {
    return EXTENSION_FUNCTION(clEnqueueCommandBufferKHR)(0, nullptr, commands, 0, nullptr, event);
  }
  bool can_run_again() {
    return info<cl_uint>(EXTENSION_FUNCTION(clGetCommandBufferInfoKHR), commands, CL_COMMAND_BUFFER_STATE_KHR) ==
           CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR;
  }

  cl_command_buffer_khr commands = nullptr;
};
using ForwardedCommandBuffers = CommandBuffers;

TEST_F(CommandBuffers, RunWhatWasRecordedEachTimeOnceTheyAreFinal) {
  cl_mem buffer = make_buffer(pattern(4));
  cl_kernel add = make_kernel("add");
  set_arguments(add, buffer, 10);
  ok(record(add, 4));
  EXPECT_EQ(run(), CL_INVALID_OPERATION);
  ok(EXTENSION_FUNCTION(clFinalizeCommandBufferKHR)(commands));
  EXPECT_EQ(record(add, 4), CL_INVALID_OPERATION);
  for (const int sum : {10, 20}) {
    cl_event* event = new_event();
    ok(run(event));
    EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *event, CL_EVENT_COMMAND_TYPE), 0U + CL_COMMAND_COMMAND_BUFFER_KHR);
    EXPECT_EQ(read(buffer, 4), pattern(4, sum));
    ASSERT_TRUE(eventually([&] { return can_run_again(); }));
  }
}

TEST_F(CommandBuffers, RecordFillsAndCopiesInTheFormOfTheDriversRevision) {
  const auto all = info_array<cl_name_version>(clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS_WITH_VERSION);
  const bool has_properties = std::any_of(all.begin(), all.end(), [](const cl_name_version& each) {
    return each.name == std::string_view("cl_khr_command_buffer") && each.version >= CL_MAKE_VERSION(0, 9, 5);
  });
  const auto call = [&]<class... Own>(const char* name, Own... own) {
    void* function = clGetExtensionFunctionAddressForPlatform(platform, name);
    const auto with = [&]<class... All>(All... given) {
      return reinterpret_cast<cl_int (*)(All...)>(function)(given...);
    };
    void* none = nullptr;
    return has_properties ? with(commands, none, none, own..., 0U, none, none, none)
                          : with(commands, none, own..., 0U, none, none, none);
  };
  cl_mem source = make_buffer(pattern(4));
  cl_mem target = make_buffer(pattern(4));
  const int seven = 7;
  ok(call("clCommandFillBufferKHR", source, &seven, sizeof seven, size_t{0}, size_t{16}));
  ok(call("clCommandBarrierWithWaitListKHR"));
  ok(call("clCommandCopyBufferKHR", source, target, size_t{0}, size_t{4}, size_t{8}));
  ok(EXTENSION_FUNCTION(clFinalizeCommandBufferKHR)(commands));
  ok(run());
  EXPECT_EQ(read(target, 4), (std::vector{0, 7, 7, 3}));
}

// PoCL 3.1 answers with the address of its own list.
TEST_F(ForwardedCommandBuffers, TheyNameTheirQueue) {
  EXPECT_EQ(
      info<cl_command_queue>(EXTENSION_FUNCTION(clGetCommandBufferInfoKHR), commands, CL_COMMAND_BUFFER_QUEUES_KHR),
      queue);
}

TEST_F(CommandBuffers, TheirKernelsPrintOnOurStdout) {
  ok(record(make_kernel("tell", R"(kernel void tell() { printf("recorded\n"); })"), 1));
  ok(EXTENSION_FUNCTION(clFinalizeCommandBufferKHR)(commands));
  ::testing::internal::CaptureStdout();
  ok(run());
  ok(clFinish(queue));
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "recorded\n");
}

using Extensions = ApiTest;

TEST_F(Extensions, ASuggestedLocalSizeDividesTheRange) {
  if (!has_extension("cl_khr_suggested_local_work_size")) GTEST_SKIP();
  cl_kernel add = make_kernel("add");
  set_arguments(add, make_buffer(pattern(96)), 1);
  const size_t items = 96;
  size_t local = 0;
  ok(EXTENSION_FUNCTION(clGetKernelSuggestedLocalWorkSizeKHR)(queue, add, 1, nullptr, &items, &local));
  EXPECT_TRUE(local != 0 && items % local == 0) << local;
}

TEST_F(Extensions, AContentSizeLimitsACopy) {
  if (!has_extension("cl_pocl_content_size")) GTEST_SKIP();
  const auto limit = reinterpret_cast<cl_int (*)(cl_mem, cl_mem)>(
      clGetExtensionFunctionAddressForPlatform(platform, "clSetContentSizeBufferPoCL"));
  cl_mem source = make_buffer(pattern(4, 1));
  cl_mem target = make_buffer({0, 0, 0, 0});
  ok(limit(source, make_buffer(std::vector{8, 0})));
  ok(clEnqueueCopyBuffer(queue, source, target, 0, 0, 16, 0, nullptr, nullptr));
  EXPECT_EQ(read(target, 4), (std::vector{1, 2, 0, 0}));
}

}  // namespace
}  // namespace calrun::test
