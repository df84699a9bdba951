#include <algorithm>

#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

using DeviceMemory = CudaTest;
using HostMemory = CudaTest;

struct ManagedMemory : CudaTest {
  int range_attribute(CUmem_range_attribute which) const {
    int value = -99;
    ok(cuMemRangeGetAttribute(&value, sizeof(value), which, managed, kMiB));
    return value;
  }

  CUdeviceptr managed = keep(get(cuMemAllocManaged, kMiB, CU_MEM_ATTACH_GLOBAL), cuMemFree);
  CUmemLocation on_host = {CU_MEM_LOCATION_TYPE_HOST, 0};
};

TEST_F(DeviceMemory, AllocationsAreAlignedAndKeepTheirContentsAsOthersComeAndGo) {
  std::vector<std::pair<CUdeviceptr, Bytes>> live;
  for (unsigned round = 0; round < 120; ++round) {
    const Bytes bytes = noise(1 + round * round * 37 % 300000, round);
    const CUdeviceptr address = get(cuMemAlloc, bytes.size());
    EXPECT_EQ(address % 256, 0);
    store(address, bytes);
    live.emplace_back(address, bytes);
    if (round % 3 != 2) continue;
    ok(cuMemFree(live[live.size() / 2].first));
    live.erase(live.begin() + live.size() / 2);
  }
  for (const auto& [address, bytes] : live) EXPECT_EQ(fetch<uint8_t>(address, bytes.size()), bytes);
}

TEST_F(DeviceMemory, AnyAddressInAnAllocationLeadsToItsRange) {
  size_t size = 0;
  EXPECT_EQ(get(cuMemGetAddressRange, &size, data + kSize - 1), data);
  EXPECT_EQ(size, kSize);
  EXPECT_EQ(get(cuMemGetAddressRange, nullptr, data), data);
  CUdeviceptr base = 0;
  EXPECT_EQ(cuMemGetAddressRange(&base, &size, address_of(&size)), CUDA_ERROR_NOT_FOUND);
}

TEST_F(DeviceMemory, PitchedRowsAreAlignedAndAllUsable) {
  size_t pitch = 0;
  const CUdeviceptr rows = keep(get(cuMemAllocPitch, &pitch, kSize, 7, 4), cuMemFree);
  EXPECT_GE(pitch, kSize);
  EXPECT_EQ(pitch % attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT), 0);
  fill(rows + 6 * pitch, 3, stream);
  EXPECT_EQ(fetch(rows + 6 * pitch, kCount), Ints(kCount, 3));
  CUdeviceptr refused = 0;
  EXPECT_EQ(cuMemAllocPitch(&refused, &pitch, kSize, 7, 3), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(DeviceMemory, RunningOutDoesNoHarm) {
  size_t total = 0;
  const size_t available = get(cuMemGetInfo, &total);
  EXPECT_GT(available, 0);
  EXPECT_LE(available, total);
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 2 * total), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(fetch(upload(pattern(kCount, 9)), kCount), pattern(kCount, 9));
}

TEST_F(DeviceMemory, BadAllocationsAndFreesAreRefused) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(nullptr, kSize), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(data + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(address_of(&address)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(0), CUDA_SUCCESS);
}

TEST_F(DeviceMemory, FreeingLetsPendingWorkFinishWithTheMemory) {
  const CUdeviceptr doomed = get(cuMemAlloc, kSize);
  store(doomed, pattern(kCount, 40));
  CUstream apart = make_stream(CU_STREAM_NON_BLOCKING);
  Gate gate = hold(stream);
  ok(cuMemcpyDtoDAsync(data, doomed, kSize, stream));
  gate.open_soon();
  ok(cuMemFree(doomed));
  fill(allocate(kSize), -1, apart);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 40));
}

TEST_F(HostMemory, KernelsUsePinnedMemoryAtItsHostAddress) {
  int* ints = pinned(kCount);
  std::ranges::copy(pattern(kCount), ints);
  EXPECT_EQ(get(cuMemHostGetDevicePointer, ints + 3, 0), address_of(ints + 3));
  increment(address_of(ints), stream);
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(ints_at(ints), pattern(kCount, 1));
}

TEST_F(HostMemory, APointerStoredInPinnedMemoryIsGoodAfterATripThroughTheDevice) {
  auto* slots = host_memory<int*>(HostKind::kPinned, 2);
  slots[0] = pinned(kCount);
  ok(cuMemcpyHtoDAsync(data, slots, sizeof(int*), stream));
  ok(cuMemcpyDtoHAsync(slots + 1, data, sizeof(int*), stream));
  ok(cuStreamSynchronize(stream));
  ok(launch(kernel("fill"), threads(kCount), stream, slots[1], 6, kCount));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(ints_at(slots[0]), Ints(kCount, 6));
}

TEST_F(HostMemory, PinnedMemoryKeepsItsFlagsAndWorksWithEach) {
  for (const unsigned flag : {CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_WRITECOMBINED}) {
    void* host = get(cuMemHostAlloc, kSize, flag);
    // With unified addressing the driver adds flags of its own, and does not report that memory is portable.
    EXPECT_EQ((get(cuMemHostGetFlags, host) | CU_MEMHOSTALLOC_PORTABLE) & flag, flag);
    ok(cuMemcpyDtoH(host, data, kSize));
    EXPECT_EQ(ints_at(static_cast<int*>(host)), pattern(kCount)) << flag;
    ok(cuMemFreeHost(host));
  }
}

TEST_F(HostMemory, PlainMemoryIsNotTakenForPinned) {
  int* plain = host_memory(HostKind::kPageable, kCount);
  unsigned flags = 0;
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemHostGetFlags(&flags, plain), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemHostGetDevicePointer(&address, plain, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFreeHost(plain), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAllocHost(nullptr, kSize), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(HostMemory, KernelsUseRegisteredMemoryByItsDeviceAddress) {
  Ints own = pattern(5000);
  ok(cuMemHostRegister(&own[1], 4998 * sizeof(int), CU_MEMHOSTREGISTER_DEVICEMAP));
  // In part of a page, and in a whole one.
  for (const int first : {1, 2500}) {
    own[first] = -1;
    increment(get(cuMemHostGetDevicePointer, &own[first], 0), stream);
    ok(cuStreamSynchronize(stream));
    EXPECT_EQ(own[first], 0);
    EXPECT_EQ(own[first + 1], first + 2);
  }
  ok(cuMemHostUnregister(&own[1]));
  EXPECT_EQ((Ints{own[0], own[2501], own[4999]}), (Ints{0, 2502, 4999}));
}

TEST_F(HostMemory, ARangeIsRegisteredOnceAtATimeAndKeepsItsContents) {
  int* ints = host_memory(HostKind::kPageable, 4096) + 3;
  std::ranges::copy(pattern(kCount, 5), ints);
  EXPECT_EQ(cuMemHostUnregister(ints), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  for (const unsigned flags : {0, CU_MEMHOSTREGISTER_PORTABLE}) {
    ok(cuMemHostRegister(ints, kSize, flags));
    EXPECT_EQ(cuMemHostRegister(ints, kSize, flags), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    EXPECT_EQ(cuMemHostRegister(ints + 1, kSize, flags), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    ok(cuMemcpyHtoD(data, ints, kSize));
    ok(cuMemHostUnregister(ints));
    EXPECT_EQ(fetch(data, kCount), pattern(kCount, 5));
  }
  EXPECT_EQ(ints_at(ints), pattern(kCount, 5));
}

TEST_F(ManagedMemory, TheHostKernelsAndCopiesTakeTurns) {
  std::ranges::copy(pattern(kCount), pointer_to(managed));
  increment(managed, stream);
  ok(cuCtxSynchronize());
  EXPECT_EQ(ints_at(pointer_to(managed)), pattern(kCount, 1));
  ok(cuMemcpy(data, managed, kSize));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
  ok(cuMemsetD32(managed, 4, kCount));
  ok(cuCtxSynchronize());
  EXPECT_EQ(ints_at(pointer_to(managed)), Ints(kCount, 4));
}

TEST_F(ManagedMemory, PrefetchingEitherWayKeepsTheContents) {
  std::ranges::copy(pattern(kCount), pointer_to(managed));
  ok(cuMemPrefetchAsync(managed, kMiB, on_device(), 0, stream));
  increment(managed, stream);
  ok(cuMemPrefetchAsync(managed, kMiB, on_host, 0, stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(ints_at(pointer_to(managed)), pattern(kCount, 1));
}

TEST_F(ManagedMemory, AdviceIsRemembered) {
  EXPECT_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 0);
  ok(cuMemAdvise(managed, kMiB, CU_MEM_ADVISE_SET_READ_MOSTLY, on_device()));
  EXPECT_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 1);
  ok(cuMemAdvise(managed, kMiB, CU_MEM_ADVISE_UNSET_READ_MOSTLY, on_device()));
  EXPECT_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 0);

  EXPECT_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), CU_DEVICE_INVALID);
  ok(cuMemAdvise(managed, kMiB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, on_device()));
  EXPECT_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), device);
  ok(cuMemAdvise(managed, kMiB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, on_host));
  EXPECT_EQ(range_attribute(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION), CU_DEVICE_CPU);
  EXPECT_EQ(cuMemAdvise(managed, kMiB, CU_MEM_ADVISE_SET_ACCESSED_BY, on_device()), CUDA_SUCCESS);
}

TEST_F(ManagedMemory, CanBeAttachedToOneStream) {
  const CUdeviceptr own = keep(get(cuMemAllocManaged, kSize, CU_MEM_ATTACH_HOST), cuMemFree);
  ok(cuStreamAttachMemAsync(stream, own, 0, CU_MEM_ATTACH_SINGLE));
  fill(own, 8, stream);
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(ints_at(pointer_to(own)), Ints(kCount, 8));
}

TEST_F(ManagedMemory, BadRequestsAndDeviceMemoryAreRefused) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAllocManaged(&address, 0, CU_MEM_ATTACH_GLOBAL), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAllocManaged(&address, kSize, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemPrefetchAsync(data, kSize, on_device(), 0, stream), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAdvise(data, kSize, CU_MEM_ADVISE_SET_READ_MOSTLY, on_device()), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace calrun::test::cuda
