#include "daemon/cuda/ranges.h"

#include <algorithm>

namespace calrun::worker::cuda {

void Ranges::add(Range range) {
  newest_ = {range.start, range.size};
  ranges_.add(std::move(range));
}

Range& Ranges::starting_at(CUdeviceptr address_untrusted, std::initializer_list<Range::Kind> kinds) {
  Range* range = find(address_untrusted);
  require(range != nullptr && range->start == address_untrusted &&
          std::find(kinds.begin(), kinds.end(), range->kind) != kinds.end());
  return *range;
}

void Ranges::check(CUdeviceptr address_untrusted, size_t size_untrusted) {
  while (size_untrusted != 0) {
    const Range* range = find(address_untrusted);
    require(range != nullptr);
    const size_t here = std::min<size_t>(size_untrusted, range->start + range->size - address_untrusted);
    // A program may grow a buffer by reserving the addresses next to it.
    require(here == size_untrusted || range->kind == Range::kReserved);
    address_untrusted += here;
    size_untrusted -= here;
  }
}

void Ranges::erase_owned_by(Ledger::Key owner) {
  ranges_.erase_if([&](const Range& range) { return range.owner == owner; });
}

}  // namespace calrun::worker::cuda
