#include <algorithm>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

constexpr cl_uint kPackets = 64;
constexpr const char* kSource = R"(
  kernel void produce(write_only pipe int out, global int* data) { write_pipe(out, data + get_global_id(0)); }
  kernel void consume(read_only pipe int in, global int* data) { read_pipe(in, data + get_global_id(0)); })";

struct Pipes : ApiTest {
  void SetUp() override {
    if (info<cl_bool>(clGetDeviceInfo, device, CL_DEVICE_PIPE_SUPPORT) == CL_FALSE)
      GTEST_SKIP() << "this driver has no pipes";
    pipe = keep(clCreatePipe(context, 0, sizeof(int), kPackets, nullptr, nullptr), clReleaseMemObject);
  }

  void expect_packets_to_pass(cl_kernel produce, cl_kernel consume) {
    for (int round = 0; round < 3; ++round) {
      std::vector<int> sent = pattern(kPackets, round);
      cl_mem arrived = make_buffer(bytes_in(sent));
      set_arguments(produce, pipe, make_buffer(sent));
      set_arguments(consume, pipe, arrived);
      ok(launch(produce, kPackets));
      ok(launch(consume, kPackets));
      EXPECT_TRUE(std::ranges::is_permutation(read(arrived, kPackets), sent));
    }
  }

  cl_mem pipe = nullptr;
};
using ForwardedPipes = Pipes;

TEST_F(Pipes, CarryPacketsFromOneKernelToAnother) {
  expect_packets_to_pass(make_kernel("produce", kSource, "-cl-std=CL2.0"),
                         make_kernel("consume", kSource, "-cl-std=CL2.0"));
}

TEST_F(Pipes, AreArgumentsOfKernelsMadeFromBinariesToo) {
  cl_program program = reload_from_binary(make_kernel("produce", kSource, "-cl-std=CL2.0"));
  expect_packets_to_pass(kernel_of(program, "produce"), kernel_of(program, "consume"));
}

TEST_F(Pipes, DescribeThemselves) {
  EXPECT_EQ(info<cl_uint>(clGetPipeInfo, pipe, CL_PIPE_PACKET_SIZE), sizeof(int));
  EXPECT_EQ(info<cl_uint>(clGetPipeInfo, pipe, CL_PIPE_MAX_PACKETS), kPackets);
  EXPECT_EQ(info<cl_mem_object_type>(clGetMemObjectInfo, pipe, CL_MEM_TYPE), CL_MEM_OBJECT_PIPE);
  EXPECT_EQ(info<cl_context>(clGetMemObjectInfo, pipe, CL_MEM_CONTEXT), context);
  EXPECT_EQ(info<cl_uint>(clGetMemObjectInfo, pipe, CL_MEM_REFERENCE_COUNT), 1U);
}

TEST_F(Pipes, APacketCannotBeEmpty) {
  cl_int status = CL_SUCCESS;
  EXPECT_EQ(clCreatePipe(context, 0, 0, kPackets, nullptr, &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_PIPE_SIZE);
}

// Intel's CPU runtime lets this through, against the specification.
TEST_F(ForwardedPipes, CannotBeReadAsBuffers) {
  int value = 0;
  EXPECT_EQ(clEnqueueReadBuffer(queue, pipe, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr),
            CL_INVALID_MEM_OBJECT);
}

TEST_F(Pipes, AKernelTakesNoBufferForOneAlsoAfterItTookOne) {
  cl_kernel produce = make_kernel("produce", kSource, "-cl-std=CL2.0");
  cl_mem buffer = make_buffer(4);
  set_arguments(produce, pipe, buffer);
  EXPECT_NE(clSetKernelArg(produce, 0, sizeof buffer, &buffer), CL_SUCCESS);
}

}  // namespace
}  // namespace calrun::test
