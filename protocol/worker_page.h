#pragma once

// The memory that a worker shares with its supervisor. No client sees it.

#include "protocol/limits.h"
#include "protocol/shared_layout.h"

namespace calrun {

// The supervisor clears it and sets the pid before it passes the client on. From then on the worker writes it.
struct alignas(kCacheLine) ClientRecord {
  std::atomic<int32_t> pid;
  std::atomic<int32_t> running;  // Queues that may have a kernel running, and calls on threads of their own.
  std::atomic<bool> is_in_call;
  std::atomic<bool> is_suspect;
};

struct WorkerCounters {
  std::atomic<uint64_t> contexts_created;
  std::atomic<bool> is_spent;   // A fault has ended its context for good, so it must get no more clients.
  std::atomic<uint32_t> seats;  // Supervisor: how many of the records have ever been used.
  std::array<ClientRecord, limits::kClients> clients;
};

}  // namespace calrun
