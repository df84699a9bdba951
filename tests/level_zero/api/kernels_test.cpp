#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

struct Kernels : ZeTest {
  // A kernel that adds up 1 + 2^40 - 3 + 10 + 20 + 30 + 40 into `sum`.
  ze_kernel_handle_t mixed_with_arguments() {
    ze_kernel_handle_t mixed = kernel("mixed");
    set_arguments(mixed, char{1}, int64_t{1} << 40, int16_t{-3}, std::array{10, 20, 30, 40}, sum);
    ok(zeKernelSetGroupSize(mixed, 1, 1, 1));
    return mixed;
  }
  int64_t sum_from(ze_kernel_handle_t mixed) const {
    append_launch(list, mixed, kOneGroup);
    run();
    return *sum;
  }

  static constexpr int64_t kSum = (int64_t{1} << 40) + 98;
  int64_t* sum = allocate<int64_t>(Kind::kHost, 1);
};

TEST_F(Kernels, ArgumentsOfMixedSizesArriveAndStayUntilChanged) {
  ze_kernel_handle_t mixed = mixed_with_arguments();
  EXPECT_EQ(sum_from(mixed), kSum);
  const int16_t other = 7;
  ok(zeKernelSetArgumentValue(mixed, 2, sizeof(other), &other));
  EXPECT_EQ(sum_from(mixed), kSum + 10);
}

TEST_F(Kernels, ALaunchKeepsTheArgumentsAndGroupSizeOfItsAppend) {
  ze_kernel_handle_t filler = kernel("fill");
  int* second = allocate(Kind::kDevice, kCount);
  set_arguments(filler, data, 1);
  append_launch(list, filler, kGroups);
  set_arguments(filler, second, 2);
  append_launch(list, filler, kGroups);
  set_arguments(filler, data, 3);
  ok(zeKernelSetGroupSize(filler, 1, 1, 1));
  run();
  EXPECT_EQ(fetch(data, kCount), Ints(kCount, 1));
  EXPECT_EQ(fetch(second, kCount), Ints(kCount, 2));
}

TEST_F(Kernels, TwoOfOneNameHaveTheirOwnArguments) {
  const std::array fillers = {kernel("fill"), kernel("fill")};
  int* both = allocate(Kind::kDevice, 2 * kCount);
  set_arguments(fillers[0], both, 1);
  set_arguments(fillers[1], both + kCount, 2);
  for (ze_kernel_handle_t filler : fillers) append_launch(list, filler, kGroups);
  run();
  EXPECT_EQ(fetch(both, kCount), Ints(kCount, 1));
  EXPECT_EQ(fetch(both + kCount, kCount), Ints(kCount, 2));
}

TEST_F(Kernels, APointerArgumentIsMadeNullAndSetAgain) {
  ze_kernel_handle_t incrementer = kernel("increment");
  const int* none = nullptr;
  set_arguments(incrementer, data);
  EXPECT_EQ(zeKernelSetArgumentValue(incrementer, 0, sizeof(none), nullptr), ZE_RESULT_SUCCESS);
  // Drivers differ in whether they take the address of a null pointer too.
  EXPECT_EQ(zeKernelSetArgumentValue(incrementer, 0, sizeof(none), &none),
            zeKernelSetArgumentValue(kernel("increment"), 0, sizeof(none), &none));
  set_arguments(incrementer, data);
  append_launch(list, incrementer, kGroups);
  run();
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Kernels, ALocalArgumentIsMemoryOfEachGroup) {
  ze_kernel_handle_t reverse = kernel("reverse_group");
  set_arguments(reverse, data);
  ok(zeKernelSetArgumentValue(reverse, 1, kGroupSize * sizeof(int), nullptr));
  append_launch(list, reverse, kGroups);
  run();
  Ints expected = pattern(kCount);
  for (auto group = expected.begin(); group != expected.end(); group += kGroupSize)
    std::reverse(group, group + kGroupSize);
  EXPECT_EQ(fetch(data, kCount), expected);
}

TEST_F(Kernels, ABadArgumentIndexIsRefusedBeforeAndAfterGoodCalls) {
  const int value = 0;
  const auto set_sixth = [&](ze_kernel_handle_t mixed) {
    return zeKernelSetArgumentValue(mixed, 5, sizeof(value), &value);
  };
  const ze_result_t refusal = set_sixth(kernel("mixed"));
  EXPECT_TRUE(refusal == ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX || refusal == ZE_RESULT_ERROR_INVALID_ARGUMENT)
      << name_of(refusal);
  ze_kernel_handle_t mixed = mixed_with_arguments();
  EXPECT_EQ(set_sixth(mixed), refusal);
  EXPECT_EQ(set_sixth(mixed), refusal);
  EXPECT_EQ(sum_from(mixed), kSum);
}

// Drivers differ in which wrong sizes they notice, and in the code.
TEST_F(Kernels, ABadArgumentSizeGetsTheSameAnswerBeforeAndAfterGoodCalls) {
  const std::array<int, 8> value{};
  for (const size_t size : {0, 2, 32}) {
    const ze_result_t fresh = zeKernelSetArgumentValue(kernel("mixed"), 1, size, value.data());
    EXPECT_TRUE(size > 0 || fresh != ZE_RESULT_SUCCESS);
    EXPECT_EQ(zeKernelSetArgumentValue(mixed_with_arguments(), 1, size, value.data()), fresh) << size;
  }
}

TEST_F(Kernels, AGroupThatIsTooLargeIsRefusedAlsoAfterAGoodOne) {
  const auto limits = get<ze_device_compute_properties_t>(zeDeviceGetComputeProperties, device);
  ze_kernel_handle_t filler = kernel("fill");
  EXPECT_EQ(zeKernelSetGroupSize(filler, limits.maxTotalGroupSize, 2, 1), ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
  EXPECT_EQ(zeKernelSetGroupSize(filler, kGroupSize, 1, 1), ZE_RESULT_SUCCESS);
}

TEST_F(Kernels, ASuggestedGroupSizeDividesTheWorkAndIsAccepted) {
  ze_kernel_handle_t filler = kernel("fill");
  for (const auto& [x, y, z] : {std::array{1U << 20, 1U, 1U}, std::array{60U, 14U, 9U}, std::array{1U, 1U, 1U}}) {
    std::array<uint32_t, 3> size{};
    ok(zeKernelSuggestGroupSize(filler, x, y, z, &size[0], &size[1], &size[2]));
    ASSERT_EQ(zeKernelSetGroupSize(filler, size[0], size[1], size[2]), ZE_RESULT_SUCCESS);
    EXPECT_EQ(x % size[0] + y % size[1] + z % size[2], 0U);
  }
}

TEST_F(Kernels, TellTheirNamesAndCountTheirArguments) {
  for (const auto& [name, arguments] : {std::pair{"nothing", 0U}, {"add", 3U}, {"mixed", 5U}, {"reverse_group", 2U}}) {
    ze_kernel_handle_t each = kernel(name);
    const auto letters = get_all<char, size_t>(zeKernelGetName, each);
    EXPECT_EQ(letters, std::vector(name, name + std::strlen(name) + 1));
    const auto properties = get<ze_kernel_properties_t>(zeKernelGetProperties, each);
    EXPECT_EQ(properties.numKernelArgs, arguments);
    EXPECT_EQ(properties.requiredGroupSizeX, 0U);
  }
}

TEST_F(Kernels, AChainOfPropertiesTellsThePreferredMultiple) {
  auto preferred = blank<ze_kernel_preferred_group_size_properties_t>();
  auto properties = blank<ze_kernel_properties_t>();
  properties.pNext = &preferred;
  ok(zeKernelGetProperties(kernel("add"), &properties));
  EXPECT_EQ(properties.pNext, &preferred);
  EXPECT_GT(preferred.preferredMultiple, 0U);
}

TEST_F(Kernels, IndirectAccessReachesEachKindThroughPointersInMemory) {
  constexpr ze_kernel_indirect_access_flags_t kAll = ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST |
                                                     ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE |
                                                     ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
  ze_kernel_handle_t follow = kernel("follow");
  EXPECT_EQ(get<ze_kernel_indirect_access_flags_t>(zeKernelGetIndirectAccess, follow), 0U);
  ok(zeKernelSetIndirectAccess(follow, kAll));
  EXPECT_EQ(get<ze_kernel_indirect_access_flags_t>(zeKernelGetIndirectAccess, follow), kAll);
  std::vector<int*> targets;
  targets.reserve(kDriverKinds.size());
  for (const Kind kind : kDriverKinds) targets.push_back(allocate_with(kind, pattern(kCount, 500)));
  int** table = allocate<int*>(Kind::kShared, kCount);
  for (uint32_t index = 0; index < kCount; ++index) table[index] = targets[index % targets.size()] + index;
  set_arguments(follow, table, data);
  append_launch(list, follow, kGroups);
  run();
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 500));
}

}  // namespace
}  // namespace calrun::test::ze
