#pragma once

#include <functional>
#include <list>

#include "daemon/level_zero/driver.h"
#include "protocol/waiting.h"

namespace calrun::worker::level_zero {

// Learns of one client's completions by asking the driver, which has no callbacks. For the session's thread only.
class Watcher {
 public:
  // When several watches end in one poll, their actions run in this order. So by the time a thread learns that its
  // wait is over, all that came before can be seen.
  enum Rank { kHousekeeping, kNews, kWait };

  struct Watch {
    // The handle whose destruction ends the watch.
    const void* subject;
    Rank rank;
    std::function<ze_result_t()> query;
    // Gets the first status but "not ready", or that if the time runs out or the watch is cancelled.
    std::function<void(ze_result_t status)> action;
    Clock::time_point deadline = Clock::time_point::max();
    ze_result_t status = ZE_RESULT_NOT_READY;
  };

  void add(Watch watch);
  void cancel(const void* subject);
  void cancel_waits();
  void poll();
  // Something has been done that may end a watch soon.
  void expect_change() { last_change_ = Clock::now(); }
  Timeout poll_period() const;

 private:
  template <class Condition>
  bool move_out(std::list<Watch>& ended, const Condition& has_ended);
  static void act_on(std::list<Watch>& ended);

  std::list<Watch> watches_;
  Clock::time_point last_change_;
};

}  // namespace calrun::worker::level_zero
