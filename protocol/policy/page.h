#pragma once

// The policy page: the accounts, scheduler state and counters of one service. The supervisor, its workers and its
// direct clients all map it.
//
// Any of them may die at any instant, so it has no lock, and no total that a dead process could leave wrong. A client's
// figures stand only in its own slot, totals are sums over slots, and the supervisor clears a slot when its client has
// gone. A direct client can write anywhere in it, so whatever is used as an index is checked first.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ctime>
#include <numeric>
#include <span>
#include <string>

#include "protocol/base/limits.h"
#include "protocol/config/client_policy.h"
#include "protocol/ipc/shared_layout.h"
#include "protocol/ipc/waiting.h"

namespace calrun::policy {

// The same in all processes, and cheap enough for every wait.
inline int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// The unit of the page's other times.
inline int64_t microseconds_now() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::microseconds(1);
}

template <size_t Size>
std::string text_in(const std::array<char, Size>& letters) {
  return {letters.data(), strnlen(letters.data(), Size)};
}

template <size_t Size>
void set_text(std::array<char, Size>& letters, std::string_view text) {
  letters = {};
  text.copy(letters.data(), Size);
}

// A figure that others only read.
class Tally {
 public:
  uint64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  // For a single writer.
  void add(uint64_t amount = 1) { set(get() + amount); }
  void add_from_any_thread(uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_;
};

// The devices of one worker or direct client, in its own order, as indices into the page's.
struct DeviceList {
  std::span<const uint8_t> get() const { return std::span(indices).first(std::min<size_t>(count, indices.size())); }

  std::atomic<uint32_t> count;  // Raised once the next index is there.
  std::array<uint8_t, limits::kDevices> indices;
};

// The time in which a client has had work on a device. See device_time.h.
struct DeviceTime {
  int64_t total() const {
    const int64_t since = busy_since;
    return ended + (since != 0 ? microseconds_now() - since : 0);
  }

  std::atomic<int64_t> busy_since;  // 0 while it has none.
  std::atomic<int64_t> ended;
  // Under a compute limit: up to when its workload's time is counted, and when that workload may launch again.
  std::atomic<int64_t> counted_until;
  std::atomic<int64_t> paused_until;
};

// Where a client's memory is. See suspension.h.
struct Residence {
  enum State : uint8_t { kResident, kSuspended, kReturning };

  // The supervisor says whether the client is to stay suspended, and then counts that order.
  std::atomic<bool> is_held;
  std::atomic<uint32_t> orders;
  // The client writes its answer, and then the count of the orders that it has obeyed.
  std::array<char, 240> answer;
  std::atomic<uint32_t> obeyed;
  std::atomic<bool> is_asked_to_yield;  // Set by a client that waits for room.

  std::atomic<State> state;
  std::array<std::atomic<uint64_t>, limits::kDevices> suspended_on;  // Parts of `memory_on`.
  std::atomic<uint64_t> host_memory;                                 // What its copies take.
  std::atomic<int64_t> idle_since;                                   // 0 while it is busy.
  std::atomic<int64_t> slice_start;
  std::atomic<int64_t> move_time;  // Out and in together, once that is known.
  std::atomic<int64_t> refuses_until;
  // While it waits for room: its place, on which devices, and until when that holds if it says nothing more.
  std::atomic<int64_t> place_in_line;
  std::atomic<uint64_t> wanted_devices;
  std::atomic<int64_t> waits_until;
};

// One slot. The supervisor clears it and sets the first group before the client starts. From then on the client's
// worker writes it, or the client itself if it is direct.
struct alignas(kCacheLine) ClientRecord {
  // The parts of the policy that the supervisor may change at any time.
  Priority priority() const { return std::min(live(client_policy.priority), Priority::kHigh); }
  double compute_limit() const { return live(client_policy.compute_limit); }
  // In bytes, once its devices are known. 0 is none.
  uint64_t memory_limit() const {
    const Amount limit{live(client_policy.memory_limit.bytes), live(client_policy.memory_limit.percent)};
    return memory_of_first_device.get() != 0 ? limit.of(memory_of_first_device.get()) : 0;
  }
  template <class Value>
  static Value live(const Value& value) {
    return std::atomic_ref(const_cast<Value&>(value)).load(std::memory_order_relaxed);
  }

  uint64_t resident_on(size_t device) const {
    const uint64_t away = residence.state != Residence::kReturning ? residence.suspended_on[device].load() : 0;
    const uint64_t all = memory_on[device];
    return all - std::min(all, away);
  }
  uint64_t suspended_memory() const {
    return std::accumulate(residence.suspended_on.begin(), residence.suspended_on.end(), uint64_t{0});
  }
  void wait_for(std::string_view what, int64_t since) {
    set_text(awaited, what);
    waiting_since = since;
  }

  std::atomic<uint32_t> account;  // Its workload's number. 0 in a free slot, and once the client is evicted.
  std::atomic<int32_t> pid;
  int32_t worker;  // 0 for a direct client.
  bool is_rank;    // Its launcher may have bound it to a core, for its own threads alone.
  ClientPolicy client_policy;

  std::atomic<uint64_t> memory;
  std::atomic<uint32_t> booked_device;  // Its index plus one, if the client was given it for its room.

  // On a line of their own, because every sum reads the first.
  alignas(kCacheLine) std::atomic<int32_t> running;  // Queues that may have a kernel running, and long calls.
  std::atomic<bool> is_evicted;                      // The supervisor sets it, for a direct client.
  std::atomic<bool> is_in_call;
  DeviceTime device_time;
  Tally launches;
  Tally bytes_moved;
  Tally waits;
  Tally program_cache_hits;
  Tally memory_cache_hits;
  Tally memory_of_first_device;
  std::atomic<uint64_t> devices;  // A bit for each of the page's that it has used.
  std::array<std::atomic<uint64_t>, limits::kDevices> memory_on;

  std::atomic<int64_t> waiting_since;  // By coarse_milliseconds(), or 0.
  std::array<char, 64> awaited;        // Empty for the device.

  alignas(kCacheLine) Residence residence;

  // For a direct client, which is its own worker.
  Tally contexts_created;
  DeviceList known_devices;
};

// Who has launched on a device of late. Each word is a slot and a time; scheduler.cpp packs them.
struct alignas(kCacheLine) Contention {
  // For each priority, the last two clients, the newer first.
  std::array<std::array<std::atomic<uint64_t>, 2>, kPriorityNames.size()> seen;
  std::array<std::atomic<uint64_t>, kPriorityNames.size()> last_quick;
};

// One device, whichever APIs and processes use it.
struct DeviceRecord {
  std::atomic<uint64_t> identity;  // 0 while the record is free. Whoever sets it describes the device.
  std::array<char, 128> name;
  std::array<char, 24> compute_mode;
  uint64_t total_memory;
  Contention contention;
};

struct Page {
  std::span<ClientRecord> used_slots() { return std::span(clients).first(std::min<size_t>(slots, clients.size())); }
  uint32_t slot_of(const ClientRecord& client) const { return static_cast<uint32_t>(&client - clients.data()); }

  uint64_t memory_of_workload(uint32_t account) {
    uint64_t sum = 0;
    for (const ClientRecord& client : used_slots()) sum += client.account == account ? client.memory.load() : 0;
    return sum;
  }
  uint64_t memory_held_on(size_t device) {
    uint64_t sum = 0;
    for (const ClientRecord& client : used_slots()) sum += client.account != 0 ? client.resident_on(device) : 0;
    return sum;
  }

  // Has every worker and direct client look at its slots.
  void announce() {
    ++announcements;
    futex_wake_all(announcements);
  }

  std::atomic<uint32_t> announcements;
  std::atomic<uint32_t> slots;     // Supervisor: one past the highest slot that is taken.
  std::atomic<uint32_t> taken;     // Supervisor: how many are.
  std::atomic<uint32_t> bookings;  // How many have been made, so that one made on old figures is noticed.
  std::array<DeviceRecord, limits::kDevices> devices;
  // Last, because under a limit on file sizes the page ends early. A client that has gone keeps its slot for a while.
  std::array<ClientRecord, 2 * limits::kClients> clients;
};

inline constexpr size_t kBytesBeforeSlots = sizeof(Page) - sizeof(Page::clients);

}  // namespace calrun::policy
