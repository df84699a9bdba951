#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>

#include "daemon/opencl/resources.h"
#include "daemon/worker/client_link.h"

namespace calrun::worker::opencl {

// Pays one client's tickets as the driver's events complete. The driver's thread that learns of a completion wakes the
// client itself.
//
// Drivers run callbacks in any order, and some run none for a failed command. The client, though, must never learn of
// a completion before those that it implies: a read's data is put in place only when the read's ticket is paid. So
// each payment first pays for all earlier commands that have finished, and poll() finds what the driver kept quiet.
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

  // The ticket gets CL_SUCCESS when the command reaches the trigger, or the command's error.
  void watch(const Command& command, Terms terms);
  // Pays for all commands that have finished.
  void pay_finished() { pay_through(UINT64_MAX, std::nullopt); }
  // The same and then `ticket`, from a callback in which the driver may hold locks of its own.
  void pay_after_finished(Ticket ticket);
  void poll() {
    poll_for([](cl_int status, cl_int trigger) { return status <= trigger; });
  }
  // Right after a failure. Intel's CPU runtime calls a failed event complete, and tells only its callbacks the truth.
  void pay_failed() {
    poll_for([](cl_int status, cl_int /*trigger*/) { return status < CL_COMPLETE; });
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
  void poll_for(bool (*is_due)(cl_int status, cl_int trigger));
  void fire(const Key& key, cl_int status);
  void pay_through(uint64_t sequence, std::optional<cl_int> its_status);
  void pay(const Key& key, cl_int status);
  std::shared_ptr<const Watch> first_after(const Key& key);

  std::shared_ptr<ClientLink> link_;
  // Never held across a call into the driver.
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Watch>> pending_;
};

}  // namespace calrun::worker::opencl
