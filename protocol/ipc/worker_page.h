#pragma once

// The memory that one worker shares with its supervisor. No client sees it.

#include "protocol/policy/page.h"

namespace calrun {

struct WorkerCounters {
  std::atomic<uint64_t> contexts_created;
  std::atomic<bool> is_poisoned;  // A fault has ended its context for good, so it must get no more clients.
  // The clients that had work running then, and the pids of the first few.
  uint32_t attributed_count;
  std::array<int32_t, 8> attributed;
  policy::DeviceList devices;
  // By the device's index in the policy page.
  std::array<std::atomic<uint64_t>, limits::kDevices> cached_memory;
};

}  // namespace calrun
