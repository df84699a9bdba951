#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "protocol/descriptor.h"
#include "protocol/waiting.h"

namespace calrun::worker {

// Drivers write kernel output to the process's stdout, and do not say whose it is. The desk catches that stream, and
// lets one client at a time run kernels that may print. Any thread may use it.
class PrintDesk {
 public:
  using ClientId = const void*;

  // Takes over stdout.
  PrintDesk();

  // These start a turn, of which a client may have many at once. Each must be ended.
  // Succeeds only if that keeps nobody waiting.
  bool try_begin(ClientId client);
  // Calls `granted`, now or when it is the client's turn.
  void begin(ClientId client, std::function<void()> granted);
  // Calls `meanwhile` until it is the client's turn. Two clients' kernels may be waiting for each other, so after a
  // while it gives up, and returns false.
  bool await_turn(ClientId client, const std::function<void()>& meanwhile);
  static constexpr const char* kGaveUp =
      "another client's printing kernel has run for 5 s, so this process no longer waits for its turn, and kernel "
      "output may reach the wrong process; CAL_GROUP keeps clients apart";
  void end(ClientId client);
  // The client has gone. If its kernels do not end soon, poll() takes its turns away.
  void leave(ClientId client);
  void poll();

  // What has been printed since the last call. Nothing unless it is this client's turn.
  std::vector<std::byte> collect(ClientId client);

 private:
  struct Waiter {
    ClientId client;
    std::function<void()> granted;
  };

  bool admit(ClientId client);
  void admit_waiters(std::unique_lock<std::mutex>& lock);
  std::vector<std::byte> read_captured();

  Descriptor capture_;
  std::mutex mutex_;
  off_t collected_ = 0;
  ClientId holder_ = nullptr;
  size_t turns_ = 0;
  std::optional<Clock::time_point> holder_left_;
  std::deque<Waiter> waiters_;
};

// Adds to what a client has yet to fetch. Past a limit, output is lost, as it is when a driver's own buffer is full.
void keep_output(std::vector<std::byte>& kept, std::span<const std::byte> more);

}  // namespace calrun::worker
