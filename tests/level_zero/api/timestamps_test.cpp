#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Stamp = ze_kernel_timestamp_result_t;

struct Timestamps : ZeTest {
  // Counters wrap, so the later of two values is the one less than half a turn ahead.
  static bool in_order(uint64_t earlier, uint64_t later, uint32_t valid_bits) {
    return ((later - earlier) >> (valid_bits - 1) & 1) == 0;
  }
  bool kernel_order(uint64_t earlier, uint64_t later) const {
    return in_order(earlier, later, properties_of(device).kernelTimestampValidBits);
  }
  bool global_order(uint64_t earlier, uint64_t later) const {
    return in_order(earlier, later, properties_of(device).timestampValidBits);
  }

  static Stamp stamp_of(ze_event_handle_t event) { return get<Stamp>(zeEventQueryKernelTimestamp, event); }
  static std::array<uint64_t, 4> values(const Stamp& stamp) {
    return {stamp.global.kernelStart, stamp.global.kernelEnd, stamp.context.kernelStart, stamp.context.kernelEnd};
  }

  void append_two_launches() {
    increment(list, data, {.signal = events[0]});
    increment(list, data, {.signal = events[1], .after = events[0]});
  }

  ze_event_pool_handle_t pool = make_pool(2, ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP);
  std::array<ze_event_handle_t, 2> events = {make_event(pool, 0), make_event(pool, 1)};
};

TEST_F(Timestamps, AnEventNotSignalledHasNoneAndLeavesTheResultAlone) {
  Stamp stamp = {{1, 2}, {3, 4}};
  EXPECT_EQ(zeEventQueryKernelTimestamp(events[0], &stamp), ZE_RESULT_NOT_READY);
  EXPECT_EQ(values(stamp), values({{1, 2}, {3, 4}}));
}

TEST_F(Timestamps, ThoseOfKernelsFollowTheirOrder) {
  append_two_launches();
  run();
  const auto first = stamp_of(events[0]).global;
  const auto second = stamp_of(events[1]).global;
  EXPECT_TRUE(kernel_order(first.kernelStart, first.kernelEnd));
  EXPECT_TRUE(kernel_order(first.kernelEnd, second.kernelStart));
  EXPECT_TRUE(kernel_order(second.kernelStart, second.kernelEnd));
  EXPECT_NE(first.kernelStart, second.kernelEnd);
}

TEST_F(Timestamps, AReusedEventGetsNewOnes) {
  increment(list, data, {.signal = events[0]});
  submit(queue, list);
  wait_for(queue);
  const Stamp before = stamp_of(events[0]);
  ok(zeEventHostReset(events[0]));
  execute(queue, list);
  wait_for(events[0]);
  EXPECT_NE(values(stamp_of(events[0])), values(before));
}

TEST_F(Timestamps, ACopyToOrdinaryMemoryHasThemAndIsInPlaceWhenTheyAre) {
  int* out = allocate(Kind::kOrdinary, kCount);
  append_copy(list, out, data, kSize, {.signal = events[0]});
  submit(queue, list);
  Stamp stamp{};
  ok(poll([&] { return zeEventQueryKernelTimestamp(events[0], &stamp); }));
  EXPECT_EQ(ints_at(out), pattern(kCount));
  EXPECT_TRUE(kernel_order(stamp.global.kernelStart, stamp.global.kernelEnd));
}

TEST_F(Timestamps, AnAppendedQueryWritesWhatTheHostIsTold) {
  auto* stamps = allocate_with(Kind::kHost, std::vector<Stamp>(2));
  append_two_launches();
  ok(zeCommandListAppendQueryKernelTimestamps(list, 2, events.data(), stamps, nullptr, nullptr, 1, &events[1]));
  run();
  EXPECT_EQ(values(stamps[0]), values(stamp_of(events[0])));
  EXPECT_EQ(values(stamps[1]), values(stamp_of(events[1])));
}

TEST_F(Timestamps, AnAppendedQueryHonoursItsOffsets) {
  auto* on_device = allocate_with(Kind::kDevice, std::vector<Stamp>(3));
  const size_t* offsets = allocate_with(Kind::kHost, std::vector<size_t>{2 * sizeof(Stamp), 0});
  append_two_launches();
  ok(zeCommandListAppendQueryKernelTimestamps(list, 2, events.data(), on_device, offsets, nullptr, 1, &events[1]));
  run();
  const auto stamps = fetch(on_device, 3);
  EXPECT_EQ(values(stamps[0]), values(stamp_of(events[1])));
  EXPECT_EQ(values(stamps[1]), values({}));
  EXPECT_EQ(values(stamps[2]), values(stamp_of(events[0])));
}

TEST_F(Timestamps, GlobalOnesAreWrittenInOrderToEachKindOfMemory) {
  for (const Kind kind : kDriverKinds) {
    uint64_t* memory = allocate_with(kind, std::vector<uint64_t>(2));
    ok(zeCommandListAppendWriteGlobalTimestamp(list, memory, nullptr, 0, nullptr));
    append_barrier(list);
    increment(list, data);
    append_barrier(list);
    ok(zeCommandListAppendWriteGlobalTimestamp(list, memory + 1, nullptr, 0, nullptr));
    run();
    const auto written = contents(kind, memory, 2);
    EXPECT_NE(written[0], written[1]) << name_of(kind);
    EXPECT_TRUE(global_order(written[0], written[1])) << name_of(kind);
  }
}

TEST_F(Timestamps, TheClocksOfHostAndDeviceAdvance) {
  std::array<uint64_t, 2> on_host{};
  std::array<uint64_t, 2> on_device{};
  ok(zeDeviceGetGlobalTimestamps(device, &on_host[0], &on_device[0]));
  linger();
  ok(zeDeviceGetGlobalTimestamps(device, &on_host[1], &on_device[1]));
  EXPECT_LT(on_host[0], on_host[1]);
  EXPECT_NE(on_device[0], on_device[1]);
  EXPECT_TRUE(global_order(on_device[0], on_device[1]));
}

}  // namespace
}  // namespace calrun::test::ze
