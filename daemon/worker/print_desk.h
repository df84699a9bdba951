#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "protocol/descriptor.h"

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
      "output "
      "may reach the wrong process; CAL_GROUP keeps clients apart";
  void end();

  // What has been printed since the last call. For the client whose turn it is.
  std::vector<std::byte> collect();

 private:
  struct Waiter {
    ClientId client;
    std::function<void()> granted;
  };

  bool admit(ClientId client);
  std::vector<std::byte> read_captured();

  Descriptor capture_;
  std::mutex mutex_;
  off_t collected_ = 0;
  ClientId holder_ = nullptr;
  size_t turns_ = 0;
  std::deque<Waiter> waiters_;
};

}  // namespace calrun::worker
