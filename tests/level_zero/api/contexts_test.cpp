#include "tests/level_zero/api/fixture.h"

namespace calrun::test::ze {
namespace {

using Contexts = ZeTest;

Ints increment_in(Compute& compute, ze_module_handle_t basic, const Ints& values) {
  int* ints = compute.allocate_with(Kind::kDevice, values);
  ze_kernel_handle_t kernel = compute.make_kernel(basic, "increment");
  set_arguments(kernel, ints);
  append_launch(compute.list, kernel, kGroups);
  compute.run();
  return compute.fetch(ints, kCount);
}

TEST_F(Contexts, ASecondOneComputesAndItsEndLeavesTheFirstWhole) {
  Compute second(device);
  EXPECT_EQ(zeContextGetStatus(second.context), ZE_RESULT_SUCCESS);
  EXPECT_EQ(increment_in(second, second.load_module("basic.spv"), pattern(kCount, 5)), pattern(kCount, 6));
  EXPECT_EQ(second.release(), ZE_RESULT_SUCCESS);
  increment(list, data);
  run();
  EXPECT_EQ(fetch(data, kCount), pattern(kCount, 1));
}

TEST_F(Contexts, OneForChosenDevicesServesThem) {
  Devices chosen = {devices_of(driver).back()};
  const auto description = blank<ze_context_desc_t>();
  ze_context_handle_t narrow =
      keep(get<ze_context_handle_t>(zeContextCreateEx, driver, &description, 1, chosen.data()), zeContextDestroy);
  Compute compute(chosen[0], narrow);
  EXPECT_EQ(compute.fetch(compute.allocate_with(Kind::kDevice, pattern(kCount, 9)), kCount), pattern(kCount, 9));
}

TEST_F(Contexts, OneSpansAllDevicesAndTheyShareItsHostMemory) {
  int* common = allocate_with(Kind::kHost, pattern(kCount, 3));
  for (ze_device_handle_t each : all_devices()) {
    Compute compute(each, context);
    int* own = compute.allocate(Kind::kDevice, kCount);
    compute.copy_now(own, common, kSize);
    EXPECT_EQ(compute.fetch(own, kCount), pattern(kCount, 3));
  }
}

TEST_F(Contexts, SubDevicesRunTheModulesOfTheirParent) {
  if (sub_devices_of(device).empty()) GTEST_SKIP() << "no sub-devices";
  for (ze_device_handle_t tile : sub_devices_of(device)) {
    Compute compute(tile, context);
    EXPECT_EQ(increment_in(compute, module("basic.spv"), pattern(kCount)), pattern(kCount, 1));
  }
}

TEST_F(Contexts, MemoryOfEachKindIsCopiedFromAnother) {
  Compute other(device);
  for (const Kind kind : kDriverKinds) {
    const Ints values = pattern(kCount, 10 + static_cast<int>(kind));
    const int* theirs = other.allocate_with(kind, values);
    ok(zeCommandListAppendMemoryCopyFromContext(list, data, other.context, theirs, kSize, nullptr, 0, nullptr));
    run();
    EXPECT_EQ(fetch(data, kCount), values) << name_of(kind);
  }
}

TEST_F(Contexts, ThreadsWorkInOneAtTheSameTime) {
  ze_module_handle_t basic = module("basic.spv");
  std::array<std::jthread, 4> threads;
  for (int first = 0; std::jthread & thread : threads) {
    thread = std::jthread([&, own = first += 1000] {
      Compute compute(device, context);
      for (int round = own; round < own + 10; ++round) {
        EXPECT_EQ(increment_in(compute, basic, pattern(kCount, round)), pattern(kCount, round + 1));
      }
    });
  }
}

}  // namespace
}  // namespace calrun::test::ze
