#include "daemon/worker/reaper.h"

#include "daemon/cuda/driver.h"
#include "daemon/worker/api_session.h"

namespace calrun::worker {

Reaper::Reaper() {
  run_in_background([this] { work(); });
}

void Reaper::add(Job job) {
  const std::lock_guard lock(mutex_);
  Line& line = job.is_quick ? quick_ : slow_;
  line.jobs.push_back(std::move(job));
  ++line.added;
  changed_.notify_all();
}

bool Reaper::drain(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [this, goal = std::pair(quick_.added, slow_.added)] {
    return quick_.released >= goal.first && slow_.released >= goal.second;
  });
}

void Reaper::work() {
  constexpr size_t kMostBegun = 64;
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return !quick_.jobs.empty() || !slow_.jobs.empty(); });
    Line& line = !quick_.jobs.empty() ? quick_ : slow_;
    std::vector<std::function<void()>> beginnings;
    for (size_t next = 0; next < std::min(line.jobs.size(), kMostBegun); ++next) {
      if (line.jobs[next].begin) beginnings.push_back(std::exchange(line.jobs[next].begin, nullptr));
    }
    std::function<void()> release = std::move(line.jobs.front().release);
    line.jobs.pop_front();
    lock.unlock();
    for (const auto& begin : std::exchange(beginnings, {})) begin();
    std::exchange(release, nullptr)();
    lock.lock();
    ++line.released;
    changed_.notify_all();
  }
}

}  // namespace calrun::worker
