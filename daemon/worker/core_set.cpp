#include "daemon/worker/core_set.h"

#include <filesystem>

#include "protocol/base/text.h"

namespace calrun::worker {

CoreSet::CoreSet() {
  sched_getaffinity(0, sizeof all_, &all_);
  present_ = all_;
}

std::shared_ptr<void> CoreSet::admit(const policy::ClientRecord& client) {
  cpu_set_t cores{};
  if (!client.is_rank && client.pid != 0) sched_getaffinity(client.pid, sizeof cores, &cores);
  CPU_AND(&cores, &cores, &all_);
  const std::lock_guard lock(mutex_);
  const auto entry = wanted_.insert(wanted_.end(), CPU_COUNT(&cores) != 0 ? cores : all_);
  apply();
  return {this, [entry](CoreSet* set) {
            const std::lock_guard leaving(set->mutex_);
            set->wanted_.erase(entry);
            set->apply();
          }};
}

size_t CoreSet::clients() {
  const std::lock_guard lock(mutex_);
  return wanted_.size();
}

void CoreSet::apply() {
  cpu_set_t joined = wanted_.empty() ? all_ : cpu_set_t{};
  for (const cpu_set_t& cores : wanted_) CPU_OR(&joined, &joined, &cores);
  if (CPU_EQUAL(&joined, &present_)) return;
  std::error_code unreadable;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", unreadable)) {
    const auto thread = static_cast<pid_t>(parse_unsigned(task.path().filename().native()).value_or(0));
    // A thread that the driver has bound stays so.
    if (cpu_set_t own{}; sched_getaffinity(thread, sizeof own, &own) == 0 && CPU_EQUAL(&own, &present_))
      sched_setaffinity(thread, sizeof joined, &joined);
  }
  present_ = joined;
}

}  // namespace calrun::worker
