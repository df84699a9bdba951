#include <set>

#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Memory : ZeTest {
  ze_memory_allocation_properties_t describe(const void* pointer, ze_device_handle_t* owner = nullptr) const {
    auto properties = blank<ze_memory_allocation_properties_t>();
    ok(zeMemGetAllocProperties(context, pointer, &properties, owner));
    return properties;
  }
  int* free_later(void* memory) {
    defer([this, memory] { return zeMemFree(context, memory); });
    return static_cast<int*>(memory);
  }

  ze_device_mem_alloc_desc_t on_device = blank<ze_device_mem_alloc_desc_t>();
  ze_host_mem_alloc_desc_t on_host = blank<ze_host_mem_alloc_desc_t>();
};

using Residency = ZeTest;

TEST_F(Memory, OneKernelUsesAllThreeKinds) {
  const float* left = allocate_with(Kind::kHost, std::vector(kCount, 1.5F));
  const float* right = allocate_with(Kind::kDevice, std::vector(kCount, 2.25F));
  auto* sums = allocate<float>(Kind::kShared, kCount);
  ze_kernel_handle_t add = kernel("add");
  set_arguments(add, left, right, sums);
  append_launch(list, add, kGroups);
  run();
  EXPECT_EQ(contents(Kind::kShared, sums, kCount), std::vector(kCount, 3.75F));
}

TEST_F(Memory, HostAndKernelTakeTurnsInsideHostAndSharedMemory) {
  for (const Kind kind : {Kind::kHost, Kind::kShared}) {
    int* inside = allocate_with(kind, Ints(kMiB)) + 300'001;
    for (int round = 0; round < 10; ++round) {
      for (int& value : std::span(inside, kCount)) value += 10;
      increment(list, inside);
      run();
    }
    EXPECT_EQ(ints_at(inside), Ints(kCount, 110)) << name_of(kind);
  }
}

TEST_F(Memory, SharedMemoryNeedsNoDevice) {
  int* shared = free_later(get<void*>(zeMemAllocShared, context, &on_device, &on_host, kSize, 0, nullptr));
  fill(list, shared, 3);
  run();
  EXPECT_EQ(ints_at(shared), Ints(kCount, 3));
  EXPECT_EQ(describe(shared).type, ZE_MEMORY_TYPE_SHARED);
}

TEST_F(Memory, FlagsAndRelaxedLimitsChangeNoResult) {
  auto relaxed = blank<ze_relaxed_allocation_limits_exp_desc_t>();
  relaxed.flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
  if (has_extension(driver, ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME)) on_device.pNext = &relaxed;
  on_device.flags = ZE_DEVICE_MEM_ALLOC_FLAG_BIAS_UNCACHED;
  on_host.flags = ZE_HOST_MEM_ALLOC_FLAG_BIAS_WRITE_COMBINED;
  for (int* memory : {free_later(get<void*>(zeMemAllocDevice, context, &on_device, kSize, 0, device)),
                      free_later(get<void*>(zeMemAllocHost, context, &on_host, kSize, 0)),
                      free_later(get<void*>(zeMemAllocShared, context, &on_device, &on_host, kSize, 0, device))}) {
    fill(list, memory, 4);
    run();
    EXPECT_EQ(fetch(memory, kCount), Ints(kCount, 4));
  }
}

// A driver may skip the link or refuse the call.
TEST_F(Memory, AnUnknownLinkInADescriptionDoesNoHarm) {
  const ze_base_properties_t link = unknown_link();
  on_device.pNext = &link;
  void* memory = nullptr;
  if (zeMemAllocDevice(context, &on_device, kSize, 0, device, &memory) == ZE_RESULT_SUCCESS) data = free_later(memory);
  fill(list, data, 5);
  run();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 5));
}

TEST_F(Memory, IsAlignedAsAskedFor) {
  for (const Kind kind : kDriverKinds) {
    for (const size_t alignment : {1, 8, 256, 4096, 65536}) {
      void* memory = nullptr;
      ok(try_allocate(kind, 3, alignment, &memory));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(free_later(memory)) % alignment, 0U) << name_of(kind);
    }
  }
}

TEST_F(Memory, BadSizesAndAlignmentsAreRefused) {
  for (const Kind kind : kDriverKinds) {
    SCOPED_TRACE(name_of(kind));
    void* memory = nullptr;
    EXPECT_EQ(try_allocate(kind, 0, 0, &memory), ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    EXPECT_EQ(try_allocate(kind, kSize, 24, &memory), ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
    for (const size_t huge : {size_t{1} << 60, SIZE_MAX})
      EXPECT_NE(try_allocate(kind, huge, 0, &memory), ZE_RESULT_SUCCESS);
  }
}

TEST_F(Memory, PropertiesTellTheKindAndTheOwnerOfAnyByte) {
  std::set<uint64_t> ids;
  for (const auto& [kind, type] : {std::pair{Kind::kDevice, ZE_MEMORY_TYPE_DEVICE},
                                   {Kind::kHost, ZE_MEMORY_TYPE_HOST},
                                   {Kind::kShared, ZE_MEMORY_TYPE_SHARED}}) {
    SCOPED_TRACE(name_of(kind));
    const auto* memory = allocate<uint8_t>(kind, 10'000);
    ze_device_handle_t owner = nullptr;
    const auto properties = describe(memory + 9'999, &owner);
    EXPECT_EQ(properties.type, type);
    EXPECT_EQ(owner, kind == Kind::kHost ? nullptr : device);
    EXPECT_EQ(properties.id, describe(memory).id);
    EXPECT_TRUE(ids.insert(properties.id).second);
  }
}

TEST_F(Memory, DeviceMemoryNamesTheDeviceOrSubDeviceThatOwnsIt) {
  for (ze_device_handle_t each : all_devices()) {
    ze_device_handle_t owner = nullptr;
    describe(free_later(get<void*>(zeMemAllocDevice, context, &on_device, kSize, 0, each)), &owner);
    EXPECT_EQ(owner, each);
  }
}

TEST_F(Memory, OrdinaryMemoryIsOfUnknownKindEvenAfterACopy) {
  int* ordinary = allocate(Kind::kOrdinary, kCount);
  EXPECT_EQ(describe(ordinary).type, ZE_MEMORY_TYPE_UNKNOWN);
  copy_now(ordinary, data, kSize);
  EXPECT_EQ(describe(ordinary).type, ZE_MEMORY_TYPE_UNKNOWN);
  // The specification names no code for this, but there is no range to give.
  void* base = nullptr;
  EXPECT_TRUE(zeMemGetAddressRange(context, ordinary, &base, nullptr) != ZE_RESULT_SUCCESS || base == nullptr);
}

TEST_F(Memory, TheAddressRangeIsFoundFromAnyByte) {
  for (const Kind kind : kDriverKinds) {
    SCOPED_TRACE(name_of(kind));
    const auto* memory = allocate<uint8_t>(kind, 10'000);
    for (const size_t offset : {0, 5'000, 9'999}) {
      void* base = nullptr;
      ok(zeMemGetAddressRange(context, memory + offset, &base, nullptr));
      EXPECT_EQ(base, memory);
      EXPECT_GE(get<size_t>(zeMemGetAddressRange, context, memory + offset, nullptr), 10'000U);
    }
  }
}

TEST_F(Memory, FreeingSomeLeavesTheOthersWhole) {
  for (const Kind kind : kDriverKinds) {
    std::vector<int*> kept;
    for (int index = 0; index < 50; ++index) {
      void* passing = nullptr;
      ok(try_allocate(kind, kSize * (index + 1), 0, &passing));
      kept.push_back(allocate_with(kind, pattern(kCount, index)));
      copy_now(passing, data, kSize);
      ok(zeMemFree(context, passing));
    }
    for (int index = 0; index < 50; ++index) ASSERT_EQ(contents(kind, kept[index], kCount), pattern(kCount, index));
  }
}

TEST_F(Memory, ABlockingFreeWaitsForTheWorkThatUsesIt) {
  if (!has_extension(driver, ZE_MEMORY_FREE_POLICIES_EXT_NAME)) GTEST_SKIP() << "no " ZE_MEMORY_FREE_POLICIES_EXT_NAME;
  auto description = blank<ze_memory_free_ext_desc_t>();
  description.freePolicy = ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE;
  auto* host = static_cast<int*>(get<void*>(zeMemAllocHost, context, &on_host, kSize, 0));
  std::fill_n(host, kCount, 6);
  ze_event_handle_t gate = make_gate();
  append_copy(list, data, host, kSize, {.after = gate});
  submit(queue, list);
  const SignalSoon signal(gate);
  ok(zeMemFreeExt(context, &description, host));
  EXPECT_TRUE(signal.has_begun());
  wait_for(queue);
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 6));
}

TEST_F(Residency, ResidentMemoryIsReachedThroughStoredPointersAndSurvivesEviction) {
  ze_kernel_handle_t follow = kernel("follow");
  for (const Kind kind : kDriverKinds) {
    const Ints values = pattern(kCount, 10 + static_cast<int>(kind));
    int* target = allocate_with(kind, values);
    int** table = allocate<int*>(Kind::kHost, kCount);
    for (uint32_t index = 0; index < kCount; ++index) table[index] = target + index;
    ok(zeContextMakeMemoryResident(context, device, target, kSize));
    set_arguments(follow, table, data);
    append_launch(list, follow, kGroups);
    run();
    ok(zeContextEvictMemory(context, device, target, kSize));
    EXPECT_EQ(fetch(data, kCount), values) << name_of(kind);
    EXPECT_EQ(contents(kind, target, kCount), values) << name_of(kind);
  }
}

}  // namespace
}  // namespace calrun::test::ze
