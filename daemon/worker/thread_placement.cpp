#include "daemon/worker/thread_placement.h"

#include <filesystem>

#include "protocol/base/text.h"
#include "protocol/config/process_traits.h"

namespace calrun::worker {

ThreadPlacement::ThreadPlacement() : may_renice_(may_become_less_nice()) {
  sched_getaffinity(0, sizeof first_.cores, &first_.cores);
  first_.niceness = getpriority(PRIO_PROCESS, 0);
  present_ = first_;
}

std::shared_ptr<void> ThreadPlacement::admit(const policy::ClientRecord& client) {
  Place place{{},
              may_renice_ && client.pid != 0 ? getpriority(PRIO_PROCESS, static_cast<id_t>(client.pid.load()))
                                             : first_.niceness};
  if (!client.is_rank && client.pid != 0) sched_getaffinity(client.pid, sizeof place.cores, &place.cores);
  CPU_AND(&place.cores, &place.cores, &first_.cores);
  if (CPU_COUNT(&place.cores) == 0) place.cores = first_.cores;
  const std::lock_guard lock(mutex_);
  const auto entry = wanted_.insert(wanted_.end(), place);
  apply();
  return {this, [entry](ThreadPlacement* placement) {
            const std::lock_guard leaving(placement->mutex_);
            placement->wanted_.erase(entry);
            placement->apply();
          }};
}

size_t ThreadPlacement::clients() {
  const std::lock_guard lock(mutex_);
  return wanted_.size();
}

void ThreadPlacement::apply() {
  Place joined = wanted_.empty() ? first_ : wanted_.front();
  for (const Place& place : wanted_) {
    CPU_OR(&joined.cores, &joined.cores, &place.cores);
    joined.niceness = std::min(joined.niceness, place.niceness);
  }
  if (CPU_EQUAL(&joined.cores, &present_.cores) && joined.niceness == present_.niceness) return;
  std::error_code unreadable;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", unreadable)) {
    const auto thread = static_cast<pid_t>(parse_unsigned(task.path().filename().native()).value_or(0));
    // A thread that the driver has bound stays so.
    if (cpu_set_t own{}; sched_getaffinity(thread, sizeof own, &own) == 0 && CPU_EQUAL(&own, &present_.cores))
      sched_setaffinity(thread, sizeof joined.cores, &joined.cores);
    setpriority(PRIO_PROCESS, static_cast<id_t>(thread), joined.niceness);
  }
  present_ = joined;
}

}  // namespace calrun::worker
