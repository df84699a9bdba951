#pragma once

// A client's device time runs from a launch until its work is known to have ended, so it includes waiting behind other
// clients' work. Under a compute limit, a workload pays for that time with pauses. Any thread may call these, and to
// call one twice does no harm.

#include "protocol/policy/page.h"

namespace calrun::policy {

inline void begin_device_time(ClientRecord& client) {
  std::atomic<int64_t>& since = client.device_time.busy_since;
  if (since.load(std::memory_order_relaxed) == 0) since.store(microseconds_now(), std::memory_order_relaxed);
}

void end_device_time(Page& page, ClientRecord& client);

// How long its workload has yet to pause.
Timeout pause_owed_by(Page& page, const ClientRecord& client);

}  // namespace calrun::policy
