#include "daemon/worker/reaper.h"

#include "daemon/cuda/driver.h"
#include "daemon/worker/api_session.h"

namespace calrun::worker {

Reaper::Reaper() {
  run_in_background([this] { work(); });
}

void Reaper::add(std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  releases_.push_back(std::move(release));
  ++added_;
  changed_.notify_all();
}

bool Reaper::drain(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [this, goal = added_] { return released_ >= goal; });
}

void Reaper::work() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return !releases_.empty(); });
    std::function<void()> release = std::move(releases_.front());
    releases_.pop_front();
    lock.unlock();

    std::exchange(release, nullptr)();
    lock.lock();
    ++released_;
    changed_.notify_all();
  }
}

}  // namespace calrun::worker
