#pragma once

#include <list>

#include "daemon/supervisor/worker_process.h"

namespace calrun::supervisor {

// A service's workers: which one a client gets, and which are no longer wanted.
//
// No API can cancel a kernel. If the work of a client that has gone does not end, its worker is stuck: it gets no new
// clients for as long as that lasts, and ends with its last one.
class Workers {
 public:
  static constexpr std::chrono::seconds kPatience{3};

  Workers(EventLoop& loop, Slots& slots, WorkerProcess::Listener listener)
      : loop_(loop), slots_(slots), listener_(std::move(listener)) {}

  // Null while it is not yet known whether the worker is stuck on a client that went before `arrival`. That wait also
  // gives the newcomer its predecessors' memory. Throws Error if a worker cannot be started.
  WorkerProcess* choose(const WorkerKey& key, Clock::time_point arrival);
  void retire_unwanted();
  // `lost` gets each worker that has ended, and the cause.
  void reap(const std::function<void(WorkerProcess&, const std::string&)>& lost);
  // While there are any, time alone can make a worker stuck.
  bool has_departures() const;

  static bool is_stuck(const WorkerProcess& worker, std::optional<pid_t> on_client = std::nullopt);
  // The most recently used comes first.
  std::list<WorkerProcess>& all() { return workers_; }

 private:
  EventLoop& loop_;
  Slots& slots_;
  WorkerProcess::Listener listener_;
  std::list<WorkerProcess> workers_;
};

}  // namespace calrun::supervisor
