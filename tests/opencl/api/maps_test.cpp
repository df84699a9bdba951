#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct MapTest : ApiTest {
  int* map(cl_mem buffer, cl_map_flags flags, size_t first, size_t count, cl_event* event = nullptr) const {
    cl_int status = CL_SUCCESS;
    void* mapped = clEnqueueMapBuffer(queue, buffer, event == nullptr ? CL_TRUE : CL_FALSE, flags, first * sizeof(int),
                                      count * sizeof(int), 0, nullptr, event, &status);
    ok(status);
    return static_cast<int*>(mapped);
  }
  cl_int unmap(cl_mem buffer, void* mapped, cl_event* event = nullptr) const {
    return clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, event);
  }
};

// Each test runs on every kind of buffer.
struct Maps : MapTest, ::testing::WithParamInterface<cl_mem_flags> {
  static constexpr size_t kCount = 3000;
  std::vector<int> host = pattern(kCount);
  cl_mem buffer = make_buffer(bytes_in(host), GetParam(), host.data());

  void TearDown() override { ok(clFinish(queue)); }
};

INSTANTIATE_TEST_SUITE_P(Kinds, Maps,
                         ::testing::Values(CL_MEM_COPY_HOST_PTR, CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR,
                                           CL_MEM_USE_HOST_PTR));

TEST_P(Maps, ShowWhatAKernelWroteAndPassOnWhatTheHostWrites) {
  cl_kernel add = make_kernel("add");
  set_arguments(add, buffer, 10);
  ok(launch(add, kCount));
  int* mapped = map(buffer, CL_MAP_READ | CL_MAP_WRITE, 100, 2);
  EXPECT_EQ(mapped[1], 111);
  mapped[0] = -10;
  ok(unmap(buffer, mapped));
  ok(launch(add, kCount));
  std::vector<int> expected = pattern(kCount, 20);
  expected[100] = 0;
  EXPECT_EQ(read(buffer, kCount), expected);
}

TEST_P(Maps, AnInvalidatingMapReplacesJustItsRegion) {
  int* mapped = map(buffer, CL_MAP_WRITE_INVALIDATE_REGION, 1, 2);
  mapped[0] = mapped[1] = 9;
  ok(unmap(buffer, mapped));
  EXPECT_EQ(read(buffer, 4), (std::vector{0, 9, 9, 3}));
}

TEST_P(Maps, HaveEventsOfTheirOwnTypeAndAreCounted) {
  cl_event* mapping = new_event();
  cl_event* unmapping = new_event();
  int* mapped = map(buffer, CL_MAP_READ, 5, 1, mapping);
  ok(clWaitForEvents(1, mapping));
  EXPECT_EQ(*mapped, 5);
  EXPECT_EQ(info<cl_uint>(clGetMemObjectInfo, buffer, CL_MEM_MAP_COUNT), 1U);
  ok(unmap(buffer, mapped, unmapping));
  ok(clFinish(queue));
  EXPECT_EQ(info<cl_uint>(clGetMemObjectInfo, buffer, CL_MEM_MAP_COUNT), 0U);
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *mapping, CL_EVENT_COMMAND_TYPE),
            cl_command_type{CL_COMMAND_MAP_BUFFER});
  EXPECT_EQ(info<cl_command_type>(clGetEventInfo, *unmapping, CL_EVENT_COMMAND_TYPE),
            cl_command_type{CL_COMMAND_UNMAP_MEM_OBJECT});
  EXPECT_EQ(unmap(buffer, mapped), CL_INVALID_VALUE);
}

TEST_P(Maps, TheBufferReportsItsFlagsAndHostPointerAsGiven) {
  EXPECT_EQ(info<cl_mem_flags>(clGetMemObjectInfo, buffer, CL_MEM_FLAGS), GetParam());
  if (GetParam() != CL_MEM_USE_HOST_PTR) return;
  EXPECT_EQ(info<void*>(clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR), host.data());
  int* mapped = map(buffer, CL_MAP_READ, 7, 1);
  EXPECT_EQ(mapped, &host[7]);
  ok(unmap(buffer, mapped));
}

TEST_P(Maps, MappedMemoryServesAsBothEndsOfOtherTransfers) {
  cl_mem source = make_buffer(pattern(kCount, 50));
  cl_mem target = make_buffer(bytes_in(host));
  int* mapped = map(buffer, CL_MAP_WRITE, 0, kCount);
  ok(clEnqueueReadBuffer(queue, source, CL_FALSE, 0, bytes_in(host), mapped, 0, nullptr, nullptr));
  ok(clEnqueueWriteBuffer(queue, target, CL_FALSE, 0, bytes_in(host), mapped, 0, nullptr, nullptr));
  ok(unmap(buffer, mapped));
  EXPECT_EQ(read(target, kCount), pattern(kCount, 50));
  EXPECT_EQ(read(buffer, kCount), pattern(kCount, 50));
}

TEST_P(Maps, ASubBufferMapsItsPartOfTheParent) {
  const cl_buffer_region region{1024, 64};
  cl_mem part = keep(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr), clReleaseMemObject);
  int* mapped = map(part, CL_MAP_READ | CL_MAP_WRITE, 1, 1);
  EXPECT_EQ(*mapped, 257);
  *mapped = -1;
  ok(unmap(part, mapped));
  EXPECT_EQ(read(buffer, kCount)[257], -1);
}

TEST_F(MapTest, ABufferThatTheHostMayOnlyWriteKeepsWhatAMapLeavesAlone) {
  cl_mem buffer = make_buffer(pattern(4), CL_MEM_HOST_WRITE_ONLY);
  cl_int status = CL_SUCCESS;
  clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, 4, 0, nullptr, nullptr, &status);
  EXPECT_EQ(status, CL_INVALID_OPERATION);
  int* mapped = map(buffer, CL_MAP_WRITE, 0, 4);
  mapped[2] = 9;
  ok(unmap(buffer, mapped));
  cl_mem copy = make_buffer(16);
  ok(clEnqueueCopyBuffer(queue, buffer, copy, 0, 0, 16, 0, nullptr, nullptr));
  EXPECT_EQ(read(copy, 4), (std::vector{0, 1, 9, 3}));
}

TEST_F(MapTest, ALargeBufferMapsWhole) {
  cl_mem buffer = make_buffer(pattern(kManyInts));
  int* mapped = map(buffer, CL_MAP_READ, 0, kManyInts);
  EXPECT_TRUE(std::vector(mapped, mapped + kManyInts) == pattern(kManyInts));
  ok(unmap(buffer, mapped));
}

}  // namespace
}  // namespace calrun::test
