#include "daemon/opencl/watcher.h"

#include <unordered_map>

#include "daemon/worker/backend.h"
#include "protocol/log.h"

namespace calrun::worker::opencl {

// A driver's callback carries an id and no pointer, because it may come late, after poll() has paid, or never.
class Watcher::Registry {
 public:
  using Entry = std::pair<std::shared_ptr<Watcher>, Key>;

  static Registry& get() {
    static Registry registry;
    return registry;
  }

  Key add(std::shared_ptr<Watcher> watcher, uint64_t lane, uint64_t sequence) {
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

 private:
  std::mutex mutex_;
  uint64_t issued_ = 0;
  std::unordered_map<uint64_t, Entry> entries_;
};

void Watcher::watch(const Command& command, Terms terms) {
  const cl_int trigger = terms.trigger;
  const uint64_t lane = trigger == CL_COMPLETE ? command.position.lane : 0;
  const Key key = Registry::get().add(shared_from_this(), lane, command.position.sequence);
  const bool ends_earlier_ones = lane != 0 && (command.queue->lane != 0 || command.follows_all);
  auto watch = std::make_shared<const Watch>(
      Watch{key, command.event, std::move(terms), ends_earlier_ones ? command.queue->activity : nullptr});
  std::unique_lock lock(mutex_);
  pending_.emplace(key, std::move(watch));
  const size_t watches = pending_.size();
  lock.unlock();
  check_watch_limit(watches);
  // Drivers before OpenCL 2.0 refuse the earlier triggers, which leaves those to poll().
  driver().clSetEventCallback(command.event.get(), trigger, on_event, reinterpret_cast<void*>(key.id));
}

void Watcher::on_event(cl_event event, cl_int status, void* id) {
  const Registry::Entry entry = Registry::get().take(reinterpret_cast<uint64_t>(id));
  if (!entry.first) return;
  try {
    // PoCL also says "complete" of an event that had failed before the callback was set.
    if (status <= CL_COMPLETE) return entry.first->fire(entry.second, std::min(status, status_of(event)));
    // PoCL reports the other states with events locked, and asking about those would deadlock.
    run_in_background([entry, status] { entry.first->fire(entry.second, status); });
  } catch (const std::exception& error) {
    log::warning("a completion is left to the next poll: {}", error.what());
  }
}

void Watcher::fire(const Key& key, cl_int status) {
  if (key.sequence != 0) pay_through(key.sequence, status);
  if (key.lane == 0) pay(key, status);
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
    if (watch->activity && status == CL_COMPLETE) watch->activity->finish_through(key.sequence);
    const Terms& terms = watch->terms;
    const std::vector<std::byte> reply = terms.reply ? terms.reply() : std::vector<std::byte>();
    // No thread is woken to find that there is no reply.
    const Ticket ticket = terms.reply && reply.empty() ? Ticket{terms.ticket.word, Notice::kQuietChore} : terms.ticket;
    // Under the lock: a thread that finds the watch gone may rely on its having been paid.
    link_->reply(ticket, {}, status < 0 ? status : terms.forced_error, reply);
  }
  if (watch->terms.afterwards) watch->terms.afterwards(status);
  Registry::get().take(key.id);
}

void Watcher::pay_after_finished(Ticket ticket) {
  if (is_idle()) return link_->pay(ticket, CL_SUCCESS);
  run_in_background([self = shared_from_this(), ticket] {
    self->pay_finished();
    self->link_->pay(ticket, CL_SUCCESS);
  });
}

void Watcher::poll_for(bool (*is_due)(cl_int status, cl_int trigger)) {
  Key after;
  while (const auto watch = first_after(after)) {
    after = watch->key;
    const cl_int status = status_of(watch->event.get());
    if (!is_due(status, watch->terms.trigger)) continue;
    fire(after, status);
    // A command can fail while those before it in its lane still run.
    pay(after, status);
  }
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
