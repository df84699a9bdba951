#include "daemon/worker/poller.h"

#include <algorithm>

#include "protocol/base/limits.h"

namespace calrun::worker {

// Watches are declared before the lock wherever they may end, so that the driver gets its objects back outside it.

Poller::Key Poller::add(Watch watch) {
  static std::atomic<uint64_t> added{0};
  const uint64_t id = ++added;
  const Key key{watch.lane == kOwnLane ? kOwnLane - id : watch.lane, watch.sequence, id};
  const auto entry = std::make_shared<Entry>(Entry{std::move(watch), key});
  expect_change();
  const std::lock_guard lock(mutex_);
  if (pending_.size() >= limits::kWatches) throw ProtocolError("it has too many waits pending");
  pending_.emplace(key, entry);
  urgent_ += entry->is_urgent ? 1 : 0;
  return key;
}

void Poller::poll_through(uint64_t sequence, int32_t its_status) {
  std::map<std::tuple<Rank, uint64_t, uint64_t>, std::pair<Key, int32_t>> ended;
  // A command found ended late in a pass may depend on one found pending early in it.
  for (bool again = true; again;) {
    bool found = false;
    bool skipped = false;
    Key after{kNoLane, UINT64_MAX, UINT64_MAX};
    while (const auto entry = first_after(after)) {
      const Key& key = after = entry->key;
      const std::tuple order(entry->rank, key.sequence, key.id);
      if (entry->is_ending || ended.contains(order)) continue;
      const bool is_asked = key.sequence <= sequence;
      const int32_t status = !is_asked                                            ? kPending
                             : key.sequence == sequence && its_status != kPending ? its_status
                                                                                  : entry->query();
      if (status != kPending || (entry->deadline != Clock::time_point::max() && Clock::now() >= entry->deadline)) {
        ended.try_emplace(order, key, status);
        found = true;
      } else {
        skipped = skipped || is_asked;
        after = {key.lane, UINT64_MAX, UINT64_MAX};
      }
    }
    again = found && skipped;
  }
  if (!ended.empty()) expect_change();
  for (const auto& [order, outcome] : ended) end(outcome.first, outcome.second);
}

void Poller::poll_all() {
  conclude_reported();
  for (Key after; const auto entry = first_after(after);) {
    after = entry->key;
    if (const int32_t status = entry->query(); status != kPending) conclude(after, status);
  }
  drop_reported();
}

void Poller::conclude(const Key& key, int32_t status) {
  if (key.sequence != 0) poll_through(key.sequence, key.lane != kNoLane ? status : kPending);
  // One that has succeeded waits until the driver shows those before it in its lane as done.
  if (key.lane == kNoLane || key.sequence == 0 || status != 0) end(key, status);
}

void Poller::cancel_if(const std::function<bool(const Watch&)>& condition) {
  std::multimap<Rank, Key> cancelled;
  for (Key after; const auto entry = first_after(after);) {
    after = entry->key;
    if (condition(*entry)) cancelled.emplace(entry->rank, after);
  }
  for (const auto& [rank, key] : cancelled) end(key, kPending);
}

void Poller::end(const Key& key, int32_t status) {
  std::shared_ptr<Entry> entry;
  std::unique_lock lock(mutex_);
  const auto found = pending_.find(key);
  if (found == pending_.end() || std::exchange(found->second->is_ending, true)) return;
  entry = found->second;
  if (entry->action) {
    // It stays pending meanwhile, so that report() lets no later one past it.
    lock.unlock();
    entry->action(status);
    lock.lock();
  }
  tell_client(*entry, status);
  lock.unlock();
  if (on_polled) on_polled(key);
}

// Under the lock: a thread that finds the watch gone may rely on its token having been signalled.
void Poller::tell_client(Entry& entry, int32_t status) {
  pending_.erase(entry.key);
  urgent_ -= entry.is_urgent ? 1 : 0;
  if (entry.activity && status == 0) entry.activity->finish_through(entry.sequence);
  entry.token.signal(status);
}

void Poller::report(const Key& key, int32_t status, bool may_signal) {
  const std::lock_guard lock(mutex_);
  const auto found = pending_.find(key);
  if (found == pending_.end()) return;
  if (may_signal && status == 0 && !found->second->action && is_earliest(key)) {
    has_signalled_ = true;
    return tell_client(*signalled_.emplace_back(found->second), status);
  }
  reported_.emplace_back(found->second, status);
  if (may_signal) link_->request_poll();
}

// It looks at the first watch of a few lanes, and says no if there are more.
bool Poller::is_earliest(const Key& key) const {
  uint64_t lane = kNoLane;
  for (int looks = 0; looks < 8; ++looks) {
    const auto first = pending_.upper_bound({lane, UINT64_MAX, UINT64_MAX});
    if (first == pending_.end()) return true;
    if (first->first.is_before(key)) return false;
    lane = first->first.lane;
  }
  return false;
}

// A callback and a query can disagree, and then the one that tells of a failure is right.
void Poller::conclude_reported() {
  std::unique_lock lock(mutex_);
  auto reported = std::exchange(reported_, {});
  lock.unlock();
  std::sort(reported.begin(), reported.end(),
            [](const auto& left, const auto& right) { return left.first->key.is_before(right.first->key); });
  for (const auto& [entry, status] : reported) conclude(entry->key, std::min(status, entry->query()));
}

void Poller::drop_signalled() {
  std::vector<std::shared_ptr<Entry>> signalled;
  const std::lock_guard lock(mutex_);
  signalled.swap(signalled_);
  has_signalled_ = false;
}

void Poller::add_task(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  link_->request_poll();
}

// One at a time, so that none is lost if another throws.
void Poller::run_tasks() {
  for (std::unique_lock lock(mutex_); !tasks_.empty(); lock.lock()) {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

bool Poller::is_idle() {
  const std::lock_guard lock(mutex_);
  return pending_.empty();
}

bool Poller::is_watching(uint64_t lane) {
  const auto first = first_after({lane, 0, 0});
  return first && first->key.lane == lane;
}

Timeout Poller::pause(bool is_urgent) const {
  using namespace std::chrono_literals;
  // A bare driver spins for the whole wait. Past the first moments, a pause of 3% of it so far costs little.
  const auto waited = std::chrono::duration_cast<Timeout>(Clock::now() - last_change_);
  if (is_urgent && waited < 2ms) return Timeout::zero();
  return std::clamp<Timeout>(waited / 32, 50us, 5ms);
}

std::shared_ptr<Poller::Entry> Poller::first_after(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto next = pending_.upper_bound(key);
  return next == pending_.end() ? nullptr : next->second;
}

}  // namespace calrun::worker
