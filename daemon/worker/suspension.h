#pragma once

#include "daemon/worker/survival.h"

namespace calrun::worker {

// What a session does when its client is idle, or is to be suspended. For the session's thread only.
class Suspension final : public policy::Suspension {
 public:
  // It has no more to do once `is_stopped`.
  Suspension(ApiSession& api, SessionParts parts, Neighbours::Member& member, const std::atomic<bool>& is_stopped);

  // For a client whose worker has died. Throws Error.
  void take_over(CopyFiles files);

  void poll() {
    if (member_.has_news.load(std::memory_order_relaxed)) take_news();
  }
  // Before each sleep. Returns how long that may be.
  Timeout tend();
  // Unless this is so, the next command needs admit() before it leaves the ring.
  bool is_awake() const { return is_awake_; }
  // Returns when the command may run, or false if the client has gone.
  bool admit(const CommandHeader& header);

 private:
  std::string move_out(Timeout patience) override;
  bool move_in() override;
  bool pause(Timeout time) override;
  void remark(const std::string& line) override { api_.link->remark(line); }

  bool restore_holdings();
  void take_news();
  void answer_audits();
  std::weak_ptr<WorkWatch> watch_work();
  void await_work(Timeout patience);
  Timeout copy_if_idle(Clock::duration idleness);

  ApiSession& api_;
  Neighbours::Member& member_;
  const std::atomic<bool>& is_stopped_;
  HostCopies copies_;
  Survival survival_;
  bool is_awake_ = false;
  // Since when it has had no command that needs the device, and since when none at all. 0 until it next sleeps.
  Clock::time_point quiet_since_;
  Clock::time_point silent_since_;
  // For the work that it had then.
  std::optional<std::weak_ptr<WorkWatch>> work_;
};

}  // namespace calrun::worker
