#pragma once

#include <set>

#include "generated/level_zero/routes.h"
#include "shim/core/per_process.h"
#include "shim/direct/client.h"

namespace calrun::shim::level_zero {

// What calrun keeps of a direct Level Zero process. Any thread may use it.
class DirectProcess : public DirectClient {
 public:
  // A queue or a list. The API leaves it to the program that one thread at a time appends to a list.
  struct Lane {
    SharedDevice* device = nullptr;
    // Set for an immediate list. A regular one keeps count until it is executed.
    ze_context_handle_t context = nullptr;
    uint64_t launches = 0;
    uint64_t bytes = 0;
    // For an immediate list's fences. It is made on first use.
    ze_event_pool_handle_t pool = nullptr;
    ze_event_handle_t event = nullptr;
  };

  // Joins the service on first use. Throws the API's code after an eviction.
  static DirectProcess& get() {
    auto& process = per_process<DirectProcess>();
    process.require_not_evicted();
    return process;
  }

  DirectProcess() : DirectClient(router()) {}

  // After each call that starts drivers.
  void admit_devices();
  // Of a driver's, those that its policy gives it. Nothing if that hides none.
  std::optional<std::vector<ze_device_handle_t>> visible_devices(ze_driver_handle_t driver);
  SharedDevice& device(ze_device_handle_t handle);

  // Null for one that was made by a function of the vendor's own.
  Lane* find_lane(const void* handle);
  void add_lane(const void* handle, Lane lane);
  void erase_lane(const void* handle);

  // The owner of each is its context.
  Charges allocations;
  Charges objects;

 private:
  std::mutex mutex_;
  std::set<ze_device_handle_t> hidden_;
  std::unordered_map<const void*, Lane> lanes_;
  // So that a thread can remember the lane that it used last.
  std::atomic<uint64_t> lanes_erased_{0};
};

}  // namespace calrun::shim::level_zero
