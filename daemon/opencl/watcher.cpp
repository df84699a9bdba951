#include "daemon/opencl/watcher.h"

#include <algorithm>
#include <unordered_map>

#include "daemon/worker/backend.h"
#include "protocol/log.h"

namespace calrun::worker::opencl {

// A driver's callback carries an id and no pointer, because it may come late, after poll() has paid, or never.
class Watcher::Registry {
 public:
  using Entry = std::pair<std::weak_ptr<Watcher>, Key>;

  static Registry& get() {
    static Registry registry;
    return registry;
  }

  Key add(std::weak_ptr<Watcher> watcher, uint64_t lane, uint64_t sequence) {
    const std::lock_guard lock(mutex_);
    const Key key{lane, sequence, ++issued_};
    entries_.emplace(key.id, Entry(std::move(watcher), key));
    return key;
  }

  Entry take(uint64_t id) {
    const std::lock_guard lock(mutex_);
    auto node = entries_.extract(id);
    return node ? std::move(node.mapped()) : Entry();
  }

  bool awaits(uint64_t id) {
    const std::lock_guard lock(mutex_);
    return entries_.contains(id);
  }

 private:
  std::mutex mutex_;
  uint64_t issued_ = 0;
  std::unordered_map<uint64_t, Entry> entries_;
};

Watcher::~Watcher() { Registry::get().take(overtaken_); }

void Watcher::watch(const Command& command, Terms terms) {
  const cl_int trigger = terms.trigger;
  const uint64_t lane = trigger == CL_COMPLETE ? command.position.lane : 0;
  const Key key = Registry::get().add(weak_from_this(), lane, command.position.sequence);
  const bool ends_earlier_ones = lane != 0 && (command.queue->lane != 0 || command.follows_all);
  auto watch = std::make_shared<const Watch>(
      Watch{key, command.event, std::move(terms), ends_earlier_ones ? command.queue->activity : nullptr});
  std::unique_lock lock(mutex_);
  pending_.emplace(key, std::move(watch));
  const size_t watches = pending_.size();
  arming_ = key.id;
  lock.unlock();
  check_watch_limit(watches);
  last_watch_ = Clock::now();
  // Drivers before OpenCL 2.0 refuse the earlier triggers, which leaves those to poll().
  driver().clSetEventCallback(command.event.get(), trigger, on_event, reinterpret_cast<void*>(key.id));
  // For an event that is done already, some drivers never call back, and PoCL says "complete" although it has failed.
  const cl_int status = status_of(command.event.get());
  lock.lock();
  arming_ = 0;
  const bool is_signalled = !signalled_.empty();
  lock.unlock();
  if (is_signalled) pay_signalled();
  if (status <= trigger) fire(key, status);
}

void Watcher::on_event(cl_event /*event*/, cl_int status, void* id) {
  try {
    const Registry::Entry entry = Registry::get().take(reinterpret_cast<uint64_t>(id));
    if (const auto watcher = entry.first.lock()) watcher->signal(entry.second, status);
  } catch (const std::exception& error) {
    log::warning("a completion is left to the next poll: {}", error.what());
  }
}

void Watcher::signal(const Key& key, cl_int status) {
  const std::lock_guard lock(mutex_);
  const auto found = pending_.find(key);
  if (found == pending_.end()) return;
  const Watch& watch = *found->second;
  if (status != CL_COMPLETE || key.id == arming_ || watch.terms.reply || watch.terms.afterwards || !is_earliest(key)) {
    signalled_.emplace_back(found->second, status);
    if (key.id != arming_) link_->request_poll();
    return;
  }
  spent_.push_back(found->second);
  pending_.erase(found);
  has_spent_ = true;
  tell_client(watch, status);
}

// It looks at the first watch of a few lanes, and says no if there are more.
bool Watcher::is_earliest(const Key& key) const {
  uint64_t lane = 0;
  for (int looks = 0; looks < 8; ++looks) {
    const auto first = pending_.upper_bound({lane, UINT64_MAX, UINT64_MAX});
    if (first == pending_.end()) return true;
    if (std::tie(first->first.sequence, first->first.id) < std::tie(key.sequence, key.id)) return false;
    lane = first->first.lane;
  }
  return false;
}

void Watcher::release_spent_now() {
  // Declared first, so that the events are released after the lock.
  std::vector<std::shared_ptr<const Watch>> spent;
  const std::lock_guard lock(mutex_);
  spent.swap(spent_);
  has_spent_ = false;
}

// Intel's CPU runtime calls a failed event complete, and tells only its callbacks the truth. So they come first.
void Watcher::pay_signalled() {
  std::unique_lock lock(mutex_);
  auto signalled = std::exchange(signalled_, {});
  lock.unlock();
  std::sort(signalled.begin(), signalled.end(), [](const auto& left, const auto& right) {
    return std::tie(left.first->key.sequence, left.first->key.id) <
           std::tie(right.first->key.sequence, right.first->key.id);
  });
  for (const auto& [watch, status] : signalled) fire(watch->key, std::min(status, status_of(watch->event.get())));
}

void Watcher::fire(const Key& key, cl_int status) {
  if (key.sequence != 0) pay_through(key.sequence, status);
  // A command can fail while those before it still run. One that has succeeded waits until the driver shows them done.
  if (key.lane == 0 || status < CL_COMPLETE) pay(key, status);
}

void Watcher::pay_through(uint64_t sequence, std::optional<cl_int> its_status) {
  // By sequence and then id, which is the order of dependence.
  std::map<std::pair<uint64_t, uint64_t>, std::pair<Key, cl_int>> finished;
  // A command found finished late in a pass may depend on one found unfinished early in it.
  for (bool again = true; again;) {
    bool found = false;
    bool skipped = false;
    Key after{0, UINT64_MAX, UINT64_MAX};
    while (const auto watch = first_after(after)) {
      const Key& key = after = watch->key;
      if (finished.contains({key.sequence, key.id})) continue;
      cl_int status = CL_QUEUED;
      if (key.sequence <= sequence) {
        status = key.sequence == sequence && its_status ? *its_status : status_of(watch->event.get());
        skipped = skipped || status > CL_COMPLETE;
      }
      if (status > CL_COMPLETE) {
        after = {key.lane, UINT64_MAX, UINT64_MAX};
      } else {
        finished.try_emplace({key.sequence, key.id}, key, status);
        found = true;
      }
    }
    again = found && skipped;
  }
  for (const auto& [order, outcome] : finished) pay(outcome.first, outcome.second);
}

void Watcher::pay(const Key& key, cl_int status) {
  // Declared first, so that the event is released after the lock.
  std::shared_ptr<const Watch> watch;
  {
    const std::lock_guard lock(mutex_);
    auto node = pending_.extract(key);
    if (!node) return;
    watch = std::move(node.mapped());
    // Under the lock: a thread that finds the watch gone may rely on its having been paid.
    tell_client(*watch, status);
  }
  if (watch->terms.afterwards) watch->terms.afterwards(status);
  if (Registry::get().take(overtaken_.exchange(key.id)).second.id == 0) overtaken_since_ = Clock::now();
}

void Watcher::tell_client(const Watch& watch, cl_int status) {
  if (watch.activity && status == CL_COMPLETE) watch.activity->finish_through(watch.key.sequence);
  const Terms& terms = watch.terms;
  const std::vector<std::byte> reply = terms.reply ? terms.reply() : std::vector<std::byte>();
  // No thread is woken to find that there is no reply.
  const Ticket ticket = terms.reply && reply.empty() ? Ticket{terms.ticket.word, Notice::kQuietChore} : terms.ticket;
  link_->reply(ticket, {}, status < 0 ? status : terms.forced_error, reply);
}

void Watcher::pay_finished() {
  pay_signalled();
  pay_through(UINT64_MAX, std::nullopt);
  release_spent();
}

void Watcher::pay_all_due() {
  pay_signalled();
  Key after;
  while (const auto watch = first_after(after)) {
    after = watch->key;
    if (const cl_int status = status_of(watch->event.get()); status <= watch->terms.trigger) fire(after, status);
  }
  release_spent();
}

void Watcher::run_on_session(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  link_->request_poll();
}

Timeout Watcher::poll_period() {
  using namespace std::chrono_literals;
  if (is_idle() && !has_spent_) return kForever;
  // One long kernel can keep a driver's only callback thread from every other event. Otherwise polls only cost time.
  const auto least = std::chrono::duration_cast<Timeout>(10 * cost_of_poll_);
  if (!Registry::get().awaits(overtaken_)) return std::max<Timeout>(25ms, least);
  const bool is_late = Clock::now() - overtaken_since_.load() > 5ms && cost_of_poll_ < 100us;
  return is_late ? pause_before_poll(last_watch_, true) : std::max<Timeout>(5ms, least);
}

void Watcher::poll() {
  pay_signalled();
  const Clock::time_point start = Clock::now();
  pay_finished();
  cost_of_poll_ = std::min<Clock::duration>(Clock::now() - start, std::chrono::milliseconds(10));
  if (start - last_full_poll_ > std::chrono::milliseconds(100)) {
    pay_all_due();
    last_full_poll_ = Clock::now();
  }
  std::unique_lock lock(mutex_);
  const auto tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const auto& task : tasks) task();
}

bool Watcher::is_idle() {
  const std::lock_guard lock(mutex_);
  return pending_.empty();
}

std::shared_ptr<const Watcher::Watch> Watcher::first_after(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto next = pending_.upper_bound(key);
  return next == pending_.end() ? nullptr : next->second;
}

}  // namespace calrun::worker::opencl
