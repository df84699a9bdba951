#pragma once

#include <atomic>
#include <memory>

#include "daemon/opencl/resources.h"
#include "daemon/worker/poller.h"

namespace calrun::worker::opencl {

// Watches OpenCL's events for a poller, with the help of the driver's callbacks. Those come in any order, late or
// never, and under the driver's locks, so they only report to the poller, which still polls now and then.
class Watcher {
 public:
  explicit Watcher(const std::shared_ptr<Poller>& poller);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  // The watch ends with CL_SUCCESS when the command reaches the trigger, or with the command's error. `memory` stays
  // mapped until then. One that nobody awaits costs no callback, and ends with a later one or at a poll.
  void watch(const Command& command, Poller::Watch watch, cl_int trigger = CL_COMPLETE, Block memory = {},
             bool is_awaited = true);
  // Ends the watches of all commands that have finished.
  void poll_finished();
  // Also of those that have failed while earlier ones still run, and those for the earlier triggers.
  void poll_all() { poller_->poll_all(); }

  Timeout poll_period();
  void poll();

 private:
  void arm(cl_event event, const Poller::Key& key, cl_int trigger);

  std::shared_ptr<Poller> poller_;
  // The newest watch without a callback. It gets one when a later watch does, which then need not wait for a poll.
  std::optional<std::pair<Owned<cl_event>, Poller::Key>> unarmed_;
  uint64_t unawaited_ = 0;
  // The last watch that did not wait for its callback. While that is still to come, callbacks may be late.
  uint64_t overtaken_ = 0;
  // Since when none has come in time.
  Clock::time_point overtaken_since_;
  Clock::time_point last_full_poll_;
  Clock::duration cost_of_poll_{};
};

}  // namespace calrun::worker::opencl
