#pragma once

#include <future>
#include <map>

#include "daemon/opencl/driver_state.h"
#include "daemon/opencl/user_events.h"
#include "protocol/ipc/waiting.h"

namespace calrun::worker::opencl {

// Flushes one client's queues. A driver's clFlush may wait for the commands, and so for a user event that only the
// session's thread can set. Such a flush is postponed until the event is set, or after a moment left to another thread.
class Flusher {
 public:
  Flusher(DriverState& driver_state, const UserEvents& user_events)
      : driver_state_(driver_state), user_events_(user_events) {}

  // `awaited` is the command that the flush is for, if there is one.
  cl_int flush(const std::shared_ptr<const Queue>& queue, const Owned<cl_event>& awaited = {});
  cl_int flush(const Command& awaited) { return flush(awaited.queue, awaited.event); }
  bool has_postponed() const { return !postponed_.empty(); }
  void poll();
  // Once no user event is unset.
  void finish();

 private:
  // In an out-of-order queue a flush could wait for a blocked command, and never reach the one that is awaited. There
  // the other thread waits for that event, and the key has it.
  using Key = std::pair<std::shared_ptr<const Queue>, cl_event>;
  struct Postponed {
    Owned<cl_event> awaited;
    Clock::time_point since;
  };

  bool may_block(const Queue& queue);

  DriverState& driver_state_;
  const UserEvents& user_events_;
  std::map<Key, Postponed> postponed_;
  std::map<Key, std::future<cl_int>> running_;
};

}  // namespace calrun::worker::opencl
