#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "daemon/worker/client_link.h"
#include "protocol/base/descriptor.h"
#include "protocol/ipc/waiting.h"

namespace calrun::worker {

// Drivers write kernel output to the process's stdout, and do not say whose it is. The router catches that stream, and
// leases it to one client at a time. Any thread may use it.
class OutputRouter {
 public:
  using Client = std::shared_ptr<ClientLink>;
  // While a client has any, what the driver prints is that client's. The end of one gives the client its text so far.
  using Lease = std::shared_ptr<void>;

  void take_over_stdout();

  // The client has code that may print. Once two have, their shims wait for each such launch, so that it can wait here.
  void enrol(const Client& client);
  // The client has gone. If its kernels do not end soon, poll() takes its leases away.
  void leave(const Client& client);
  void poll();

  // Null if another client has the stream. Unless `jumps_queue`, also if another is waiting for it.
  Lease try_lease(const Client& client, bool jumps_queue = false);
  // Calls `granted`, now or when the clients before this one are through.
  void ask_for_lease(const Client& client, std::function<void(Lease)> granted);
  // Gives the client its text so far, if it has a lease.
  void collect(const Client& client);

 private:
  struct Waiter {
    Client client;
    std::function<void(Lease)> granted;
    Clock::time_point since = Clock::now();
  };

  Lease admit(const Client& client);
  void admit_waiters(std::unique_lock<std::mutex>& lock);
  void end_lease(const Client& client);
  std::string read_captured();

  Descriptor capture_;
  std::mutex mutex_;
  off_t collected_ = 0;
  std::set<Client> enrolled_;
  // Null while there is no lease.
  Client holder_;
  size_t leases_ = 0;
  std::optional<Clock::time_point> holder_left_;
  std::deque<Waiter> waiters_;
};

}  // namespace calrun::worker
