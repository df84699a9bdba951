#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Ipc : ZeTest {
  bool offers(ze_ipc_property_flag_t flag) const {
    return (get<ze_driver_ipc_properties_t>(zeDriverGetIpcProperties, driver).flags & flag) != 0;
  }
  int* open(const void* exported) const {
    const auto handle = get<ze_ipc_mem_handle_t>(zeMemGetIpcHandle, context, exported);
    return static_cast<int*>(get<void*>(zeMemOpenIpcHandle, context, device, handle, 0));
  }
};

TEST_F(Ipc, OpenedMemoryIsTheSameMemoryAndClosingLeavesTheOriginal) {
  if (!offers(ZE_IPC_PROPERTY_FLAG_MEMORY)) GTEST_SKIP() << "no IPC of memory";
  int* opened = open(data);
  EXPECT_EQ(fetch(opened, kCount), pattern(kCount));
  increment(list, opened);
  run();
  ok(zeMemCloseIpcHandle(context, opened));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Ipc, OpenedMemoryIsDeviceMemoryWithARange) {
  if (!offers(ZE_IPC_PROPERTY_FLAG_MEMORY)) GTEST_SKIP() << "no IPC of memory";
  int* opened = open(data);
  auto properties = blank<ze_memory_allocation_properties_t>();
  ok(zeMemGetAllocProperties(context, opened + 1, &properties, nullptr));
  EXPECT_EQ(properties.type, ZE_MEMORY_TYPE_DEVICE);
  void* base = nullptr;
  EXPECT_GE(get<size_t>(zeMemGetAddressRange, context, opened + 1, &base), kSize);
  EXPECT_EQ(base, opened);
  ok(zeMemCloseIpcHandle(context, opened));
}

TEST_F(Ipc, EventsOfAnOpenedPoolShareTheirStateWithTheOriginals) {
  if (!offers(ZE_IPC_PROPERTY_FLAG_EVENT_POOL)) GTEST_SKIP() << "no IPC of event pools";
  ze_event_pool_handle_t pool = make_pool(2, ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_IPC);
  ze_event_handle_t original = make_event(pool, 1);
  const auto handle = get<ze_ipc_event_pool_handle_t>(zeEventPoolGetIpcHandle, pool);
  auto* opened =
      keep(get<ze_event_pool_handle_t>(zeEventPoolOpenIpcHandle, context, handle), zeEventPoolCloseIpcHandle);
  ze_event_handle_t twin = make_event(opened, 1);
  EXPECT_EQ(zeEventQueryStatus(twin), ZE_RESULT_NOT_READY);
  ok(zeEventHostSignal(original));
  EXPECT_EQ(zeEventQueryStatus(twin), ZE_RESULT_SUCCESS);
  ok(zeEventHostReset(twin));
  EXPECT_EQ(zeEventQueryStatus(twin), ZE_RESULT_NOT_READY);
  ok(zeCommandListAppendSignalEvent(list, twin));
  submit(queue, list);
  EXPECT_EQ(poll([&] { return zeEventQueryStatus(original); }), ZE_RESULT_SUCCESS);
}

}  // namespace
}  // namespace calrun::test::ze
