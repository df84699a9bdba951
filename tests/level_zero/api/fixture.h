#pragma once

// These tests use only the Level Zero API, and assert only what its specification promises, with one addition that
// programs rely on: copies take ordinary host memory. They run bare and forwarded, on the test driver and on a GPU.
// Suites named Forwarded* are left out of the bare run: they show what calrun refuses.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "tests/level_zero/support/compute.h"

// For GoogleTest, which looks beside the type.
void PrintTo(ze_result_t result, std::ostream* out);

namespace calrun::test::ze {

// How many ints most tests work on.
inline constexpr uint32_t kCount = 4 * kGroupSize;
inline constexpr size_t kSize = kCount * sizeof(int);
inline constexpr ze_group_count_t kGroups = {kCount / kGroupSize, 1, 1};
inline constexpr ze_group_count_t kOneGroup = {1, 1, 1};
inline constexpr size_t kMiB = size_t{1} << 20;
// A time-out for what cannot complete, in nanoseconds.
inline constexpr uint64_t kMoment = 2'000'000;

inline constexpr std::array kDriverKinds = {Kind::kDevice, Kind::kHost, Kind::kShared};
inline constexpr std::array kAllKinds = {Kind::kDevice, Kind::kHost, Kind::kShared, Kind::kOrdinary};

// A fresh queue and list, and kCount ints on the device that rise from 0. All tests share the context and the modules,
// which are slow to build.
class ZeTest : public ::testing::Test, public Compute {
 public:
  ZeTest();
  ~ZeTest() override;

  static ze_module_handle_t module(const std::string& name);
  // A new one, from basic.spv.
  ze_kernel_handle_t kernel(const char* name);

  // Launches on kCount ints.
  void increment(ze_command_list_handle_t on, int* ints, Order order = {});
  void fill(ze_command_list_handle_t on, int* ints, int value, Order order = {});
  // What is appended afterwards waits until the host signals the event that this returns.
  ze_event_handle_t hold(ze_command_list_handle_t held);

  // Reads through the device only what the host cannot read itself.
  template <class T>
  std::vector<T> contents(Kind kind, const T* memory, size_t count) const {
    return kind == Kind::kDevice ? fetch(memory, count) : std::vector<T>(memory, memory + count);
  }
  // The copy-only group if there is one. Its queues make progress while a compute queue waits.
  std::optional<uint32_t> copy_only_group() const;
  // The devices, each followed by its sub-devices.
  Devices all_devices() const;

  int* data = allocate_with(Kind::kDevice, pattern(kCount));

 private:
  ze_kernel_handle_t increment_ = nullptr;
  ze_kernel_handle_t fill_ = nullptr;
};

// Signals an event from another thread, so that this one can make a call that waits.
class SignalSoon {
 public:
  explicit SignalSoon(ze_event_handle_t event);
  // True from just before the signal.
  bool has_begun() const { return begun_; }

 private:
  std::atomic<bool> begun_ = false;
  std::jthread thread_;
};

inline Ints ints_at(const int* host) { return {host, host + kCount}; }

// Names the first byte that differs, where EXPECT_EQ would print megabytes.
::testing::AssertionResult same(std::span<const uint8_t> actual, std::span<const uint8_t> expected);

// Gives work that should be held back the chance to run. No passing result depends on the time.
void linger();
// Repeats a query while it says ZE_RESULT_NOT_READY. The limit only turns a hang into a failure.
ze_result_t poll(const std::function<ze_result_t()>& query);

// A link whose type no version of the API has given out.
ze_base_properties_t unknown_link(void* next = nullptr);

}  // namespace calrun::test::ze
