#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>

#include "daemon/opencl/resources.h"
#include "daemon/worker/client_link.h"
#include "protocol/waiting.h"

namespace calrun::worker::opencl {

// Signals one client's completion tokens as the driver's events complete.
//
// The client must never learn of a completion before those that it implies: a read's data is put in place only when the
// read's token is signalled. Callbacks come in any order, late or never, and under the driver's locks. So a callback
// never calls the driver. It signals a token if no earlier command is watched, and otherwise wakes the session's
// thread, which asks the driver about the earlier ones. That thread also polls, for callbacks that do not come.
class Watcher : public std::enable_shared_from_this<Watcher> {
 public:
  struct Terms {
    Ticket ticket;
    cl_int trigger = CL_COMPLETE;
    // Stays mapped until then.
    Block memory{};
    // Paid in place of success.
    cl_int forced_error = CL_SUCCESS;
    // Makes a reply to go with the ticket. It must not call the driver.
    std::function<std::vector<std::byte>()> reply{};
    // Gets the status once the ticket is paid.
    std::function<void(cl_int)> afterwards{};
  };

  explicit Watcher(std::shared_ptr<ClientLink> link) : link_(std::move(link)) {}
  ~Watcher();

  // The ticket gets CL_SUCCESS when the command reaches the trigger, or the command's error.
  void watch(const Command& command, Terms terms);
  // Pays for all commands that have finished.
  void pay_finished();
  // Also for those that have failed while earlier ones still run, and for the earlier triggers.
  void pay_all_due();
  // Any thread may call it, a driver's callback too. The task runs in a later poll().
  void run_on_session(std::function<void()> task);

  // For the session's thread.
  Timeout poll_period();
  void poll();
  // Drops the events that callbacks could not.
  void release_spent() {
    if (has_spent_.load(std::memory_order_relaxed)) release_spent_now();
  }
  bool is_idle();

 private:
  struct Key {
    uint64_t lane = 0;
    uint64_t sequence = 0;
    uint64_t id = 0;
    bool operator<(const Key& other) const {
      return std::tie(lane, sequence, id) < std::tie(other.lane, other.sequence, other.id);
    }
  };
  struct Watch {
    Key key;
    Owned<cl_event> event;
    Terms terms;
    // Of the queue whose earlier commands are done when this one is.
    std::shared_ptr<Activity> activity;
  };
  class Registry;

  static void CL_CALLBACK on_event(cl_event event, cl_int status, void* id);
  void signal(const Key& key, cl_int status);
  bool is_earliest(const Key& key) const;
  void release_spent_now();
  void pay_signalled();
  void fire(const Key& key, cl_int status);
  void pay_through(uint64_t sequence, std::optional<cl_int> its_status);
  void pay(const Key& key, cl_int status);
  void tell_client(const Watch& watch, cl_int status);
  std::shared_ptr<const Watch> first_after(const Key& key);

  std::shared_ptr<ClientLink> link_;
  // Never held across a call into the driver.
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Watch>> pending_;
  std::vector<std::pair<std::shared_ptr<const Watch>, cl_int>> signalled_;
  std::vector<std::shared_ptr<const Watch>> spent_;
  std::vector<std::function<void()>> tasks_;
  // The watch whose callback is being set.
  uint64_t arming_ = 0;
  std::atomic<bool> has_spent_{false};
  // The last watch that did not wait for its callback. While that is still to come, callbacks may be late.
  std::atomic<uint64_t> overtaken_{0};
  // Since when none has come in time.
  std::atomic<Clock::time_point> overtaken_since_{};
  Clock::time_point last_watch_;
  Clock::time_point last_full_poll_;
  Clock::duration cost_of_poll_{};
};

}  // namespace calrun::worker::opencl
