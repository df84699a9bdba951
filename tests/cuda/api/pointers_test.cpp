#include "tests/cuda/api/fixture.h"

namespace calrun::test::cuda {
namespace {

struct Pointers : CudaTest {
  // Attributes are of different widths, and none is wider than this.
  static uint64_t ask(CUpointer_attribute which, CUdeviceptr address) {
    uint64_t value = 0;
    ok(cuPointerGetAttribute(&value, which, address));
    return value;
  }

  // The type, whether it is managed, and its device and host addresses, all from one call.
  using Summary = std::array<uint64_t, 4>;
  static Summary summary_of(CUdeviceptr address) {
    std::array which = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    Summary values{};
    auto outputs = parameters_of(values[0], values[1], values[2], values[3]);
    ok(cuPointerGetAttributes(which.size(), which.data(), outputs.data(), address));
    return values;
  }
};

TEST_F(Pointers, IntoDeviceMemoryHaveNoHostAddress) {
  const CUdeviceptr inside = data + 8;
  EXPECT_EQ(summary_of(inside), (Summary{CU_MEMORYTYPE_DEVICE, 0, inside, 0}));
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_CONTEXT, inside), address_of(context));
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, inside), 0);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside), data);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside), kSize);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_MAPPED, inside), 1);
  void* host = nullptr;
  EXPECT_EQ(cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, inside), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Pointers, IntoPinnedMemoryAreTheSameOnBothSides) {
  const CUdeviceptr start = address_of(pinned(kCount));
  EXPECT_EQ(summary_of(start + 8), (Summary{CU_MEMORYTYPE_HOST, 0, start + 8, start + 8}));
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_CONTEXT, start + 8), address_of(context));
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start + 8), start);
}

TEST_F(Pointers, IntoRegisteredMemoryAreHostPointers) {
  const CUdeviceptr inside = address_of(host_memory(HostKind::kRegistered, kCount) + 2);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside), CU_MEMORYTYPE_HOST);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_HOST_POINTER, inside), inside);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_IS_MANAGED, inside), 0);
}

TEST_F(Pointers, IntoManagedMemorySaySo) {
  const CUdeviceptr inside = keep(get(cuMemAllocManaged, kSize, CU_MEM_ATTACH_GLOBAL), cuMemFree) + 8;
  EXPECT_EQ(summary_of(inside), (Summary{CU_MEMORYTYPE_DEVICE, 1, inside, inside}));
}

TEST_F(Pointers, IntoPoolsAndGlobalsAreDevicePointers) {
  const CUdeviceptr pooled = get(cuMemAllocAsync, kSize, stream);
  EXPECT_EQ(summary_of(pooled), (Summary{CU_MEMORYTYPE_DEVICE, 0, pooled, 0}));
  ok(cuMemFreeAsync(pooled, stream));
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, get(cuModuleGetGlobal, nullptr, basic, "counter")),
            CU_MEMORYTYPE_DEVICE);
}

TEST_F(Pointers, IntoPlainMemoryFailOneQueryAndGetDefaultsFromTheOther) {
  unsigned type = 0;
  EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(&type)),
            CUDA_ERROR_INVALID_VALUE);
  type = 99;
  CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* output = &type;
  ok(cuPointerGetAttributes(1, &which, &output, address_of(&type)));
  EXPECT_EQ(type, 0);
}

TEST_F(Pointers, BufferIdsAreNeverReused) {
  const CUdeviceptr first = get(cuMemAlloc, kSize);
  const uint64_t id = ask(CU_POINTER_ATTRIBUTE_BUFFER_ID, first);
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_BUFFER_ID, first + 8), id);
  EXPECT_NE(ask(CU_POINTER_ATTRIBUTE_BUFFER_ID, data), id);
  ok(cuMemFree(first));
  EXPECT_NE(ask(CU_POINTER_ATTRIBUTE_BUFFER_ID, allocate(kSize)), id);
}

TEST_F(Pointers, SynchronousOperationsCanBeAskedFor) {
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, data), 0);
  const unsigned on = 1;
  ok(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, data));
  EXPECT_EQ(ask(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, data), 1);
}

}  // namespace
}  // namespace calrun::test::cuda
