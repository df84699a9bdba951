#pragma once

#include <memory>

#include <mutex>
#include "protocol/policy/device_registry.h"
#include "protocol/policy/scheduler.h"

namespace calrun::policy {

// A client as operators see and limit it, on either route: its devices, memory, launches and figures. Any thread may
// use it, once its devices are admitted and their limits set.
class Tenant {
 public:
  // Device memory that counts for the client and its workload while any copy lives, or until the tenant ends.
  using Charge = std::shared_ptr<void>;

  Tenant(DeviceRegistry& its_registry, ClientRecord& its_record)
      : registry(its_registry), record(its_record), scheduler(registry.page, record) {
    account_->record = &record;
  }
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  virtual ~Tenant();

  // For a client that goes on from another worker. There is a bit for each of the page's devices.
  uint64_t admitted_devices() const;
  void keep_to(uint64_t devices) { kept_to_ = devices; }
  // Those of `visible` that its policy gives it. Throws Unmet.
  std::vector<SharedDevice*> admit(std::vector<SharedDevice*> visible);
  SharedDevice& use(SharedDevice& device);
  // A further limit, on what this client alone holds there.
  void limit_device(const SharedDevice& device, uint64_t bytes, const char* name) {
    device_limits_[device.index] = bytes;
    device_limits_name_ = name;
  }

  // Throws `out_of_memory` as a Failure if that would pass a limit. The first that each limit causes is Explained.
  Charge charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory);
  // Null if it would.
  Charge try_to_charge(SharedDevice& device, uint64_t bytes);
  // For memory that the driver has taken already.
  Charge charge_regardless(SharedDevice& device, uint64_t bytes);

  // Charged memory that has left the device, and host memory that a copy takes.
  Charge count_as_suspended(const SharedDevice& device, uint64_t bytes) {
    return count(record.residence.suspended_on[device.index], bytes);
  }
  Charge count_on_host(uint64_t bytes) { return count(record.residence.host_memory, bytes); }

  bool is_limited() const { return limit() != UINT64_MAX || !device_limits_.empty(); }
  // What memory queries are to say in place of these.
  uint64_t total_within_limit(uint64_t total, const SharedDevice* device = nullptr) const;
  uint64_t free_within_limit(uint64_t free, const SharedDevice* device = nullptr) const;

  DeviceRegistry& registry;
  ClientRecord& record;
  Scheduler scheduler;
  // Whether memory that the client has freed itself may count for a moment longer.
  bool frees_late = false;

 private:
  virtual void on_first_use(SharedDevice& /*device*/) {}
  uint64_t limit() const {
    const uint64_t bytes = record.memory_limit();
    return bytes != 0 ? bytes : UINT64_MAX;
  }
  uint64_t limit_on(const SharedDevice* device) const;
  // Adds to figures of the record's, for as long as the result lives.
  Charge count(std::atomic<uint64_t>& figure, uint64_t bytes, std::atomic<uint64_t>* total = nullptr);
  uint64_t memory_of_workload() const { return registry.page.memory_of_workload(record.account); }

  // The record, for as long as it is this client's.
  struct Account {
    std::mutex mutex;
    ClientRecord* record = nullptr;
  };

  const std::shared_ptr<Account> account_ = std::make_shared<Account>();
  // For the workload's limit, and for a device's.
  std::array<std::atomic_flag, 2> has_explained_{};

  std::map<size_t, uint64_t> device_limits_;
  const char* device_limits_name_ = "";
  // So that a program which asks for a device again is given the same.
  std::vector<SharedDevice*> asked_;
  std::vector<SharedDevice*> admitted_;
  std::optional<uint64_t> kept_to_;
};

}  // namespace calrun::policy
