#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <thread>

#include "protocol/ipc/worker_page.h"
#include "protocol/policy/tenant.h"

namespace calrun::worker {

using policy::ClientRecord;
using policy::SharedDevice;

// An allocation's id is the driver's, with a piece's uses above these bits.
inline constexpr int kBitsOfDriversIds = 40;

// Device memory that clients have freed, kept for a short while for the next allocation of its class. Only its last
// owner can have a piece back, until that client has gone and the piece has been cleared. Any thread may use it.
class MemoryCache {
 public:
  // The size is exact, so that the driver's bounds checks and answers stay right.
  struct Class {
    SharedDevice* device = nullptr;
    size_t size = 0;
    // Whatever else the API fixes when it allocates.
    std::array<uint64_t, 3> traits{};

    bool operator==(const Class&) const = default;
  };

  struct Piece {
    uint64_t handle;
    // Gives the memory back to the driver.
    std::shared_ptr<void> hold;
    // Zeroes it and waits for that. Null or false if nobody else is to have it.
    std::function<bool()> clear;
    // False while a command may still use it. Null if none can.
    std::function<bool()> is_idle = {};
    // For an API that promises never to repeat an allocation's id.
    uint64_t uses = 0;
  };

  MemoryCache(size_t most_bytes, WorkerCounters& counters);
  MemoryCache(const MemoryCache&) = delete;
  MemoryCache& operator=(const MemoryCache&) = delete;
  ~MemoryCache();

  bool wants(size_t size) const { return size <= most_bytes_; }
  uint64_t bytes_on(const SharedDevice& device) const { return counters_.cached_memory[device.index]; }
  void keep(const Class& kind, Piece piece, const void* owner);
  std::optional<Piece> take(const Class& kind, const void* taker);
  void hand_over(const void* owner);
  void release_those_of(const void* owner);
  // For an allocation that has failed. False if there was nothing.
  bool release_all();

 private:
  struct Entry {
    Class kind;
    Piece piece;
    // Null once that client has gone.
    const void* owner;
    Clock::time_point expiry;
    bool is_being_cleared = false;
    bool is_clear = false;
  };
  // The oldest comes first.
  using Entries = std::list<Entry>;

  void move_out(Entries::iterator entry, Entries& target);
  void tidy();

  const size_t most_bytes_;
  WorkerCounters& counters_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Entries entries_;
  size_t bytes_ = 0;
  bool is_clearing_ = false;
  bool is_ending_ = false;
  std::thread janitor_;
};

}  // namespace calrun::worker
