#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Launches : ZeTest {
  // Groups, group size and global offset, each in three dimensions.
  using Geometry = std::vector<uint32_t>;

  Launches() {
    set_arguments(geometry, seen);
    ok(zeKernelSetGroupSize(geometry, 4, 2, 3));
  }

  uint32_t* seen = allocate_with(Kind::kDevice, Geometry(9));
  ze_kernel_handle_t geometry = kernel("geometry");
};

TEST_F(Launches, AKernelWithoutArgumentsSignalsItsEvent) {
  ze_event_handle_t done = make_event();
  append_launch(list, kernel("nothing"), kOneGroup, {.signal = done});
  run();
  EXPECT_EQ(zeEventQueryStatus(done), ZE_RESULT_SUCCESS);
}

TEST_F(Launches, HaveThreeDimensionsWhoseCountsAreTakenAtTheAppend) {
  ze_group_count_t groups = {5, 6, 7};
  ok(zeCommandListAppendLaunchKernel(list, geometry, &groups, nullptr, 0, nullptr));
  groups = kOneGroup;
  run();
  EXPECT_EQ(fetch(seen, 9), (Geometry{5, 6, 7, 4, 2, 3, 0, 0, 0}));
}

TEST_F(Launches, TakeAGlobalOffset) {
  if (!has_extension(driver, ZE_GLOBAL_OFFSET_EXP_NAME)) GTEST_SKIP() << "no " ZE_GLOBAL_OFFSET_EXP_NAME;
  ok(zeKernelSetGlobalOffsetExp(geometry, 10, 20, 30));
  append_launch(list, geometry, {2, 1, 1});
  run();
  EXPECT_EQ(fetch(seen, 9), (Geometry{2, 1, 1, 4, 2, 3, 10, 20, 30}));
}

TEST_F(Launches, ACooperativeOneRunsWithinTheSuggestedCount) {
  const auto group = find_group(device, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS);
  if (!group) GTEST_SKIP() << "no cooperative group";
  const ze_group_count_t groups = {std::min(get<uint32_t>(zeKernelSuggestMaxCooperativeGroupCount, geometry), 4U), 1,
                                   1};
  ASSERT_GT(groups.groupCountX, 0U);
  ze_command_list_handle_t cooperative = make_immediate_list(ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS, group);
  ok(zeCommandListAppendLaunchCooperativeKernel(cooperative, geometry, &groups, nullptr, 0, nullptr));
  EXPECT_EQ(fetch(seen, 9), (Geometry{groups.groupCountX, 1, 1, 4, 2, 3, 0, 0, 0}));
}

TEST_F(Launches, AnIndirectOneReadsItsCountsInEachExecution) {
  for (const Kind kind : kDriverKinds) {
    auto* groups = allocate_with(kind, std::vector{kOneGroup});
    ze_command_list_handle_t indirect = make_list();
    ok(zeCommandListAppendLaunchKernelIndirect(indirect, geometry, groups, nullptr, 0, nullptr));
    ok(zeCommandListClose(indirect));
    for (const uint32_t x : {2, 5}) {
      const ze_group_count_t wanted = {x, 3, 2};
      copy_now(groups, &wanted, sizeof(wanted));
      execute(queue, indirect);
      wait_for(queue);
      EXPECT_EQ(fetch(seen, 9), (Geometry{x, 3, 2, 4, 2, 3, 0, 0, 0})) << name_of(kind);
    }
  }
}

TEST_F(Launches, AMultipleIndirectOneRunsAsManyKernelsAsItsCountSays) {
  std::array kernels = {geometry, kernel("increment"), kernel("fill")};
  int* untouched = allocate_with(Kind::kDevice, pattern(kCount));
  set_arguments(kernels[1], data);
  set_arguments(kernels[2], untouched, -1);
  const auto* groups = allocate_with(Kind::kDevice, std::vector<ze_group_count_t>{{3, 2, 1}, kGroups, kGroups});
  uint32_t* count = allocate_with(Kind::kDevice, std::vector{0U});
  ok(zeCommandListAppendLaunchMultipleKernelsIndirect(list, kernels.size(), kernels.data(), count, groups, nullptr, 0,
                                                      nullptr));
  const uint32_t two = 2;
  copy_now(count, &two, sizeof(two));
  run();
  EXPECT_EQ(fetch(seen, 9), (Geometry{3, 2, 1, 4, 2, 3, 0, 0, 0}));
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
  EXPECT_EQ(fetch(untouched, kCount), pattern(kCount));
}

TEST_F(Launches, ThousandsInOneListEachHaveTheirOwnArguments) {
  constexpr int kLaunches = 3000;
  int* rows = allocate(Kind::kDevice, kLaunches * kCount);
  Ints expected;
  for (int row = 0; row < kLaunches; ++row) {
    fill(list, rows + row * kCount, row);
    expected.resize(expected.size() + kCount, row);
  }
  run();
  EXPECT_TRUE(fetch(rows, expected.size()) == expected);
}

TEST_F(Launches, ThousandsOnAnImmediateListRunInOrder) {
  ze_command_list_handle_t immediate = make_immediate_list(ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  ze_event_handle_t done = make_event();
  for (int round = 0; round < 3000; ++round) {
    increment(immediate, data);
    append_barrier(immediate);
  }
  append_barrier(immediate, {.signal = done});
  wait_for(done);
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 3000));
}

}  // namespace
}  // namespace calrun::test::ze
