#include "shim/core/pinned_segments.h"
#include "protocol/base/rounding.h"

#include <unistd.h>

namespace calrun::shim {

Heap::Supply PinnedSegments::supply(size_t segment_bytes, size_t largest_shared) {
  return {[this](size_t size) { return add(in_whole_pages(size)); },
          [this](const Place& start, size_t size) { remove(start, in_whole_pages(size)); }, segment_bytes,
          largest_shared, true};
}

bool PinnedSegments::could_fit(size_t size) {
  return size / getpagesize() < static_cast<size_t>(sysconf(_SC_PHYS_PAGES));
}

Place PinnedSegments::add(size_t size) {
  const Place first = segments_.add(size);
  uint64_t address = 0;
  try {
    address = pin_({first.segment, 0, size});
    if (!addresses_.claim(address, size))
      throw Error("the service's address for host memory is taken here, or past ulimit -v");
    AddressSpace::show(first.data, size, address);
  } catch (const std::exception&) {
    if (address != 0) unpin_(address);
    segments_.remove(first);
    throw;
  }
  const std::lock_guard lock(mutex_);
  first_places_[first.segment] = first;
  return {reinterpret_cast<std::byte*>(address), first.segment, 0};
}

void PinnedSegments::remove(const Place& start, size_t size) {
  const auto address = reinterpret_cast<uintptr_t>(start.data);
  AddressSpace::hide(address, size);
  unpin_(address);
  const std::lock_guard lock(mutex_);
  segments_.remove(first_places_.extract(start.segment).mapped());
}

}  // namespace calrun::shim
