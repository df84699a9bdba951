#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>

namespace calrun {

// What a process has from its parent that bears on how a driver's threads run. A worker gets its clients'.
struct ProcessTraits {
  static ProcessTraits own() {
    rlimit stack{};
    getrlimit(RLIMIT_STACK, &stack);
    return {stack.rlim_cur, getpriority(PRIO_PROCESS, 0)};
  }
  bool operator==(const ProcessTraits&) const = default;

  uint64_t stack_limit = 0;
  int64_t niceness = 0;
};

// Anybody may be nicer, but only some may take it back.
inline bool may_become_less_nice() {
  const int own = getpriority(PRIO_PROCESS, 0);
  return setpriority(PRIO_PROCESS, 0, std::min(own, 1) - 1) == 0 && setpriority(PRIO_PROCESS, 0, own) == 0;
}

}  // namespace calrun
