#pragma once

#include <map>
#include <optional>

#include "shim/cuda/contexts.h"

namespace calrun::shim::cuda {

// Host memory that the API knows of.
struct HostRange {
  // Managed memory is pinned memory under another name. Registered memory is the application's own, and is staged.
  enum Kind { kPinned, kManaged, kRegistered };

  bool holds(CUdeviceptr address, size_t count) const { return count <= size - (address - start); }

  Kind kind;
  CUdeviceptr start;
  size_t size;
  unsigned flags;
  const Context* context;
  uint64_t id = 0;
  bool synchronises = false;
};

// Pinned memory lies in segments that the worker has registered, and has the worker's addresses here too.
// Any thread may use it.
class HostMemory {
 public:
  static HostMemory& get();

  CUdeviceptr allocate(HostRange::Kind kind, size_t size, unsigned flags);
  // False if some of it is known already.
  bool enter(HostRange range, Block block = {});
  std::optional<HostRange> find(CUdeviceptr address);
  void set_synchronising(CUdeviceptr start, bool synchronises);
  // Waits for the work that may use it.
  void free(const HostRange& range);
  void free_all_of(const Context& context);

  // For the shim's own use.
  Block stage(size_t size) { return {staging_, size}; }

 private:
  struct Held {
    HostRange range;
    Block block;
  };

  Heap::Supply supply(size_t segment_bytes);
  Place add_segment(size_t size);
  void remove_segment(const Place& start, size_t size);

  std::mutex segments_mutex_;
  // Where each segment is mapped in the first place, by its id.
  std::map<uint64_t, Place> segments_;
  // Small segments, because pinning takes time and memory at once.
  Heap allocations_{supply(size_t{2} << 20)};
  Heap staging_{supply(size_t{4} << 20)};
  std::mutex mutex_;
  std::map<CUdeviceptr, Held, std::greater<>> ranges_;
  uint64_t made_ = 0;
};

}  // namespace calrun::shim::cuda
