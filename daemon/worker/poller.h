#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <deque>
#include "daemon/worker/activity.h"
#include "daemon/worker/client_link.h"
#include "protocol/ipc/waiting.h"

namespace calrun::worker {

// Learns of one client's completions by asking the driver, and signals their tokens. The client never learns of a
// completion before those that it implies. For the session's thread only, but where it says otherwise.
class Poller {
 public:
  // What a query gives until its command has ended, and what a watch gets that is cancelled or runs out of time.
  static constexpr int32_t kPending = INT32_MAX;
  // A watch that is ordered with no other, and one that only poll_all() asks about.
  static constexpr uint64_t kOwnLane = UINT64_MAX;
  static constexpr uint64_t kNoLane = 0;

  // Watches that end in one poll do so in this order, so a thread whose wait is over sees all that came before.
  enum Rank { kHousekeeping, kNews, kWait };

  struct Watch {
    // Commands of one lane end in the order of their sequence, and none depends on one of a higher sequence.
    uint64_t lane = kOwnLane;
    uint64_t sequence = 0;
    Rank rank = kHousekeeping;
    // Someone is waiting, so it is worth spinning for.
    bool is_urgent = false;
    std::function<int32_t()> query = {};
    // These get the status, in this order.
    std::function<void(int32_t)> action = {};
    CompletionToken token = {};
    // Of the queue whose earlier commands are done when this one is.
    std::shared_ptr<Activity> activity = {};
    // For cancel_if().
    const void* subject = nullptr;
    Clock::time_point deadline = Clock::time_point::max();
  };

  struct Key {
    uint64_t lane = 0;
    uint64_t sequence = 0;
    uint64_t id = 0;

    bool operator<(const Key& other) const {
      return std::tie(lane, sequence, id) < std::tie(other.lane, other.sequence, other.id);
    }
    bool is_before(const Key& other) const { return std::tie(sequence, id) < std::tie(other.sequence, other.id); }
  };

  explicit Poller(std::shared_ptr<ClientLink> link) : link_(std::move(link)) {}

  // Throws ProtocolError if the client has more watches than words to learn of them.
  Key add(Watch watch);
  // Asks about the first watches of each lane.
  void poll() { poll_through(UINT64_MAX, kPending); }
  // Asks about every watch: a command can fail while those before it still run.
  void poll_all();
  // Ends the watch with a status that the caller has from the driver, after the earlier ones that have ended.
  void conclude(const Key& key, int32_t status);
  void cancel_if(const std::function<bool(const Watch&)>& condition);

  bool is_idle();
  bool is_watching(uint64_t lane);
  // Something has been done that may end a watch soon.
  void expect_change() { last_change_ = Clock::now(); }
  // How long to pause before the next poll. It may be kForever.
  Timeout period() { return is_idle() ? kForever : pause(urgent_ != 0); }
  Timeout pause(bool is_urgent) const;

  // These two are for any thread, a driver's callback too, and never call the driver.
  // Signals a watch's token if it has no action and no earlier command is watched. Otherwise the next poll sees to it.
  void report(const Key& key, int32_t status, bool may_signal);
  void add_task(std::function<void()> task);

  // For between commands.
  void run_tasks();
  // Drops the watches that report() could not, since they hold objects of the driver's.
  void drop_reported() {
    if (has_signalled_.load(std::memory_order_relaxed)) drop_signalled();
  }
  bool has_reported() const { return has_signalled_; }
  // Acts on what report() has left.
  void conclude_reported();

  // For a driver that calls back: is told of each watch that ends without its callback's help.
  std::function<void(const Key&)> on_polled;
  bool has_callbacks() const { return on_polled != nullptr; }

 private:
  struct Entry : Watch {
    Key key;
    bool is_ending = false;
  };

  void poll_through(uint64_t sequence, int32_t its_status);
  std::shared_ptr<Entry> first_after(const Key& key);
  bool is_earliest(const Key& key) const;
  void end(const Key& key, int32_t status);
  void tell_client(Entry& entry, int32_t status);
  void drop_signalled();

  std::shared_ptr<ClientLink> link_;
  Clock::time_point last_change_;
  std::atomic<size_t> urgent_{0};
  std::atomic<bool> has_signalled_{false};
  // Never held across a call into the driver.
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Entry>> pending_;
  std::vector<std::pair<std::shared_ptr<Entry>, int32_t>> reported_;
  std::vector<std::shared_ptr<Entry>> signalled_;
  std::deque<std::function<void()>> tasks_;
};

}  // namespace calrun::worker
