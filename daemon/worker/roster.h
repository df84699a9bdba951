#pragma once

// A worker's devices, whatever the API, and which of them a client's terms give it. Any thread may use it.

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "daemon/worker/turns.h"
#include "protocol/error.h"

namespace calrun::worker {

struct DeviceFacts {
  enum Kind { kGpu, kCpu, kOther };

  std::string name;
  Kind kind;
  uint64_t total_memory;
  // As in sysfs, or empty.
  std::string bus_id = {};
  std::string compute_mode = "default";
  // Null if the API cannot tell. It gives nothing while another process has the device to itself.
  std::function<std::optional<uint64_t>()> ask_free_memory = {};
};

struct SharedDevice {
  SharedDevice(DeviceFacts its_facts, DeviceRecord& its_record, uint64_t its_bit);

  // What the cache keeps counts as free.
  std::optional<uint64_t> free_memory() const;

  const DeviceFacts facts;
  DeviceRecord& record;
  // In a client's record.
  const uint64_t bit;
  // Likewise, in its session's NUMA nodes.
  const uint64_t node_bit;
  Contention contention;
  std::atomic_flag has_been_used;
};

// A client's terms cannot be met.
struct Unmet : Error {
  Unmet(const std::string& why, bool for_now) : Error(why), is_for_now(for_now) {}
  bool is_for_now;
};

class Roster {
 public:
  Roster(WorkerCounters& counters, Accounts& accounts) : counters_(counters), accounts_(accounts) {}

  // `describe` is called for a handle that is new.
  SharedDevice& enrol(const void* handle, const std::function<DeviceFacts()>& describe);
  // Those of `visible` that the client is to see, in that order. Throws Unmet.
  std::vector<SharedDevice*> choose(const ClientRecord& client, std::vector<SharedDevice*> visible);
  void forget(const ClientRecord& client);

 private:
  // A client that was given a device for its room. What its workload has yet to allocate is kept for it.
  struct Booking {
    const SharedDevice* device;
    uint32_t account;
    uint64_t memory_limit;
  };
  struct Offer {
    SharedDevice* device;
    std::optional<uint64_t> free_memory;
    size_t clients = 0;
  };

  void deduct_bookings(Offer& offer, uint32_t own_account) const;
  uint64_t unspent(uint32_t account, uint64_t limit) const {
    return limit - std::min(limit, accounts_.at(account).load());
  }
  void keep_those_with_room(std::vector<Offer>& offers, const ClientRecord& client, uint64_t limit) const;

  WorkerCounters& counters_;
  Accounts& accounts_;
  std::mutex mutex_;
  std::map<const void*, SharedDevice> devices_;
  // For devices beyond those that the status can show.
  std::deque<DeviceRecord> unlisted_;
  std::map<const ClientRecord*, Booking> bookings_;
};

}  // namespace calrun::worker
