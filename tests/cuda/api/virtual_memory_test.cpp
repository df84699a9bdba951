#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

// Two granules of addresses, with nothing behind them at first.
struct VirtualMemory : CudaTest {
  VirtualMemory() {
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = on_device();
    granule = get(cuMemGetAllocationGranularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    range = get(cuMemAddressReserve, 2 * granule, 0, 0, 0);
    defer([this] { EXPECT_EQ(cuMemAddressFree(range, 2 * granule), CUDA_SUCCESS); });
  }

  CUmemGenericAllocationHandle create() { return keep(get(cuMemCreate, granule, &properties, 0), cuMemRelease); }

  void map(CUdeviceptr at, CUmemGenericAllocationHandle handle) const {
    const CUmemAccessDesc access = {on_device(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    ok(cuMemMap(at, granule, 0, handle, 0));
    ok(cuMemSetAccess(at, granule, &access, 1));
  }

  void unmap(CUdeviceptr at) const {
    ok(cuCtxSynchronize());
    ok(cuMemUnmap(at, granule));
  }

  CUmemAllocationProp properties{};
  size_t granule = 0;
  CUdeviceptr range = 0;
};

TEST_F(VirtualMemory, KernelsAndCopiesCrossFromOneMappingIntoTheNext) {
  map(range, create());
  map(range + granule, create());
  const CUdeviceptr across = range + granule - kSize / 2;
  store(across, pattern(kCount));
  increment(across, stream);
  EXPECT_EQ(fetch(across, kCount), pattern(kCount, 1));
  unmap(range);
  unmap(range + granule);
}

TEST_F(VirtualMemory, ContentsFollowTheHandleToEachOfItsAddresses) {
  const auto handle = create();
  map(range, handle);
  map(range + granule, handle);
  fill(range, 7, stream);
  EXPECT_EQ(fetch(range + granule, kCount), Ints(kCount, 7));
  unmap(range);
  map(range, create());
  fill(range, 8, stream);
  EXPECT_EQ(fetch(range + granule, kCount), Ints(kCount, 7));
  unmap(range);
  unmap(range + granule);
}

TEST_F(VirtualMemory, AMappingOutlivesItsHandle) {
  const auto handle = get(cuMemCreate, granule, &properties, 0);
  map(range, handle);
  ok(cuMemRelease(handle));
  fill(range, 9, stream);
  EXPECT_EQ(fetch(range, kCount), Ints(kCount, 9));
  unmap(range);
}

TEST_F(VirtualMemory, AMappingKnowsItsAccessHandleAndProperties) {
  const auto handle = create();
  const CUmemLocation location = on_device();
  map(range, handle);
  EXPECT_EQ(get(cuMemGetAccess, &location, range), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  EXPECT_EQ(keep(get(cuMemRetainAllocationHandle, pointer_to(range + 64)), cuMemRelease), handle);
  const CUmemAllocationProp found = get(cuMemGetAllocationPropertiesFromHandle, handle);
  EXPECT_EQ(found.type, CU_MEM_ALLOCATION_TYPE_PINNED);
  EXPECT_EQ(found.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EXPECT_EQ(found.location.id, device);
  unsigned type = 0;
  ok(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range));
  EXPECT_EQ(type, CU_MEMORYTYPE_DEVICE);
  unmap(range);
}

TEST_F(VirtualMemory, OddSizesAndMappingTwiceAreRefused) {
  CUmemGenericAllocationHandle handle = 0;
  EXPECT_EQ(cuMemCreate(&handle, granule + 1, &properties, 0), CUDA_ERROR_INVALID_VALUE);
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAddressReserve(&address, granule + 1, 0, 0, 0), CUDA_ERROR_INVALID_VALUE);
  map(range, create());
  EXPECT_EQ(cuMemMap(range, granule, 0, create(), 0), CUDA_ERROR_INVALID_VALUE);
  unmap(range);
}

}  // namespace
}  // namespace calrun::test::cuda
