#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Pools : CudaTest {
  CUmemoryPool make_pool() {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device();
    return keep(get(cuMemPoolCreate, &properties), cuMemPoolDestroy);
  }

  cuuint64_t bytes(CUmemPool_attribute which) const { return query<cuuint64_t>(cuMemPoolGetAttribute, pool, which); }

  static CUmemoryPool pool_of(CUdeviceptr address) {
    CUmemoryPool owner = nullptr;
    ok(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
    return owner;
  }

  CUmemoryPool pool = make_pool();
};

TEST_F(Pools, MemoryIsAllocatedUsedAndFreedInStreamOrder) {
  for (int round = 0; round < 50; ++round) {
    const CUdeviceptr scratch = get(cuMemAllocAsync, kSize + round * 1000, stream);
    ok(cuMemcpyDtoDAsync(scratch, data, kSize, stream));
    increment(scratch, stream);
    ok(cuMemcpyDtoDAsync(data, scratch, kSize, stream));
    ok(cuMemFreeAsync(scratch, stream));
  }
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 50));
}

TEST_F(Pools, APendingFreeDoesNotLetAnotherStreamSpoilTheMemory) {
  CUstream other = make_stream();
  const CUdeviceptr first = get(cuMemAllocFromPoolAsync, kSize, pool, stream);
  fill(first, 1, stream);
  Gate gate = hold(stream);
  ok(cuMemcpyDtoDAsync(data, first, kSize, stream));
  ok(cuMemFreeAsync(first, stream));
  gate.open_soon();
  const CUdeviceptr second = get(cuMemAllocFromPoolAsync, kSize, pool, other);
  fill(second, 2, other);
  ok(cuMemFreeAsync(second, other));
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 1));
}

TEST_F(Pools, ALoopOfAllocationsAndFreesKeepsItsDataApartAndLeavesNothingInUse) {
  for (int round = 0; round < 50; ++round) {
    const CUdeviceptr first = get(cuMemAllocFromPoolAsync, kSize, pool, stream);
    const CUdeviceptr second = get(cuMemAllocFromPoolAsync, kSize, pool, stream);
    fill(first, round, stream);
    fill(second, -1, stream);
    ok(cuMemcpyDtoDAsync(data, first, kSize, stream));
    for (const CUdeviceptr each : {first, second}) ok(cuMemFreeAsync(each, stream));
  }
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 49));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(query<cuuint64_t>(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0U);
}

TEST_F(Pools, TheirMemoryCanBeFreedSynchronously) {
  const CUdeviceptr address = get(cuMemAllocFromPoolAsync, kSize, pool, stream);
  fill(address, 3, stream);
  EXPECT_EQ(fetch(address, kCount), Ints(kCount, 3));
  // NVIDIA's driver goes on counting it as used.
  ok(cuMemFree(address));
  ok(cuCtxSynchronize());
}

TEST_F(Pools, GiveBackWhatIsOverTheThresholdAtASynchronisation) {
  ok(cuMemFreeAsync(get(cuMemAllocFromPoolAsync, kMiB, pool, stream), stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
}

TEST_F(Pools, TheDevicesCurrentPoolServesPlainAllocations) {
  CUmemoryPool standard = get(cuDeviceGetDefaultMemPool, device);
  EXPECT_EQ(get(cuDeviceGetMemPool, device), standard);
  for (CUmemoryPool current : {pool, standard}) {
    ok(cuDeviceSetMemPool(device, current));
    EXPECT_EQ(get(cuDeviceGetMemPool, device), current);
    const CUdeviceptr address = get(cuMemAllocAsync, kSize, stream);
    EXPECT_EQ(pool_of(address), current);
    ok(cuMemFreeAsync(address, stream));
  }
  CUmemLocation location = on_device();
  EXPECT_EQ(get(cuMemGetDefaultMemPool, &location, CU_MEM_ALLOCATION_TYPE_PINNED), standard);
  EXPECT_EQ(cuMemPoolDestroy(standard), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Pools, CountWhatIsUsedAndKeepWhatTheThresholdAllowsUntilTrimmed) {
  EXPECT_EQ(bytes(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
  cuuint64_t threshold = UINT64_MAX;
  ok(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  EXPECT_EQ(bytes(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), threshold);
  const CUdeviceptr address = get(cuMemAllocFromPoolAsync, kMiB, pool, stream);
  ok(cuStreamSynchronize(stream));
  EXPECT_GE(bytes(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), kMiB);
  ok(cuMemFreeAsync(address, stream));
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(bytes(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
  EXPECT_GE(bytes(CU_MEMPOOL_ATTR_USED_MEM_HIGH), kMiB);
  EXPECT_GE(bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), kMiB);
  ok(cuMemPoolTrimTo(pool, 0));
  EXPECT_EQ(bytes(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  EXPECT_EQ(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &threshold), CUDA_ERROR_INVALID_VALUE);
  cuuint64_t zero = 0;
  ok(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &zero));
  EXPECT_EQ(bytes(CU_MEMPOOL_ATTR_USED_MEM_HIGH), 0);
}

TEST_F(Pools, ReuseSettingsAreIntsThatStartEnabled) {
  for (const auto which : {CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
                           CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES}) {
    Ints value_and_guard = {-1, -1};
    ok(cuMemPoolGetAttribute(pool, which, value_and_guard.data()));
    EXPECT_EQ(value_and_guard, (Ints{1, -1})) << which;
    value_and_guard[0] = 0;
    ok(cuMemPoolSetAttribute(pool, which, value_and_guard.data()));
    EXPECT_EQ(query<int>(cuMemPoolGetAttribute, pool, which), 0) << which;
  }
  CUmemLocation location = on_device();
  EXPECT_EQ(get(cuMemPoolGetAccess, pool, &location), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

TEST_F(Pools, RunningOutIsReportedAtTheCall) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAllocFromPoolAsync(&address, 4 * get(cuDeviceTotalMem, device), pool, stream),
            CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_SUCCESS);
}

}  // namespace
}  // namespace calrun::test::cuda
