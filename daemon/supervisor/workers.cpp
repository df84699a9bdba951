#include "daemon/supervisor/workers.h"

#include <algorithm>

#include "protocol/base/log.h"

namespace calrun::supervisor {
namespace {

// Idle workers stay so that the next client finds the driver warm, but each holds a context.
constexpr size_t kMostIdleWorkers = 4;

bool takes_clients(const WorkerProcess& worker) {
  return !worker.is_stopping() && !worker.counters().is_poisoned && !Workers::is_stuck(worker) &&
         worker.sessions() < limits::kClients && worker.has_cpu_time_for_another();
}

// The driver cannot cancel such a kernel, and a new client's work would wait behind it. In a busy worker even a
// short one takes long.
bool would_delay_clients(const WorkerProcess& worker) {
  return worker.has_orphaned_work_for(std::chrono::milliseconds(100) * worker.sessions()) &&
         !worker.has_exclusive_device();
}

}  // namespace

bool Workers::is_stuck(const WorkerProcess& worker, std::optional<pid_t> on_client) {
  const auto departure = worker.oldest_departure(on_client);
  return departure && Clock::now() - *departure >= kPatience;
}

WorkerProcess* Workers::choose(const WorkerKey& key, Clock::time_point arrival) {
  const auto found = std::find_if(workers_.begin(), workers_.end(), [&](const WorkerProcess& worker) {
    return worker.key() == key && takes_clients(worker) && !would_delay_clients(worker);
  });
  if (found != workers_.end()) {
    workers_.splice(workers_.begin(), workers_, found);
    const auto departure = found->oldest_departure();
    return departure && *departure <= arrival ? nullptr : &*found;
  }
  const auto is_busy = [](const WorkerProcess& worker) { return worker.clients() != 0; };
  if (static_cast<size_t>(std::count_if(workers_.begin(), workers_.end(), is_busy)) >= limits::kWorkers) {
    throw Error(text("it has {} workers, which is its limit; use fewer values of CAL_GROUP and of drivers' variables",
                     limits::kWorkers));
  }
  return &workers_.emplace_front(loop_, key, slots_, listener_);
}

void Workers::retire_unwanted() {
  size_t idle = 0;
  for (WorkerProcess& worker : workers_) {
    if (worker.clients() != 0 || worker.is_stopping()) continue;
    if (is_stuck(worker)) log::info("ending worker {}: the work of a client that has gone does not end", worker.pid());
    const auto is_fit = [&](const WorkerProcess& other) { return other.key() == worker.key() && takes_clients(other); };
    // New clients go to the first that is fit for them.
    if (!takes_clients(worker) || &*std::ranges::find_if(workers_, is_fit) != &worker || ++idle > kMostIdleWorkers)
      worker.stop();
  }
}

void Workers::reap(const std::function<void(WorkerProcess&, const std::string&)>& lost) {
  workers_.remove_if([&](WorkerProcess& worker) {
    const std::optional<std::string> cause = worker.reap();
    if (cause && !worker.is_stopping()) lost(worker, *cause);
    return cause.has_value();
  });
}

bool Workers::has_departures() const {
  return std::any_of(workers_.begin(), workers_.end(),
                     [](const WorkerProcess& worker) { return worker.sessions() != worker.clients(); });
}

}  // namespace calrun::supervisor
