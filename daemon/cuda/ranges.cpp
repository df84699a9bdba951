#include "daemon/cuda/ranges.h"

#include <algorithm>

namespace calrun::worker::cuda {

void Ranges::add(Range range) {
  if (range.size == 0) return;
  // The driver has used these addresses again, so what lay there, such as a graph's memory, is gone.
  for (auto old = ranges_.lower_bound(range.start + range.size - 1);
       old != ranges_.end() && old->first + old->second.size > range.start;) {
    old = ranges_.erase(old);
  }
  newest_ = {range.start, range.size};
  ranges_.emplace(newest_.start, std::move(range));
}

Range* Ranges::find(CUdeviceptr address_untrusted) {
  const auto below = ranges_.lower_bound(address_untrusted);
  return below != ranges_.end() && address_untrusted - below->first < below->second.size ? &below->second : nullptr;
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
  std::erase_if(ranges_, [&](const auto& range) { return range.second.owner == owner; });
}

}  // namespace calrun::worker::cuda
