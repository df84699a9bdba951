#pragma once

#include <optional>

#include "protocol/base/range_map.h"
#include "shim/core/migration.h"
#include "shim/core/pinned_segments.h"
#include "shim/level_zero/client.h"

namespace calrun::shim::level_zero {

// Memory that the device can reach. All other memory is ordinary, and is staged.
struct Allocation {
  // Only the shim knows where host and shared allocations lie within their segments.
  bool is_on_host() const { return type != ZE_MEMORY_TYPE_DEVICE && !migrating; }

  uint64_t start;
  size_t size;
  ze_memory_type_t type = ZE_MEMORY_TYPE_DEVICE;
  ze_device_handle_t device = nullptr;
  uint64_t id = 0;
  // It ends when this many frees or closes have come.
  size_t uses = 1;
  bool is_reservation = false;
  std::shared_ptr<MigratingMemory> migrating = {};
};

// Any thread may use it.
class Memory {
 public:
  static Memory& get();

  void* allocate_on_host(ze_driver_handle_t driver, size_t size, size_t alignment, ze_memory_type_t type,
                         ze_device_handle_t device);
  void add_on_device(const void* start, size_t size, bool is_reservation = false);
  // For a shared allocation of the worker's, which has whole pages.
  void add_migrating(ze_driver_handle_t driver, std::span<std::byte> pages, size_t size, ze_device_handle_t device);
  void release(const void* start);
  std::optional<Allocation> find(const void* address);
  // False for ordinary memory. Throws if these bytes run past the end of an allocation.
  bool is_reachable(const void* start, size_t size);

  Block stage(ze_driver_handle_t driver, size_t size);

  // Then kernels may use any shared allocation without saying so.
  std::atomic<bool> has_resident_shared{false};

 private:
  struct Held : Allocation {
    Block block;
  };
  // A driver knows only the pages that it has taken.
  struct Pages {
    Pages(ze_driver_handle_t driver, AddressSpace& addresses);

    PinnedSegments segments;
    Heap heap;
  };

  AddressSpace addresses_;
  std::mutex pages_mutex_;
  std::map<ze_driver_handle_t, Pages> pages_;
  std::mutex mutex_;
  RangeMap<Held> allocations_;
  uint64_t made_ = 0;
};

}  // namespace calrun::shim::level_zero
