#include <sys/mman.h>

#include "tests/cuda/api/boxes.h"
#include "tests/cuda/api/graph_fixture.h"

namespace calrun::test::cuda {
namespace {

struct ForwardedRefusals : GraphTest {
  // A refusal must leave the context in working order.
  void TearDown() override {
    increment(data, stream);
    EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
  }

  static constexpr std::array kHostLocations = {CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA};
};

TEST_F(ForwardedRefusals, AManagedVariableServesKernelsButNotTheHost) {
  for (const char* name : {"managed.fatbin", "managed.ptx"}) {
    CUmodule loaded = load_module(name);
    EXPECT_EQ(launch(get(cuModuleGetFunction, loaded, "touch_managed"), {}, stream), CUDA_SUCCESS) << name;
    CUdeviceptr address = 0;
    EXPECT_EQ(cuModuleGetGlobal(&address, nullptr, loaded, "shared_value"), CUDA_ERROR_NOT_SUPPORTED) << name;
    CUlibrary library = get(cuLibraryLoadData, read_image(name).c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    EXPECT_EQ(cuLibraryGetManaged(&address, nullptr, library, "shared_value"), CUDA_ERROR_NOT_SUPPORTED) << name;
    EXPECT_EQ(cuLibraryUnload(library), CUDA_SUCCESS);
  }
}

TEST_F(ForwardedRefusals, WhatDoesNotWorkIsNotAdvertised) {
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS), 0);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 0);
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED), 0);
}

TEST_F(ForwardedRefusals, RegisteredMemoryThatOthersShareIsNotMappedOnTheDevice) {
  void* shared = mmap(nullptr, kMiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ok(cuMemHostRegister(shared, kMiB, CU_MEMHOSTREGISTER_DEVICEMAP));
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemHostGetDevicePointer(&address, shared, 0), CUDA_ERROR_NOT_SUPPORTED);
  ok(cuMemHostUnregister(shared));
  munmap(shared, kMiB);
}

TEST_F(ForwardedRefusals, AnExplicitCopyNodeTakesNoPageableMemory) {
  const Side host = host_side(host_memory(HostKind::kPageable, kCount));
  for (const auto& copy :
       {describe_run(device_side(data), host, kSize), describe_run(host, device_side(data), kSize)}) {
    CUgraphNode node = nullptr;
    EXPECT_EQ(cuGraphAddMemcpyNode(&node, graph, nullptr, 0, &copy, context), CUDA_ERROR_NOT_SUPPORTED);
    CUgraphNodeParams general{};
    general.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    general.memcpy = {0, 0, context, copy};
    EXPECT_EQ(cuGraphAddNode(&node, graph, nullptr, nullptr, 0, &general), CUDA_ERROR_NOT_SUPPORTED);
  }
  EXPECT_EQ(nodes_of(graph), Nodes{});
}

TEST_F(ForwardedRefusals, MemoryIsNotExportedAsAShareableHandle) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = on_device();
  const size_t granule = get(cuMemGetAllocationGranularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  const auto handle = keep(get(cuMemCreate, granule, &properties, 0), cuMemRelease);
  int descriptor = -1;
  EXPECT_EQ(cuMemExportToShareableHandle(&descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
            CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(ForwardedRefusals, PoolsAndPhysicalMemoryAreNotPlacedOnTheHost) {
  for (const CUmemLocationType type : kHostLocations) {
    CUmemPoolProps pool_properties{};
    pool_properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    pool_properties.location = {type, 0};
    CUmemoryPool pool = nullptr;
    EXPECT_EQ(cuMemPoolCreate(&pool, &pool_properties), CUDA_ERROR_NOT_SUPPORTED) << type;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {type, 0};
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_EQ(cuMemCreate(&handle, 2 * kMiB, &properties, 0), CUDA_ERROR_NOT_SUPPORTED) << type;
  }
}

TEST_F(ForwardedRefusals, GreenContextsAreNotMade) {
  CUdevResource resource{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUresult status = cuDeviceGetDevResource(device, &resource, CU_DEV_RESOURCE_TYPE_SM);
  if (status == CUDA_SUCCESS) status = cuDevResourceGenerateDesc(&description, &resource, 1);
  if (status == CUDA_SUCCESS) status = cuGreenCtxCreate(&green, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
  EXPECT_EQ(status, CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace calrun::test::cuda
