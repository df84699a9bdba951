#pragma once

#include <cstdint>
#include <map>

namespace calrun {

// Ranges of addresses that do not overlap. A `Range` has a `start` and a `size`.
template <class Range>
class RangeMap {
 public:
  // The range that has this address, or null.
  Range* find(uint64_t address) {
    const auto below = ranges_.lower_bound(address);
    return below != ranges_.end() && address - below->first < below->second.size ? &below->second : nullptr;
  }
  // The last of those that overlap these bytes, or null.
  Range* find_overlapping(uint64_t start, size_t size) {
    return size != 0 && overlaps(start, size) ? &ranges_.lower_bound(start + size - 1)->second : nullptr;
  }

  bool overlaps(uint64_t start, size_t size) const {
    const auto below = ranges_.lower_bound(start + size - 1);
    return below != ranges_.end() && below->first + below->second.size > start;
  }

  // The addresses have been used again, so whatever lay there is gone.
  void add(Range range) {
    if (range.size == 0) return;
    erase_overlapping(range.start, range.size);
    const uint64_t start = range.start;
    ranges_.emplace(start, std::move(range));
  }
  void erase_overlapping(uint64_t start, size_t size) {
    while (size != 0 && overlaps(start, size)) ranges_.erase(ranges_.lower_bound(start + size - 1));
  }
  void erase(uint64_t start) { ranges_.erase(start); }
  template <class Condition>
  void erase_if(const Condition& condition) {
    std::erase_if(ranges_, [&](const auto& entry) { return condition(entry.second); });
  }
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const auto& [start, range] : ranges_) visit(range);
  }
  size_t size() const { return ranges_.size(); }
  void clear() { ranges_.clear(); }

 private:
  std::map<uint64_t, Range, std::greater<>> ranges_;
};

}  // namespace calrun
