#pragma once

#include "daemon/worker/holdings.h"

namespace calrun::worker {

// An allocation whose addresses outlast its memory: a reservation, with physical memory mapped to it. Programs keep
// addresses in places that no call shows, so nothing else can be suspended. Each function throws Failure.
class MovableMemory {
 public:
  // Drivers pack smaller allocations together, and give whole pages of 2 MiB to others anyway.
  static constexpr size_t kLargestPacked = size_t{1} << 20;

  MovableMemory(SharedDevice& its_device, size_t its_size) : device(its_device), size(its_size) {}
  MovableMemory(const MovableMemory&) = delete;
  MovableMemory& operator=(const MovableMemory&) = delete;
  virtual ~MovableMemory() = default;

  virtual void map() = 0;
  // The memory is cleared first. Nothing happens if there is none.
  virtual void unmap() noexcept = 0;
  // Any thread may call these two.
  virtual void read(size_t offset, std::span<std::byte> target) const = 0;
  virtual void write(size_t offset, Bytes source) const = 0;

  SharedDevice& device;
  // With its padding.
  const size_t size;
  uint64_t start = 0;
};

// Whether a client's allocation of this size is to be one.
inline bool should_be_movable(const ClientPolicy& policy, size_t size) {
  return policy.has_movable_memory != 0 && size > MovableMemory::kLargestPacked;
}

// `stays` says whether a movable range cannot move now.
Holdings holdings_among_ranges(const ObjectTable& objects, const std::function<bool(const Range&)>& stays);

}  // namespace calrun::worker
