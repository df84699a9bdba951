#pragma once

#include "shim/cuda/entry.h"
#include "shim/direct/client.h"

namespace calrun::shim::cuda {

class DirectProcess;

// Memory pools are charged what they hold, which is more than what is allocated from them. The memory of a device's
// graphs counts as one more pool. Any thread may use it.
class Pools {
 public:
  explicit Pools(DirectProcess& process) : process_(process) {}

  void add(CUmemoryPool handle, CUdevice device);
  CUresult destroy(VendorCall<CUresult> destroy, CUmemoryPool handle);
  // From a pool, or with null, for a graph on that device. `allocate` stores the address in `start`.
  CUresult allocate(VendorCall<CUresult> allocate, const CUdeviceptr* start, size_t size, CUdevice device,
                    CUmemoryPool handle, CUstream stream = nullptr);
  // Nothing if the address is not a pool's.
  std::optional<CUresult> free(VendorCall<CUresult> free, CUdeviceptr start);

  // Asks the driver what each holds now.
  void refresh() {
    if (has_any_.load(std::memory_order_relaxed)) refresh_all();
  }
  // Gives back what they hold unused.
  void trim();

 private:
  struct Pool {
    // Null for graphs, and once it is destroyed.
    CUmemoryPool handle;
    CUdevice device;
    bool is_of_graphs = false;
    // What a graph allocates and does not free counts before its first launch.
    uint64_t used = 0;
    uint64_t charged = 0;
    // In pieces, so that it can change without counting twice or not at all for a moment.
    std::vector<std::pair<uint64_t, Charge>> pieces = {};
  };
  struct Allocation {
    std::shared_ptr<Pool> pool;
    size_t size;
  };

  std::shared_ptr<Pool> find(CUmemoryPool handle, CUdevice device);
  static uint64_t held_by(const Pool& pool);
  void set_charge(Pool& pool, uint64_t bytes);
  void refresh_all();

  DirectProcess& process_;
  std::atomic<bool> has_any_{false};
  // Recursive, because an allocation that does not fit trims them.
  std::recursive_mutex mutex_;
  // Those of graphs have their device's ordinal for a key.
  std::map<uint64_t, std::shared_ptr<Pool>> pools_;
  std::unordered_map<CUdeviceptr, Allocation> allocations_;
};

}  // namespace calrun::shim::cuda
