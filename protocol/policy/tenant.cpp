#include "protocol/policy/tenant.h"

#include <thread>

#include "protocol/base/log.h"

namespace calrun::policy {
namespace {

uint64_t room_under(uint64_t limit, uint64_t held) { return limit - std::min(limit, held); }

}  // namespace

std::vector<SharedDevice*> Tenant::admit(std::vector<SharedDevice*> visible) {
  if (!admitted_.empty() && visible == asked_) return admitted_;
  admitted_ = registry.choose(record, visible);
  asked_ = std::move(visible);
  if (policy_.memory_limit && !admitted_.empty()) {
    limit_ = policy_.memory_limit.of(admitted_.front()->facts.total_memory);
    record.memory_limit.set(limit_);
  }
  return admitted_;
}

SharedDevice& Tenant::use(SharedDevice& device) {
  const uint64_t bit = uint64_t{1} << device.index;
  if ((record.devices & bit) == 0 && (record.devices.fetch_or(bit) & bit) == 0) on_first_use(device);
  return device;
}

uint64_t Tenant::limit_on(const SharedDevice* device) const {
  const auto found = device != nullptr ? device_limits_.find(device->index) : device_limits_.end();
  return found != device_limits_.end() ? found->second : UINT64_MAX;
}

Tenant::Charge Tenant::charge_regardless(SharedDevice& device, uint64_t bytes) {
  std::atomic<uint64_t>& on_device = record.memory_on[use(device).index];
  record.memory += bytes;
  on_device += bytes;
  return {&record, [&on_device, bytes](ClientRecord* own) {
            on_device -= bytes;
            own->memory -= bytes;
          }};
}

// It claims first and then adds up, so of two clients that race for the last room, at least one sees the other.
Tenant::Charge Tenant::try_to_charge(SharedDevice& device, uint64_t bytes) {
  const bool is_limited = limit_ != UINT64_MAX;
  // No device has as much, and the sums cannot overflow with less.
  constexpr uint64_t kMostBytes = uint64_t{1} << 50;
  bytes = std::min(bytes, kMostBytes);
  if (bytes > free_within_limit(UINT64_MAX, &device)) return nullptr;
  Charge claim = charge_regardless(device, bytes);
  const bool is_over =
      (is_limited && memory_of_workload() > limit_) || record.memory_on[device.index] > limit_on(&device);
  return is_over && bytes != 0 ? nullptr : claim;
}

Tenant::Charge Tenant::charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
  using namespace std::chrono_literals;
  const bool fits_device = bytes <= room_under(limit_on(&device), record.memory_on[device.index]);
  // Another process of the workload may just have freed or ended, and the service be about to see that.
  const bool may_fit = fits_device && bytes <= room_under(limit_, frees_late ? 0 : record.memory.load());
  for (auto waited = 0ms;; waited += 1ms) {
    if (Charge made = try_to_charge(device, bytes)) return made;
    if (!may_fit || waited == 100ms) break;
    std::this_thread::sleep_for(1ms);
  }
  log::info("process {} is refused {}: {} holds {} of its limit of {}", record.pid.load(), describe_bytes(bytes),
            fits_device ? "its workload" : "on that device it",
            describe_bytes(fits_device ? memory_of_workload() : record.memory_on[device.index].load()),
            describe_bytes(fits_device ? limit_ : limit_on(&device)));
  throw Failure(out_of_memory);
}

uint64_t Tenant::total_within_limit(uint64_t total, const SharedDevice* device) const {
  return std::min({total, limit_, limit_on(device)});
}

uint64_t Tenant::free_within_limit(uint64_t free, const SharedDevice* device) const {
  if (limit_ != UINT64_MAX) free = std::min(free, room_under(limit_, memory_of_workload()));
  return device != nullptr ? std::min(free, room_under(limit_on(device), record.memory_on[device->index])) : free;
}

}  // namespace calrun::policy
