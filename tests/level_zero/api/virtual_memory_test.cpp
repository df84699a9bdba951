#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

// Two reserved pages.
struct VirtualMemory : ZeTest {
  void SetUp() override {
    const ze_result_t result = zeVirtualMemQueryPageSize(context, device, 2 * kMiB, &page);
    // The validation layer of loader 1.8 refuses a null hint.
    const auto* hint = reinterpret_cast<const void*>(uintptr_t{1} << 44);
    void* start = nullptr;
    const ze_result_t reserved =
        result == ZE_RESULT_SUCCESS ? zeVirtualMemReserve(context, hint, 2 * page, &start) : result;
    if (reserved == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE) GTEST_SKIP() << "no virtual memory";
    ok(reserved);
    range = static_cast<int*>(start);
    defer([this, start, size = 2 * page] { return zeVirtualMemFree(context, start, size); });
  }

  ze_physical_mem_handle_t make_physical(size_t pages) {
    auto description = blank<ze_physical_mem_desc_t>();
    description.size = pages * page;
    auto* physical = get<ze_physical_mem_handle_t>(zePhysicalMemCreate, context, device, &description);
    defer([this, physical] { return zePhysicalMemDestroy(context, physical); });
    return physical;
  }
  int* at(size_t index) const { return range + index * page / sizeof(int); }
  void map(size_t index, ze_physical_mem_handle_t physical, size_t physical_index = 0) const {
    ok(zeVirtualMemMap(context, at(index), page, physical, physical_index * page,
                       ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
  }
  void unmap(size_t index) const { ok(zeVirtualMemUnmap(context, at(index), page)); }
  ze_memory_access_attribute_t first_pages_access() const {
    ze_memory_access_attribute_t access = ZE_MEMORY_ACCESS_ATTRIBUTE_FORCE_UINT32;
    EXPECT_EQ(get<size_t>(zeVirtualMemGetAccessAttribute, context, range, page, &access), page);
    return access;
  }

  size_t page = 0;
  int* range = nullptr;
};

TEST_F(VirtualMemory, AKernelAndACopyCrossFromOnePhysicalPieceToTheNext) {
  map(0, make_physical(1));
  map(1, make_physical(1));
  int* across = at(1) - kCount / 2;
  copy_now(across, data, kSize);
  ok(zeContextMakeMemoryResident(context, device, at(1), page));
  increment(list, across);
  run();
  EXPECT_EQ(fetch(across, kCount), pattern(kCount, 1));
  unmap(0);
  unmap(1);
}

TEST_F(VirtualMemory, PhysicalMemoryKeepsItsContentsAtANewAddress) {
  ze_physical_mem_handle_t physical = make_physical(2);
  map(0, physical, 1);
  copy_now(at(0), pattern(kCount, 7).data(), kSize);
  unmap(0);
  map(1, physical, 1);
  EXPECT_EQ(fetch(at(1), kCount), pattern(kCount, 7));
  unmap(1);
}

TEST_F(VirtualMemory, AccessIsNoneUntilMappedAndThenWhatWasSet) {
  EXPECT_EQ(first_pages_access(), ZE_MEMORY_ACCESS_ATTRIBUTE_NONE);
  map(0, make_physical(1));
  EXPECT_EQ(first_pages_access(), ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
  copy_now(range, data, kSize);
  ok(zeVirtualMemSetAccessAttribute(context, range, page, ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY));
  EXPECT_EQ(first_pages_access(), ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY);
  EXPECT_EQ(fetch(range, kCount), pattern(kCount));
  unmap(0);
  EXPECT_EQ(first_pages_access(), ZE_MEMORY_ACCESS_ATTRIBUTE_NONE);
}

TEST_F(VirtualMemory, AReservationThatIsTakenIsMadeElsewhere) {
  void* other = get<void*>(zeVirtualMemReserve, context, range, page);
  EXPECT_TRUE(other < range || other >= at(2));
  ok(zeVirtualMemFree(context, other, page));
}

}  // namespace
}  // namespace calrun::test::ze
