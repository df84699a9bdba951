#pragma once

#include <sys/resource.h>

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

}  // namespace calrun
