#pragma once

#include <set>
#include <string>

#include "shim/core/per_process.h"

namespace calrun::shim {

// For a line that is to be logged once in a process.
inline bool is_first_time(const std::string& line) {
  struct Seen {
    std::mutex mutex;
    std::set<std::string> lines;
  };
  Seen& seen = per_process<Seen>();
  const std::lock_guard lock(seen.mutex);
  return seen.lines.insert(line).second;
}

}  // namespace calrun::shim
