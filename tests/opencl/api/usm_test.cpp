#include <array>

#include "tests/opencl/api/fixture.h"

namespace calrun::test {
namespace {

struct Usm : ApiTest {
  void SetUp() override {
    if (!has_extension("cl_intel_unified_shared_memory")) GTEST_SKIP() << "this driver has no USM";
    if (is_pocl_6() && has_vendor_driver_loaded()) GTEST_SKIP() << "PoCL 6 hangs in a blocking free";
  }
  void TearDown() override {
    ok(clFinish(queue));
    for (void* allocation : allocations) ok(free_now(context, allocation));
  }

  void* try_allocate(cl_uint type, size_t size, cl_uint alignment, const cl_mem_properties_intel* properties,
                     cl_int* status) const {
    if (type == CL_MEM_TYPE_HOST_INTEL) return host_alloc(context, properties, size, alignment, status);
    return (type == CL_MEM_TYPE_DEVICE_INTEL ? device_alloc : shared_alloc)(context, device, properties, size,
                                                                            alignment, status);
  }
  int* allocate(size_t count, cl_uint type = CL_MEM_TYPE_SHARED_INTEL) {
    cl_int status = CL_INVALID_VALUE;
    allocations.push_back(try_allocate(type, count * sizeof(int), 0, nullptr, &status));
    ok(status);
    return static_cast<int*>(allocations.back());
  }
  cl_kernel kernel_on(const char* name, int* data, int number) {
    cl_kernel kernel = make_kernel(name);
    ok(set_pointer(kernel, 0, data));
    ok(clSetKernelArg(kernel, 1, sizeof number, &number));
    return kernel;
  }
  template <class Value>
  Value fact(const void* address, cl_mem_info_intel query) {
    return info<Value>(EXTENSION_FUNCTION(clGetMemAllocInfoINTEL), context, address, query);
  }

  clHostMemAllocINTEL_fn host_alloc = EXTENSION_FUNCTION(clHostMemAllocINTEL);
  clDeviceMemAllocINTEL_fn device_alloc = EXTENSION_FUNCTION(clDeviceMemAllocINTEL);
  clSharedMemAllocINTEL_fn shared_alloc = EXTENSION_FUNCTION(clSharedMemAllocINTEL);
  clMemFreeINTEL_fn free_now = EXTENSION_FUNCTION(clMemFreeINTEL);
  clMemBlockingFreeINTEL_fn free_when_done = EXTENSION_FUNCTION(clMemBlockingFreeINTEL);
  clSetKernelArgMemPointerINTEL_fn set_pointer = EXTENSION_FUNCTION(clSetKernelArgMemPointerINTEL);
  clEnqueueMemcpyINTEL_fn copy = EXTENSION_FUNCTION(clEnqueueMemcpyINTEL);
  clEnqueueMemFillINTEL_fn fill = EXTENSION_FUNCTION(clEnqueueMemFillINTEL);
  std::vector<void*> allocations;
};
using ForwardedUsm = Usm;
using UsmFunctions = ApiTest;

struct UsmKinds : Usm, ::testing::WithParamInterface<cl_uint> {};
INSTANTIATE_TEST_SUITE_P(All, UsmKinds,
                         ::testing::Values(CL_MEM_TYPE_HOST_INTEL, CL_MEM_TYPE_DEVICE_INTEL, CL_MEM_TYPE_SHARED_INTEL));

TEST_F(UsmFunctions, AreThereOnlyWithTheExtension) {
  EXPECT_EQ(EXTENSION_FUNCTION(clHostMemAllocINTEL) != nullptr, has_extension("cl_intel_unified_shared_memory"));
}

TEST_P(UsmKinds, DataGoesInIsComputedOnAndComesOut) {
  int* data = allocate(kManyInts, GetParam());
  int* other = allocate(kManyInts, CL_MEM_TYPE_DEVICE_INTEL);
  const std::vector<int> source = pattern(kManyInts);
  std::vector<int> result(kManyInts);
  ok(copy(queue, CL_FALSE, data, source.data(), bytes_in(source), 0, nullptr, nullptr));
  ok(launch(kernel_on("add", data, 3), kManyInts));
  ok(copy(queue, CL_FALSE, other, data, bytes_in(source), 0, nullptr, nullptr));
  ok(copy(queue, CL_TRUE, result.data(), other, bytes_in(source), 0, nullptr, nullptr));
  EXPECT_TRUE(result == pattern(kManyInts, 3));
}

TEST_P(UsmKinds, ServesAsTheHostSideOfABuffersTransfersInItsTurn) {
  int* data = allocate(6, GetParam());
  cl_mem buffer = make_buffer(pattern(6, 1));
  const std::array<size_t, 3> corner{};
  const std::array<size_t, 3> region = {4, 2, 1};
  ok(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 24, data, 0, nullptr, nullptr));
  ok(clEnqueueReadBufferRect(queue, buffer, CL_FALSE, corner.data(), corner.data(), region.data(), 0, 0, 8, 0, data + 1,
                             0, nullptr, nullptr));
  ok(launch(kernel_on("add", data, 10), 6));
  ok(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 24, data, 0, nullptr, nullptr));
  EXPECT_EQ(read(buffer, 6), (std::vector{11, 11, 13, 12, 15, 16}));
}

TEST_F(Usm, HostAndKernelsTakeTurnsAtSharedMemoryAlsoBehindAUserEventAndThroughABuffer) {
  int* data = allocate(2000);
  std::fill_n(data, 2000, 1);
  cl_kernel add = kernel_on("add", data, 2);
  ok(launch(add, 2000));
  ok(clFinish(queue));
  EXPECT_EQ(data[1999], 3);
  cl_event gate = make_user_event();
  ok(launch(add, 2000, nullptr, gate));
  data[0] = 10;
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
  ok(clFinish(queue));
  EXPECT_EQ(data[0], 12);
  set_arguments(add, make_buffer(8000, CL_MEM_USE_HOST_PTR, data), 5);
  data[0] = 20;
  ok(launch(add, 2000));
  ok(clFinish(queue));
  EXPECT_EQ(std::pair(data[0], data[1999]), std::pair(25, 10));
}

TEST_F(Usm, AProgramsVariableIsReachedByItsAddress) {
  const auto find = reinterpret_cast<decltype(&clGetDeviceGlobalVariablePointerINTEL)>(
      clGetExtensionFunctionAddressForPlatform(platform, "clGetDeviceGlobalVariablePointerINTEL"));
  if (find == nullptr) GTEST_SKIP() << "this driver lacks the call";
  cl_kernel bump = make_kernel("bump", "global int counts[2] = {1, 2}; kernel void bump() { counts[1] += counts[0]; }",
                               "-cl-std=CL2.0");
  auto* program = info<cl_program>(clGetKernelInfo, bump, CL_KERNEL_PROGRAM);
  void* counts = nullptr;
  size_t size = 0;
  EXPECT_EQ(find(device, program, "missing", &size, &counts), CL_INVALID_ARG_VALUE);
  ok(find(device, program, "counts", &size, &counts));
  std::array<int, 2> values = {40, 0};
  ASSERT_EQ(size, sizeof values);
  ok(copy(queue, CL_TRUE, counts, values.data(), sizeof(int), 0, nullptr, nullptr));
  ok(launch(bump, 1));
  ok(copy(queue, CL_TRUE, values.data(), counts, size, 0, nullptr, nullptr));
  EXPECT_EQ(values[1], 42);
}

TEST_P(UsmKinds, AnAddressWithinTellsOfItsAllocation) {
  int* data = allocate(100, GetParam());
  EXPECT_EQ(fact<cl_uint>(data + 99, CL_MEM_ALLOC_TYPE_INTEL), GetParam());
  EXPECT_EQ(fact<void*>(data + 99, CL_MEM_ALLOC_BASE_PTR_INTEL), data);
  EXPECT_EQ(fact<size_t>(data + 1, CL_MEM_ALLOC_SIZE_INTEL), 400U);
  EXPECT_EQ(fact<cl_device_id>(data, CL_MEM_ALLOC_DEVICE_INTEL),
            GetParam() == CL_MEM_TYPE_HOST_INTEL ? nullptr : device);
  EXPECT_EQ(fact<cl_uint>(&data, CL_MEM_ALLOC_TYPE_INTEL), cl_uint{CL_MEM_TYPE_UNKNOWN_INTEL});
  EXPECT_EQ(fact<size_t>(&data, CL_MEM_ALLOC_SIZE_INTEL), 0U);
}

TEST_P(UsmKinds, FlagsAndAlignmentAreKept) {
  const std::array<cl_mem_properties_intel, 3> flags = {CL_MEM_ALLOC_FLAGS_INTEL, CL_MEM_ALLOC_WRITE_COMBINED_INTEL, 0};
  allocations.push_back(try_allocate(GetParam(), 4, 128, flags.data(), nullptr));
  EXPECT_EQ(fact<cl_mem_alloc_flags_intel>(allocations[0], CL_MEM_ALLOC_FLAGS_INTEL), flags[1]);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(allocations[0]) % 128, 0U);
}

TEST_P(UsmKinds, BadRequestsFailAlsoAfterGoodOnes) {
  allocate(1, GetParam());
  const auto status_for = [&](size_t size, cl_uint alignment, const cl_mem_properties_intel* properties) {
    cl_int status = CL_SUCCESS;
    EXPECT_EQ(try_allocate(GetParam(), size, alignment, properties, &status), nullptr);
    return status;
  };
  const std::array<cl_mem_properties_intel, 3> unknown = {12345, 1, 0};
  EXPECT_EQ(status_for(0, 0, nullptr), CL_INVALID_BUFFER_SIZE);
  EXPECT_EQ(status_for(size_t{1} << 60, 0, nullptr), CL_INVALID_BUFFER_SIZE);
  EXPECT_EQ(status_for(4, 3, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(status_for(4, 0, unknown.data()), CL_INVALID_PROPERTY);
}

TEST_F(Usm, FillsAndHintsAreCommandsOfTheirOwnTypes) {
  if (EXTENSION_FUNCTION(clEnqueueMemsetINTEL) == nullptr) GTEST_SKIP() << "this driver lacks the older fill";
  int* data = allocate(4);
  const int five = 5;
  const std::array events = {new_event(), new_event(), new_event(), new_event(), new_event()};
  ok(fill(queue, data, &five, sizeof five, 16, 0, nullptr, events[0]));
  ok(EXTENSION_FUNCTION(clEnqueueMemsetINTEL)(queue, data + 1, 1, 4, 0, nullptr, events[1]));
  ok(copy(queue, CL_FALSE, data + 3, data + 1, 4, 0, nullptr, events[2]));
  ok(EXTENSION_FUNCTION(clEnqueueMigrateMemINTEL)(queue, data, 16, CL_MIGRATE_MEM_OBJECT_HOST, 0, nullptr, events[3]));
  ok(EXTENSION_FUNCTION(clEnqueueMemAdviseINTEL)(queue, data, 16, 1, 0, nullptr, events[4]));
  ok(clWaitForEvents(1, events[4]));
  EXPECT_EQ(std::vector(data, data + 4), (std::vector{5, 0x01010101, 5, 0x01010101}));
  std::vector<cl_command_type> types;
  types.reserve(events.size());
  for (cl_event* event : events) types.push_back(info<cl_command_type>(clGetEventInfo, *event, CL_EVENT_COMMAND_TYPE));
  EXPECT_EQ(types,
            (std::vector<cl_command_type>{CL_COMMAND_MEMFILL_INTEL, CL_COMMAND_MEMFILL_INTEL, CL_COMMAND_MEMCPY_INTEL,
                                          CL_COMMAND_MIGRATEMEM_INTEL, CL_COMMAND_MEMADVISE_INTEL}));
}

TEST_F(Usm, BadCommandsFailAtTheCall) {
  int* data = allocate(8);
  const std::array<int, 2> value = {1, 2};
  EXPECT_EQ(fill(queue, nullptr, value.data(), 4, 4, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(fill(queue, data, nullptr, 4, 4, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(fill(queue, data, value.data(), 3, 6, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(fill(queue, data, value.data(), 8, 12, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(fill(queue, data + 1, value.data(), 8, 8, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(fill(queue, data, value.data(), 4, 0, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(copy(queue, CL_TRUE, data, data + 1, 8, 0, nullptr, nullptr), CL_MEM_COPY_OVERLAP);
  EXPECT_NE(copy(queue, CL_TRUE, data, nullptr, 8, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(copy(queue, CL_TRUE, data, data + 4, 0, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(copy(queue, CL_TRUE, data, data + 4, 4, 1, nullptr, nullptr), CL_INVALID_EVENT_WAIT_LIST);
  EXPECT_EQ(EXTENSION_FUNCTION(clEnqueueMigrateMemINTEL)(queue, data, 4, 64, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(EXTENSION_FUNCTION(clEnqueueMigrateMemINTEL)(queue, data, 4, 0, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(EXTENSION_FUNCTION(clEnqueueMemAdviseINTEL)(queue, nullptr, 4, 1, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(set_pointer(make_kernel("add"), 2, data), CL_INVALID_ARG_INDEX);
  EXPECT_EQ(free_now(context, data + 1), CL_INVALID_VALUE);
  EXPECT_EQ(free_now(context, nullptr), CL_SUCCESS);
}

TEST_F(Usm, AKernelFollowsPointersThatAreStoredInIt) {
  auto** table = reinterpret_cast<int**>(allocate(2, CL_MEM_TYPE_HOST_INTEL));
  *table = allocate(1);
  **table = 41;
  cl_kernel follow = make_kernel("follow", "kernel void follow(global ulong* table) { ++*(global int*)*table; }");
  ok(set_pointer(follow, 0, table));
  const cl_bool yes = CL_TRUE;
  ok(clSetKernelExecInfo(follow, CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL, sizeof yes, &yes));
  ok(clSetKernelExecInfo(follow, CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, sizeof *table, table));
  ok(launch(follow, 1));
  ok(clFinish(queue));
  EXPECT_EQ(**table, 42);
}

TEST_F(Usm, ABlockingFreeWaitsForItsUsersAndNoOthers) {
  int* data = allocate(1);
  cl_event* spun = new_event();
  cl_event gate = make_user_event();
  ok(launch(kernel_on("spin", data, 30'000'000), 1, spun));
  ok(clFlush(queue));
  ok(launch(kernel_on("add", allocate(1), 1), 1, nullptr, gate));
  ok(free_when_done(context, data));
  std::erase(allocations, data);
  EXPECT_EQ(status_of(*spun), CL_COMPLETE);
  ok(clSetUserEventStatus(gate, CL_COMPLETE));
}

TEST_F(Usm, ManyCommandsOfAnOutOfOrderQueueAreAllAwaited) {
  queue = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  int* data = allocate(300);
  std::vector<cl_event*> events;
  cl_kernel spin = kernel_on("spin", data, 50'000);
  for (int i = 0; i < 300; ++i) {
    ok(set_pointer(spin, 0, data + i));
    ok(launch(spin, 1, events.emplace_back(new_event())));
  }
  ok(clFlush(queue));
  ok(free_when_done(context, data));
  allocations.clear();
  for (cl_event* event : events) ASSERT_EQ(status_of(*event), CL_COMPLETE);
}

TEST_F(ForwardedUsm, OrdinaryMemoryIsNeitherAdvertisedNorTaken) {
  int ordinary = 0;
  EXPECT_EQ(info<cl_bitfield>(clGetDeviceInfo, device, CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL), 0U);
  EXPECT_EQ(set_pointer(make_kernel("add"), 0, &ordinary), CL_INVALID_ARG_VALUE);
}

}  // namespace
}  // namespace calrun::test
