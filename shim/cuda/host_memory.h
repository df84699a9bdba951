#pragma once

#include <optional>

#include "protocol/base/range_map.h"
#include "shim/core/adoption.h"
#include "shim/core/pinned_segments.h"
#include "shim/cuda/contexts.h"

namespace calrun::shim::cuda {

// Host memory that the API knows of.
struct HostRange {
  // Managed memory is pinned memory under another name. Registered memory is the application's own. The device
  // reaches that through its twin, if it has one.
  enum Kind { kPinned, kManaged, kRegistered, kTwin };

  bool holds(CUdeviceptr address, size_t count) const { return count <= size - (address - start); }

  Kind kind;
  CUdeviceptr start;
  size_t size;
  unsigned flags;
  const Context* context;
  uint64_t id = 0;
  bool synchronises = false;
  // For registered memory its twin's start, or 0, and for a twin that memory's.
  CUdeviceptr other_start = 0;
  // Of registered memory: where the twin is up to date.
  Pages current = {};
};

// Any thread may use it.
class HostMemory {
 public:
  static HostMemory& get();
  HostMemory();

  CUdeviceptr allocate(HostRange::Kind kind, size_t size, unsigned flags);
  void add_registered(HostRange range);
  // The device's address for registered memory. From now on all of its twin is kept up to date.
  CUdeviceptr show_to_device(CUdeviceptr address);
  std::optional<HostRange> find(CUdeviceptr address);
  void set_synchronising(CUdeviceptr start, bool synchronises);
  // Waits for the work that may use it.
  void release(const HostRange& range);
  void free_all_of(const Context& context);

  // For the shim's own use.
  Block stage(size_t size) { return {staging_, size}; }

 private:
  struct Held : HostRange {
    Block block = {};
    std::shared_ptr<Adoption> adoption = {};
    Adoption::Use use = {};
  };

  void enter(Held held);

  PinnedSegments segments_;
  Heap allocations_{segments_.supply(size_t{2} << 20, size_t{512} << 10)};
  Heap staging_{segments_.supply(size_t{4} << 20, size_t{4} << 20)};
  std::mutex mutex_;
  RangeMap<Held> ranges_;
  uint64_t made_ = 0;
};

}  // namespace calrun::shim::cuda
