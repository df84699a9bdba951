#pragma once

#include <optional>

#include "protocol/ipc/control.h"

namespace calrun::shim {

class Channel;

// One wait of one thread. Once it is long the service is told, for its status, and the user if calrun holds it up.
class LongWait {
 public:
  LongWait(Channel& channel, WaitSubject subject) : channel_(channel), subject_(subject) {}
  LongWait(const LongWait&) = delete;
  LongWait& operator=(const LongWait&) = delete;
  ~LongWait();

  // Call it now and then, with the time so far.
  void note(Timeout waited);

 private:
  void tell_service();
  void report_hold_up(Timeout waited);

  Channel& channel_;
  const WaitSubject subject_;
  std::optional<Clock::time_point> start_;
  uint64_t consumed_ = 0;
  // When the worker was last seen to take commands, and to have no kernel of ours waiting for the output router.
  Timeout last_consumed_{};
  Timeout last_without_lease_{};
};

}  // namespace calrun::shim
