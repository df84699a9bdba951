#pragma once

// What a client asks of the service, beyond a worker.

#include <array>
#include <cstdint>
#include <string_view>

namespace calrun {

enum class Priority : uint8_t { kLow, kNormal, kHigh };
inline constexpr std::array<std::string_view, 3> kPriorityNames = {"low", "normal", "high"};

enum class UseGpu : uint8_t { kYes, kNo, kOptional, kWait };
enum class DeviceChoice : uint8_t { kAll, kAuto, kListed };

// A client's is never kAuto.
enum class Route : uint8_t { kAuto, kShared, kDirect };
inline constexpr std::array<std::string_view, 3> kRouteNames = {"auto", "shared", "direct"};
// How each refusal of the shared route ends.
inline constexpr const char* kOtherRoute = "--route direct (CAL_ROUTE=direct) runs this program on the driver itself";

// Of memory. At most one of the two is not zero.
struct Amount {
  uint64_t bytes = 0;
  double percent = 0;

  explicit operator bool() const { return bytes != 0 || percent != 0; }
  uint64_t of(uint64_t total) const {
    return bytes + static_cast<uint64_t>(static_cast<double>(total) * percent / 100);
  }
  bool operator==(const Amount&) const = default;
};

struct ClientPolicy {
  Amount memory_limit;
  // For kListed: a bit for each, among the GPUs that the client sees, or else among its other devices.
  uint64_t listed_devices = 0;
  // Negative outside a parallel job.
  int32_t rank = -1;
  Priority priority = Priority::kNormal;
  UseGpu use_gpu = UseGpu::kOptional;
  DeviceChoice devices = DeviceChoice::kAll;
  Route route = Route::kShared;
  // A share of the time, or 0 for none.
  double compute_limit = 0;
  // In seconds of idleness. 0 is never.
  double suspend_after = 0;
  double copy_after = 0;
  // For the device memory of all the service's clients.
  Amount host_memory = {};
  uint8_t oversubscribes = 0;
  uint8_t has_movable_memory = 0;

  bool suspends_itself() const { return suspend_after != 0 || oversubscribes != 0; }

  bool chooses_by_room() const { return use_gpu == UseGpu::kWait || devices == DeviceChoice::kAuto; }
  bool chooses_devices() const { return chooses_by_room() || devices == DeviceChoice::kListed; }
  bool operator==(const ClientPolicy&) const = default;
};

// What `calrun --set` has given a running workload.
struct PolicyChange {
  enum Field : uint8_t { kPriority = 1, kMemoryLimit = 2, kComputeLimit = 4 };

  Amount memory_limit;
  double compute_limit = 0;
  Priority priority = Priority::kNormal;
  uint8_t fields = 0;
};

}  // namespace calrun
