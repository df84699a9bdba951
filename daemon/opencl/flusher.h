#pragma once

#include <future>
#include <map>

#include "daemon/opencl/platforms.h"
#include "daemon/opencl/user_events.h"
#include "protocol/waiting.h"

namespace calrun::worker::opencl {

// Flushes one client's queues. A driver's clFlush may wait for the commands, and so for a user event that only the
// session's thread can set. Such a flush is postponed until the event is set, or after a moment left to another thread.
class Flusher {
 public:
  Flusher(Platforms& platforms, const UserEvents& user_events) : platforms_(platforms), user_events_(user_events) {}

  cl_int flush(const std::shared_ptr<const Queue>& queue);
  bool has_postponed() const { return !postponed_.empty(); }
  void poll();
  // Once no user event is unset.
  void finish();

 private:
  bool may_block(const Queue& queue);

  Platforms& platforms_;
  const UserEvents& user_events_;
  std::map<std::shared_ptr<const Queue>, Clock::time_point> postponed_;
  std::map<std::shared_ptr<const Queue>, std::future<cl_int>> running_;
};

}  // namespace calrun::worker::opencl
