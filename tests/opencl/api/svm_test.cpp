#include <array>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct Svm : ApiTest {
  int* allocate(size_t count, cl_svm_mem_flags flags = CL_MEM_SVM_FINE_GRAIN_BUFFER) {
    void* made = clSVMAlloc(context, CL_MEM_READ_WRITE | flags, count * sizeof(int), 0);
    EXPECT_NE(made, nullptr);
    allocations.push_back(made);
    return static_cast<int*>(made);
  }
  void add_to(int* data, size_t count, int amount) {
    ok(clSetKernelArgSVMPointer(add, 0, data));
    ok(clSetKernelArg(add, 1, sizeof amount, &amount));
    ok(launch(add, count));
  }
  void TearDown() override {
    ok(clFinish(queue));
    for (void* allocation : allocations) clSVMFree(context, allocation);
  }

  cl_kernel add = make_kernel("add");
  std::vector<void*> allocations;
};
using ForwardedSvm = Svm;
using CoarseSvm = Svm;

TEST_F(Svm, PointersStoredInItMeanTheSameToHostAndKernel) {
  struct Node {
    int* target;
    Node* self;
  };
  auto* node = reinterpret_cast<Node*>(allocate(4));
  node->target = allocate(kManyInts) + kManyInts - 1;
  *node->target = 41;
  cl_kernel follow = make_kernel("follow", R"(typedef struct { global int* target; global void* self; } Node;
    kernel void follow(global Node* node) { ++*node->target; node->self = node; })");
  ok(clSetKernelArgSVMPointer(follow, 0, node));
  ok(clSetKernelExecInfo(follow, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof(void*), &node->target));
  ok(launch(follow, 1));
  ok(clFinish(queue));
  EXPECT_EQ(*node->target, 42);
  EXPECT_EQ(node->self, node);
}

TEST_F(CoarseSvm, IsFilledCopiedAndMapped) {
  int* data = allocate(4, 0);
  const int five = 5;
  const std::vector<int> source = {8, 9};
  std::vector<int> copy(4);
  std::vector<int> copy_of_copy(4);
  ok(clEnqueueSVMMemFill(queue, data, &five, sizeof five, 16, 0, nullptr, nullptr));
  ok(clEnqueueSVMMemcpy(queue, CL_FALSE, data + 2, source.data(), 8, 0, nullptr, nullptr));
  add_to(data + 1, 2, 10);
  ok(clEnqueueSVMMemcpy(queue, CL_FALSE, copy.data(), data, 16, 0, nullptr, nullptr));
  ok(clEnqueueSVMMemcpy(queue, CL_FALSE, copy_of_copy.data(), copy.data(), 16, 0, nullptr, nullptr));
  ok(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, data, 16, 0, nullptr, nullptr));
  EXPECT_EQ(std::vector(data, data + 4), (std::vector{5, 15, 18, 9}));
  ok(clEnqueueSVMUnmap(queue, data, 0, nullptr, nullptr));
  ok(clFinish(queue));
  EXPECT_EQ(copy_of_copy, (std::vector{5, 15, 18, 9}));
}

TEST_F(CoarseSvm, AnUnmapWritesItsOwnPartAndNoOther) {
  int* data = allocate(kManyInts, 0);
  const auto map = [&](size_t first, size_t count, cl_map_flags flags) {
    ok(clEnqueueSVMMap(queue, CL_TRUE, flags, data + first, count * sizeof(int), 0, nullptr, nullptr));
  };
  map(0, kManyInts, CL_MAP_WRITE_INVALIDATE_REGION);
  std::ranges::copy(pattern(kManyInts), data);
  ok(clEnqueueSVMUnmap(queue, data, 0, nullptr, nullptr));
  add_to(data, kManyInts, 1);
  map(2, 1, CL_MAP_WRITE);
  data[2] *= 10;
  add_to(data + 3, 1, 100);
  ok(clEnqueueSVMUnmap(queue, data + 2, 0, nullptr, nullptr));
  map(0, kManyInts, CL_MAP_READ);
  std::vector<int> expected = pattern(kManyInts, 1);
  expected[2] *= 10;
  expected[3] += 100;
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), data));
  ok(clEnqueueSVMUnmap(queue, data, 0, nullptr, nullptr));
}

TEST_F(CoarseSvm, ABufferOverItIsTheSameMemoryAndAMappedPartIsTheHosts) {
  int* data = allocate(64, 0);
  cl_mem over = make_buffer(256, CL_MEM_USE_HOST_PTR, data);
  ok(clEnqueueSVMMemcpy(queue, CL_TRUE, data, pattern(64).data(), 256, 0, nullptr, nullptr));
  set_arguments(add, over, 4);
  ok(launch(add, 64));
  void* mapped = clEnqueueMapBuffer(queue, over, CL_TRUE, CL_MAP_WRITE, 4, 4, 0, nullptr, nullptr, nullptr);
  ASSERT_EQ(mapped, data + 1);
  EXPECT_EQ(std::exchange(data[1], -1), pattern(2, 4)[1]);
  ok(clEnqueueUnmapMemObject(queue, over, mapped, 0, nullptr, nullptr));
  ok(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, data, 8, 0, nullptr, nullptr));
  data[0] = -2;
  cl_mem other = make_buffer(8);
  ok(clEnqueueWriteBuffer(queue, other, CL_TRUE, 0, 8, data, 0, nullptr, nullptr));
  ok(clEnqueueSVMUnmap(queue, data, 0, nullptr, nullptr));
  EXPECT_EQ(read(other, 2), (std::vector{-2, -1}));
  EXPECT_EQ(read(over, 2), (std::vector{-2, -1}));
}

TEST_F(Svm, AKernelSeesWhatEarlierReadsPutThere) {
  int* data = allocate(6);
  cl_mem buffer = make_buffer(pattern(4, 1));
  const std::array<size_t, 3> corner{};
  const std::array<size_t, 3> region = {4, 2, 1};
  ok(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 16, data, 0, nullptr, nullptr));
  ok(clEnqueueReadBufferRect(queue, buffer, CL_FALSE, corner.data(), corner.data(), region.data(), 0, 0, 8, 0, data + 1,
                             0, nullptr, nullptr));
  add_to(data, 4, 10);
  ok(clFinish(queue));
  EXPECT_EQ(std::vector(data, data + 4), (std::vector{11, 11, 13, 12}));
}

TEST_F(Svm, ABufferOverItIsTheSameMemory) {
  int* data = allocate(64);
  std::fill_n(data, 64, 1);
  cl_mem buffer = make_buffer(256, CL_MEM_USE_HOST_PTR, data);
  add_to(data, 64, 2);
  set_arguments(add, buffer, 4);
  ok(launch(add, 64));
  ok(clFinish(queue));
  EXPECT_EQ(data[63], 7);
  const auto uses_svm = [](cl_mem memory) {
    return info<cl_bool>(clGetMemObjectInfo, memory, CL_MEM_USES_SVM_POINTER);
  };
  EXPECT_TRUE(uses_svm(buffer));
  EXPECT_TRUE(uses_svm(make_buffer(256, CL_MEM_USE_HOST_PTR, allocate(64))));
  EXPECT_FALSE(uses_svm(make_buffer(256, CL_MEM_ALLOC_HOST_PTR)));
}

TEST_F(Svm, AQueuedFreeCallsTheApplicationsFunctionInItsTurn) {
  void* data = allocate(1);
  void* freed = nullptr;
  cl_event gate = make_user_event();
  const auto note = [](cl_command_queue, cl_uint, void** pointers, void* out) {
    *static_cast<void**>(out) = pointers[0];
  };
  ok(clEnqueueSVMFree(queue, 1, &data, note, &freed, 1, &gate, nullptr));
  EXPECT_EQ(freed, nullptr);
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  ok(clFinish(queue));
  EXPECT_EQ(freed, data);
}

TEST_F(CoarseSvm, BadRequestsGetNothing) {
  EXPECT_EQ(clSVMAlloc(context, CL_MEM_READ_WRITE, 0, 0), nullptr);
  EXPECT_EQ(clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 3), nullptr);
  EXPECT_EQ(clSVMAlloc(context, CL_MEM_READ_WRITE, size_t{1} << 60, 0), nullptr);
}

TEST_F(ForwardedSvm, OrdinaryMemoryIsNoKernelArgument) {
  int ordinary = 0;
  EXPECT_EQ(clSetKernelArgSVMPointer(add, 0, &ordinary), CL_INVALID_ARG_VALUE);
}

}  // namespace
}  // namespace calrun::test
