#include "daemon/cuda/watcher.h"

#include "daemon/worker/backend.h"

namespace calrun::worker::cuda {

void Watcher::watch(const void* lane, Event event, bool is_urgent, Action action) {
  check_watch_limit(++watches_);
  lanes_[lane].push_back({std::move(event), is_urgent, std::move(action)});
  urgent_ += is_urgent ? 1 : 0;
  last_change_ = Clock::now();
}

bool Watcher::collect(std::vector<Watch>& finished) {
  const size_t before = finished.size();
  for (auto lane = lanes_.begin(); lane != lanes_.end();) {
    std::deque<Watch>& watches = lane->second;
    for (; !watches.empty(); watches.pop_front()) {
      watches.front().status = driver().cuEventQuery(watches.front().event.get());
      if (watches.front().status == CUDA_ERROR_NOT_READY) break;
      finished.push_back(std::move(watches.front()));
    }
    lane = watches.empty() ? lanes_.erase(lane) : std::next(lane);
  }
  return finished.size() != before;
}

void Watcher::poll() {
  std::vector<Watch> finished;
  // An event found complete late in a pass may follow one found incomplete early in it.
  while (collect(finished)) last_change_ = Clock::now();
  watches_ -= finished.size();
  for (const bool urgent : {false, true}) {
    for (const Watch& watch : finished) {
      if (watch.is_urgent != urgent) continue;
      urgent_ -= urgent ? 1 : 0;
      watch.action(watch.status);
    }
  }
}

Timeout Watcher::poll_period() const {
  return lanes_.empty() ? kForever : pause_before_poll(last_change_, urgent_ != 0);
}

}  // namespace calrun::worker::cuda
