#include "daemon/opencl/watcher.h"

#include <algorithm>
#include <unordered_map>

#include "daemon/worker/api_session.h"
#include "protocol/base/log.h"
#include "protocol/ipc/fields.h"

namespace calrun::worker::opencl {

namespace {

// A driver's callback carries a watch's id and no pointer, because it may come late, or never.
class Callbacks {
 public:
  struct Expected {
    std::weak_ptr<Poller> poller;
    Poller::Key key;
  };

  static Callbacks& get() {
    static Callbacks callbacks;
    return callbacks;
  }
  void add(Expected expected) {
    const std::lock_guard lock(mutex_);
    expected_.emplace(expected.key.id, std::move(expected));
  }
  Expected take(uint64_t id) {
    const std::lock_guard lock(mutex_);
    auto node = expected_.extract(id);
    return node ? std::move(node.mapped()) : Expected();
  }
  bool awaits(uint64_t id) {
    const std::lock_guard lock(mutex_);
    return expected_.contains(id);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, Expected> expected_;
};

// The watch whose callback this thread is setting. For an event that has failed by then, PoCL says "complete".
thread_local uint64_t arming = 0;

void CL_CALLBACK on_event(cl_event /*event*/, cl_int status, void* id) {
  try {
    const auto [poller, key] = Callbacks::get().take(number_of(id));
    if (const auto alive = poller.lock()) alive->report(key, std::min(status, CL_COMPLETE), key.id != arming);
  } catch (const std::exception& error) {
    log::warning("a completion is left to the next poll: {}", error.what());
  }
}

}  // namespace

Watcher::Watcher(const std::shared_ptr<Poller>& poller) : poller_(poller) {
  poller->on_polled = [this](const Poller::Key& key) {
    if (Callbacks::get().take(std::exchange(overtaken_, key.id)).key.id == 0) overtaken_since_ = Clock::now();
  };
}

Watcher::~Watcher() { Callbacks::get().take(overtaken_); }

void Watcher::watch(const Command& command, Poller::Watch watch, cl_int trigger, Block memory, bool is_awaited) {
  watch.lane = trigger == CL_COMPLETE ? command.position.lane : Poller::kNoLane;
  watch.sequence = command.position.sequence;
  if (watch.lane != Poller::kNoLane && (command.queue->lane != 0 || command.follows_all))
    watch.activity = command.queue->activity;
  watch.query = [event = command.event, trigger, memory = std::move(memory)] {
    const cl_int status = status_of(event.get());
    return status > trigger ? Poller::kPending : std::min(status, CL_COMPLETE);
  };
  const Poller::Key key = poller_->add(std::move(watch));
  // A ring that is never empty leaves no time for polls.
  constexpr uint64_t kMostUnarmed = 256;
  if (!is_awaited && command.queue->lane != 0 && ++unawaited_ % kMostUnarmed != 0) {
    unarmed_.emplace(command.event, key);
    return;
  }
  if (const auto earlier = std::exchange(unarmed_, std::nullopt))
    arm(earlier->first.get(), earlier->second, CL_COMPLETE);
  arm(command.event.get(), key, trigger);
}

void Watcher::arm(cl_event event, const Poller::Key& key, cl_int trigger) {
  Callbacks::get().add({poller_, key});
  // Drivers before OpenCL 2.0 refuse the earlier triggers, which leaves those to poll().
  driver().clSetEventCallback(event, trigger, on_event, reinterpret_cast<void*>(arming = key.id));
  arming = 0;
  // For an event that is done already, some drivers never call back.
  const cl_int status = status_of(event);
  poller_->conclude_reported();
  if (status <= trigger) poller_->conclude(key, std::min(status, CL_COMPLETE));
}

// Intel's CPU runtime calls a failed event complete, and tells only its callbacks the truth. So they come first.
void Watcher::poll_finished() {
  poller_->conclude_reported();
  poller_->poll();
  poller_->drop_reported();
  if (unarmed_ && !poller_->is_watching(unarmed_->second.lane)) unarmed_.reset();
}

Timeout Watcher::poll_period() {
  using namespace std::chrono_literals;
  if (poller_->is_idle() && !poller_->has_reported()) return kForever;
  // One long kernel can keep a driver's only callback thread from every other event. Otherwise polls only cost time.
  const auto least = std::chrono::duration_cast<Timeout>(10 * cost_of_poll_);
  if (!Callbacks::get().awaits(overtaken_)) return std::max<Timeout>(25ms, least);
  const bool is_late = Clock::now() - overtaken_since_ > 5ms && cost_of_poll_ < 100us;
  return is_late ? poller_->pause(true) : std::max<Timeout>(5ms, least);
}

void Watcher::poll() {
  poller_->conclude_reported();
  const Clock::time_point start = Clock::now();
  poll_finished();
  cost_of_poll_ = std::min<Clock::duration>(Clock::now() - start, std::chrono::milliseconds(10));
  if (start - last_full_poll_ > std::chrono::milliseconds(100)) {
    poll_all();
    last_full_poll_ = Clock::now();
  }
}

}  // namespace calrun::worker::opencl
