#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Copies : ZeTest {
  // Copies from the middle of one allocation to the middle of another, whose margins must stay as they were.
  void expect_copied(Kind to_kind, Kind from_kind, size_t size) {
    constexpr size_t kMargin = 7;
    Compute scope(device, context);
    const Bytes source = noise(size + 3, 1);
    Bytes expected = noise(size + 2 * kMargin, 2);
    const uint8_t* from = scope.allocate_with(from_kind, source);
    uint8_t* to = scope.allocate_with(to_kind, expected);
    scope.copy_now(to + kMargin, from + 3, size);
    std::memcpy(&expected[kMargin], &source[3], size);
    EXPECT_TRUE(same(contents(to_kind, to, expected.size()), expected))
        << name_of(from_kind) << " to " << name_of(to_kind);
  }
};

// A region of an array of bytes. A depth of 0 makes it flat.
struct Box {
  ze_copy_region_t region;
  uint32_t pitch;
  uint32_t slice_pitch;

  size_t offset(uint32_t x, uint32_t y, uint32_t z) const {
    return (region.originZ + z) * slice_pitch + (region.originY + y) * pitch + region.originX + x;
  }
  uint32_t slices() const { return std::max(region.depth, 1U); }
  // Up to its last byte, and no further.
  size_t extent() const { return offset(region.width, region.height - 1, slices() - 1); }
};

struct RegionCopies : ZeTest {
  void append(void* to, const Box& to_box, const void* from, const Box& from_box, Order order = {}) const {
    ok(zeCommandListAppendMemoryCopyRegion(list, to, &to_box.region, to_box.pitch, to_box.slice_pitch, from,
                                           &from_box.region, from_box.pitch, from_box.slice_pitch, order.signal,
                                           order.waits(), order.wait_list()));
  }

  static void copy_on_host(Bytes& to, const Box& to_box, const Bytes& from, const Box& from_box) {
    for (uint32_t z = 0; z < to_box.slices(); ++z) {
      for (uint32_t y = 0; y < to_box.region.height; ++y) {
        std::memcpy(&to[to_box.offset(0, y, z)], &from[from_box.offset(0, y, z)], to_box.region.width);
      }
    }
  }

  void expect_copied_between_all_kinds(const Box& to_box, const Box& from_box) {
    const Bytes source = noise(from_box.extent(), 1);
    const Bytes before = noise(to_box.extent() + 9, 2);
    Bytes expected = before;
    copy_on_host(expected, to_box, source, from_box);
    for (const Kind from_kind : kAllKinds) {
      for (const Kind to_kind : kAllKinds) {
        uint8_t* to = allocate_with(to_kind, before);
        append(to, to_box, allocate_with(from_kind, source), from_box);
        run();
        EXPECT_TRUE(same(contents(to_kind, to, before.size()), expected))
            << name_of(from_kind) << " to " << name_of(to_kind);
      }
    }
  }
};

TEST_F(Copies, GoBetweenAllKindsOfMemoryAtOddOffsets) {
  for (const size_t size : {1, 13, 4096, 70'001}) {
    for (const Kind from : kAllKinds) {
      for (const Kind to : kAllKinds) expect_copied(to, from, size);
    }
  }
}

TEST_F(Copies, OfMegabytesGoBetweenAllKindsOfMemory) {
  for (const Kind from : kAllKinds) {
    for (const Kind to : kAllKinds) expect_copied(to, from, 2 * kMiB + 5);
  }
}

TEST_F(Copies, EightyMegabytesPassThroughEveryKindOfMemory) {
  const Bytes source = noise(80 * kMiB);
  Bytes result(source.size());
  const uint8_t* from = source.data();
  for (const Kind kind : kDriverKinds) {
    auto* to = allocate<uint8_t>(kind, source.size());
    append_copy(list, to, from, source.size());
    append_barrier(list);
    from = to;
  }
  append_copy(list, result.data(), from, source.size());
  run();
  EXPECT_TRUE(same(result, source));
}

TEST_F(Copies, GoWithinOneAllocationOfEachKind) {
  for (const Kind kind : kAllKinds) {
    int* both = allocate_with(kind, pattern(2 * kCount));
    copy_now(both, both + kCount, kSize);
    EXPECT_EQ(contents(kind, both, kCount), pattern(kCount, kCount)) << name_of(kind);
  }
}

TEST_F(Copies, ReadTheirSourceWhenTheyRun) {
  for (const Kind kind : {Kind::kHost, Kind::kShared}) {
    int* source = allocate_with(kind, Ints(kCount));
    append_copy(list, data, source, kSize);
    std::fill_n(source, kCount, static_cast<int>(kind));
    run();
    EXPECT_EQ(fetch(data, kCount), ints_at(source)) << name_of(kind);
  }
}

TEST_F(Copies, ReachAPeersMemory) {
  ze_device_handle_t peer = all_devices().back();
  if (peer == device || get<ze_bool_t>(zeDeviceCanAccessPeer, device, peer) == 0) GTEST_SKIP() << "no peer";
  Compute other(peer, context);
  int* theirs = other.allocate(Kind::kDevice, kCount);
  copy_now(theirs, data, kSize);
  EXPECT_EQ(other.fetch(theirs, kCount), pattern(kCount));
}

TEST_F(RegionCopies, FlatOnesLeaveTheGapsUntouched) {
  expect_copied_between_all_kinds({{3, 2, 0, 11, 5, 0}, 32, 0}, {{1, 4, 0, 11, 5, 0}, 17, 0});
}

TEST_F(RegionCopies, SolidOnesLeaveTheGapsUntouched) {
  expect_copied_between_all_kinds({{3, 2, 1, 11, 5, 3}, 32, 32 * 9}, {{1, 0, 2, 11, 5, 3}, 16, 16 * 6});
}

TEST_F(RegionCopies, TwoInterleaveInOrdinaryMemory) {
  const Box even = {{0, 0, 0, 8, 16, 0}, 16, 0};
  const Box odd = {{8, 0, 0, 8, 16, 0}, 16, 0};
  const Bytes source = noise(odd.extent());
  const uint8_t* from = allocate_with(Kind::kDevice, source);
  Bytes result(source.size());
  append(result.data(), even, from, even);
  append(result.data(), odd, from, odd);
  run();
  EXPECT_TRUE(same(result, source));
}

TEST_F(RegionCopies, WhatTheHostWritesInTheGapsMeanwhileSurvives) {
  const Box box = {{4, 1, 0, 8, 6, 0}, 16, 0};
  const Bytes source = noise(box.extent(), 1);
  Bytes result(source.size());
  ze_event_handle_t gate = make_gate();
  append(result.data(), box, allocate_with(Kind::kDevice, source), box, {.after = gate});
  submit(queue, list);
  Bytes expected = noise(source.size(), 2);
  std::copy(expected.begin(), expected.end(), result.begin());
  copy_on_host(expected, box, source, box);
  ok(zeEventHostSignal(gate));
  wait_for(queue);
  EXPECT_TRUE(same(result, expected));
}

}  // namespace
}  // namespace calrun::test::ze
