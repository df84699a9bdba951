#pragma once

// This process's memory mappings, as /proc tells of them.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace calrun {

using Pages = std::span<std::byte>;

struct MappedRange {
  // The part that lies within `bounds`, which may be empty.
  MappedRange within(Pages bounds) const;

  Pages pages;
  int protection = 0;
  bool is_shared = false;
  uint64_t inode = 0;
  uint64_t offset = 0;
  std::string name;
};

// In the order of their addresses.
std::vector<MappedRange> mapped_ranges();

}  // namespace calrun
