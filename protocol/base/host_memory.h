#pragma once

#include <cstdint>

namespace calrun {

// The machine's memory, or less if a control group of this process's has a limit.
struct MemoryOfHost {
  static MemoryOfHost now();

  uint64_t total;
  // What can be had without swapping, or an end by the kernel.
  uint64_t available;
};

}  // namespace calrun
