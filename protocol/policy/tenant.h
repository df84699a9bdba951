#pragma once

#include <memory>

#include "protocol/policy/device_registry.h"
#include "protocol/policy/scheduler.h"

namespace calrun::policy {

// A client as operators see and limit it, on either route: its devices, memory, launches and figures. Any thread may
// use it, once its devices are admitted and their limits set.
class Tenant {
 public:
  // Device memory that counts for the client and its workload while any copy lives. None may outlive the tenant.
  using Charge = std::shared_ptr<void>;

  Tenant(DeviceRegistry& its_registry, ClientRecord& its_record)
      : registry(its_registry), record(its_record), scheduler(registry.page, record), policy_(record.client_policy) {}
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  virtual ~Tenant() = default;

  // Those of `visible` that its policy gives it. Throws Unmet.
  std::vector<SharedDevice*> admit(std::vector<SharedDevice*> visible);
  SharedDevice& use(SharedDevice& device);
  // A further limit, on what this client alone holds there.
  void limit_device(const SharedDevice& device, uint64_t bytes) { device_limits_[device.index] = bytes; }

  // Throws `out_of_memory` as a Failure if that would pass a limit.
  Charge charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory);
  // Null if it would.
  Charge try_to_charge(SharedDevice& device, uint64_t bytes);
  // For memory that the driver has taken already.
  Charge charge_regardless(SharedDevice& device, uint64_t bytes);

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
  uint64_t limit_on(const SharedDevice* device) const;
  uint64_t memory_of_workload() const { return registry.page.memory_of_workload(record.account); }

  const ClientPolicy policy_;
  uint64_t limit_ = UINT64_MAX;
  std::map<size_t, uint64_t> device_limits_;
  // So that a program which asks for a device again is given the same.
  std::vector<SharedDevice*> asked_;
  std::vector<SharedDevice*> admitted_;
};

}  // namespace calrun::policy
