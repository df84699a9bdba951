#pragma once

// The memory that workers share with their supervisor. No client sees it.

#include "protocol/limits.h"
#include "protocol/shared_layout.h"
#include "protocol/terms.h"

namespace calrun {

// A figure that one thread writes and others read.
class Tally {
 public:
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void add(uint64_t amount = 1) { set(get() + amount); }

 private:
  std::atomic<uint64_t> value_;
};

// The supervisor clears it and sets the first three before it passes the client on. From then on the worker writes it.
struct alignas(kCacheLine) ClientRecord {
  std::atomic<int32_t> pid;
  uint32_t account;
  Terms terms;
  std::atomic<int32_t> running;  // Queues that may have a kernel running, and calls on threads of their own.
  std::atomic<bool> is_in_call;
  std::atomic<bool> is_suspect;
  Tally devices;  // A bit for each of the worker's that it has used.
  Tally memory;
  Tally memory_limit;  // In bytes, once its devices are known.
  Tally launches;
  Tally bytes_moved;
  Tally waits;
  Tally program_cache_hits;
  Tally memory_cache_hits;
};

struct DeviceRecord {
  std::array<char, 128> name;
  std::array<char, 24> compute_mode;
  uint64_t total_memory;
  std::atomic<uint64_t> held_memory;
  std::atomic<uint64_t> cached_memory;
};

struct WorkerCounters {
  std::atomic<uint64_t> contexts_created;
  std::atomic<bool> is_spent;           // A fault has ended its context for good, so it must get no more clients.
  std::atomic<uint32_t> seats;          // Supervisor: how many of the records have ever been used.
  std::atomic<uint32_t> known_devices;  // Raised once the next record is filled.
  std::array<DeviceRecord, 64> devices;
  std::array<ClientRecord, limits::kClients> clients;
};

// For all workers of a service: the device memory that each workload holds.
using Accounts = std::array<std::atomic<uint64_t>, 2 * limits::kClients>;

}  // namespace calrun
