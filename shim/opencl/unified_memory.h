#pragma once

// What Intel's unified shared memory knows of an allocation. On a CPU all three kinds are SVM underneath, and on other
// devices they are DeviceMemory.

#include <functional>
#include <mutex>
#include <optional>
#include <span>

#include "protocol/base/range_map.h"
#include "shim/opencl/objects.h"

namespace calrun::shim::opencl {

class UnifiedMemory {
 public:
  struct Facts {
    uint64_t start = 0;
    size_t size = 0;
    cl_unified_shared_memory_type_intel type = CL_MEM_TYPE_UNKNOWN_INTEL;
    cl_mem_alloc_flags_intel flags = 0;
    cl_device_id device = nullptr;
    ObjectId context{};
    // The allocation that it lies in.
    void* storage = nullptr;
  };
  using Events = std::vector<Ref<_cl_event>>;

  bool any() const { return count_.load(std::memory_order_relaxed) != 0; }
  void add(const Facts& facts);
  // Of unknown type if the address is in no allocation of this context.
  Facts facts_of(cl_context context, const void* address);
  // Returns the commands that may still be using it.
  Events remove(const Facts& facts);

  // Brings shared memory to the device, and has `enqueue` queue a command that uses these addresses, or with `uses_all`
  // any, so that a blocking free can wait for just that command. `enqueue` gets where to put the event, in place of
  // `event`.
  void track(std::span<const void* const> addresses, bool uses_all, cl_event* event,
             const std::function<void(cl_event*)>& enqueue);

 private:
  struct Allocation : Facts {
    Events users;
  };

  std::mutex mutex_;
  std::atomic<size_t> count_{0};
  RangeMap<Allocation> allocations_;
  Events users_of_all_;
};

}  // namespace calrun::shim::opencl
