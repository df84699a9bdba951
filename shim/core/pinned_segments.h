#pragma once

#include "shim/core/address_space.h"
#include "shim/core/heap.h"

namespace calrun::shim {

// Segments that the worker's driver has taken for host memory of its own. They have the worker's addresses here too.
class PinnedSegments {
 public:
  // Gives a whole segment to the driver, and returns its address in the worker.
  using Pin = std::function<uint64_t(const BlockRef& whole)>;
  using Unpin = std::function<void(uint64_t address)>;

  PinnedSegments(Segments& segments, AddressSpace& addresses, Pin pin, Unpin unpin)
      : segments_(segments), addresses_(addresses), pin_(std::move(pin)), unpin_(std::move(unpin)) {}

  // Keep the segments small: pinning takes time and memory at once.
  Heap::Supply supply(size_t segment_bytes, size_t largest_shared);
  // Shared memory can be promised without being there, and pinning it would then call in the out-of-memory killer.
  static bool could_fit(size_t size);

 private:
  Place add(size_t size);
  void remove(const Place& start, size_t size);

  Segments& segments_;
  AddressSpace& addresses_;
  Pin pin_;
  Unpin unpin_;
  std::mutex mutex_;
  // Where each segment is mapped in the first place, by its id.
  std::map<uint64_t, Place> first_places_;
};

}  // namespace calrun::shim
