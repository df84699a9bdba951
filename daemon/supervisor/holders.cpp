#include "daemon/supervisor/holders.h"

#include "daemon/supervisor/processes.h"

namespace calrun::supervisor {
namespace {

// A process in the middle of exec has no environment for a moment, so one search that finds nobody proves nothing.
constexpr int kSearches = 3;
constexpr std::chrono::milliseconds kSearchPause{20};

}  // namespace

Holders::Holders(EventLoop& loop, Handler starter_ended, Handler all_ended)
    : loop_(loop), starter_ended_(std::move(starter_ended)), all_ended_(std::move(all_ended)), next_search_(loop) {}

void Holders::add(pid_t process, const std::string& workload) {
  if (starter_ == 0) starter_ = process;
  workloads_.insert(workload);
  watch(process);
}

void Holders::watch(pid_t process) {
  watched_.try_emplace(process, loop_, process, [this, process] {
    watched_.erase(process);
    if (process == starter_) starter_ended_();
    search(kSearches);
  });
}

void Holders::search(int misses_to_go) {
  searching_ = false;
  if (!watched_.empty()) return;
  if (const auto member = find_workload_member(workloads_)) return watch(*member);
  if (misses_to_go == 1) return all_ended_();
  searching_ = true;
  next_search_.after(kSearchPause, [this, misses_to_go] { search(misses_to_go - 1); });
}

}  // namespace calrun::supervisor
