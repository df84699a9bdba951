#include "daemon/level_zero/watcher.h"

#include <algorithm>

#include "daemon/worker/backend.h"

namespace calrun::worker::level_zero {

void Watcher::add(Watch watch) {
  check_watch_limit(watches_.size());
  watches_.push_back(std::move(watch));
  expect_change();
}

template <class Condition>
bool Watcher::move_out(std::list<Watch>& ended, const Condition& has_ended) {
  const size_t before = ended.size();
  for (auto watch = watches_.begin(); watch != watches_.end();) {
    const auto present = watch++;
    if (has_ended(*present)) ended.splice(ended.end(), watches_, present);
  }
  return ended.size() != before;
}

void Watcher::act_on(std::list<Watch>& ended) {
  ended.sort([](const Watch& a, const Watch& b) { return a.rank < b.rank; });
  for (const Watch& watch : ended) watch.action(watch.status);
}

void Watcher::cancel(const void* subject) {
  std::list<Watch> ended;
  move_out(ended, [&](const Watch& watch) { return watch.subject == subject; });
  act_on(ended);
}

void Watcher::cancel_waits() {
  std::list<Watch> ended;
  move_out(ended, [](const Watch& watch) { return watch.rank != kHousekeeping; });
  act_on(ended);
}

void Watcher::poll() {
  if (watches_.empty()) return;
  std::list<Watch> ended;
  const Clock::time_point now = Clock::now();
  const auto has_ended = [&](Watch& watch) {
    watch.status = watch.query();
    return watch.status != ZE_RESULT_NOT_READY || now >= watch.deadline;
  };
  // What is found complete late in a pass may follow what was found incomplete early in it.
  while (move_out(ended, has_ended)) last_change_ = now;
  act_on(ended);
}

Timeout Watcher::poll_period() const {
  if (watches_.empty()) return kForever;
  const auto first = std::min_element(watches_.begin(), watches_.end(),
                                      [](const Watch& a, const Watch& b) { return a.deadline < b.deadline; });
  const auto left =
      std::chrono::ceil<Timeout>(std::min(first->deadline, Clock::now() + std::chrono::hours(1)) - Clock::now());
  return std::clamp(left, Timeout::zero(), pause_before_poll(last_change_, true));
}

}  // namespace calrun::worker::level_zero
