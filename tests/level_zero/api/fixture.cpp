#include "tests/level_zero/api/fixture.h"

#include <chrono>
#include <map>

void PrintTo(ze_result_t result, std::ostream* out) { *out << calrun::test::ze::name_of(result); }

namespace calrun::test::ze {
namespace {

struct Common : Compute {
  std::map<std::string, ze_module_handle_t> modules;
};

Common& common() {
  // Never destroyed, because a driver may be gone when static destructors run.
  static auto* const instance = new Common;
  return *instance;
}

}  // namespace

ZeTest::ZeTest() : Compute(common().device, common().context) {}

ZeTest::~ZeTest() { EXPECT_EQ(release(), ZE_RESULT_SUCCESS); }

ze_module_handle_t ZeTest::module(const std::string& name) {
  ze_module_handle_t& loaded = common().modules[name];
  if (loaded == nullptr) loaded = common().load_module(name);
  return loaded;
}

ze_kernel_handle_t ZeTest::kernel(const char* name) { return make_kernel(module("basic.spv"), name); }

void ZeTest::increment(ze_command_list_handle_t on, int* ints, Order order) {
  if (increment_ == nullptr) increment_ = kernel("increment");
  set_arguments(increment_, ints);
  append_launch(on, increment_, kGroups, order);
}

void ZeTest::fill(ze_command_list_handle_t on, int* ints, int value, Order order) {
  if (fill_ == nullptr) fill_ = kernel("fill");
  set_arguments(fill_, ints, value);
  append_launch(on, fill_, kGroups, order);
}

ze_event_handle_t ZeTest::hold(ze_command_list_handle_t held) {
  ze_event_handle_t gate = make_gate();
  append_barrier(held, {.after = gate});
  return gate;
}

std::optional<uint32_t> ZeTest::copy_only_group() const {
  return find_group(device, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE);
}

Devices ZeTest::all_devices() const {
  Devices all;
  for (ze_device_handle_t root : devices_of(driver)) {
    all.push_back(root);
    for (ze_device_handle_t tile : sub_devices_of(root)) all.push_back(tile);
  }
  return all;
}

SignalSoon::SignalSoon(ze_event_handle_t event)
    : thread_([this, event] {
        linger();
        begun_ = true;
        EXPECT_EQ(zeEventHostSignal(event), ZE_RESULT_SUCCESS);
      }) {}

::testing::AssertionResult same(std::span<const uint8_t> actual, std::span<const uint8_t> expected) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the sizes differ";
  if (std::memcmp(actual.data(), expected.data(), actual.size()) == 0) return ::testing::AssertionSuccess();
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return ::testing::AssertionFailure() << "byte " << got - actual.begin() << " of " << actual.size() << " is " << +*got
                                       << ", not " << +*wanted;
}

void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

ze_result_t poll(const std::function<ze_result_t()>& query) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(kPatience);
  for (;; std::this_thread::yield()) {
    const ze_result_t result = query();
    if (result != ZE_RESULT_NOT_READY || std::chrono::steady_clock::now() > deadline) return result;
  }
}

ze_base_properties_t unknown_link(void* next) { return {static_cast<ze_structure_type_t>(0x76543), next}; }

}  // namespace calrun::test::ze
