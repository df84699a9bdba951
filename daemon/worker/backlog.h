#pragma once

#include <functional>
#include <vector>

#include "protocol/base/limits.h"
#include "protocol/ipc/waiting.h"

namespace calrun::worker {

// Bounds the commands that one client has queued in the driver. Knowing of each would cost an event for each, so it
// follows a sample of them. For the session's thread only.
class Backlog {
 public:
  // A prime, so that queues which alternate are all sampled.
  static constexpr uint32_t kSpacing = 4093;

  // Counts a command, and says whether to follow it.
  bool wants_sample() { return ++commands_ % kSpacing == 0; }
  void follow(std::function<bool()> has_finished);
  void clear() { samples_.clear(); }

  bool is_worth_a_look() const { return has_grown_; }
  // Whether to take no more commands for now. If they `may_be_held` by something that only a later command releases,
  // more are taken, and it throws Error when those too stand still for long.
  bool is_full(bool may_be_held, Clock::time_point now = Clock::now());

 private:
  std::vector<std::function<bool()>> samples_;
  uint64_t commands_ = 0;
  bool has_grown_ = false;
  Clock::time_point last_change_;
};

}  // namespace calrun::worker
