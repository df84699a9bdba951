#include "protocol/policy/tenant.h"

#include <algorithm>
#include <thread>
#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun::policy {
namespace {

uint64_t room_under(uint64_t limit, uint64_t held) { return limit - std::min(limit, held); }

}  // namespace

Tenant::~Tenant() {
  const std::lock_guard lock(account_->mutex);
  account_->record = nullptr;
  record.memory = 0;
  std::ranges::fill(record.memory_on, 0);
  std::ranges::fill(record.residence.suspended_on, 0);
  record.residence.host_memory = 0;
}

std::vector<SharedDevice*> Tenant::admit(std::vector<SharedDevice*> visible) {
  if (!admitted_.empty() && visible == asked_) return admitted_;
  admitted_ = kept_to_ ? visible : registry.choose(record, visible);
  if (kept_to_)
    std::erase_if(admitted_, [&](const SharedDevice* device) { return (*kept_to_ >> device->index & 1) == 0; });
  asked_ = std::move(visible);
  if (!admitted_.empty()) record.memory_of_first_device.set(admitted_.front()->facts.total_memory);
  return admitted_;
}

uint64_t Tenant::admitted_devices() const {
  uint64_t devices = 0;
  for (const SharedDevice* device : admitted_) devices |= uint64_t{1} << device->index;
  return devices;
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

Tenant::Charge Tenant::count(std::atomic<uint64_t>& figure, uint64_t bytes, std::atomic<uint64_t>* total) {
  figure += bytes;
  if (total != nullptr) *total += bytes;
  return {&record, [account = account_, &figure, total, bytes](ClientRecord* /*record*/) {
            const std::lock_guard lock(account->mutex);
            if (account->record == nullptr) return;
            figure -= bytes;
            if (total != nullptr) *total -= bytes;
          }};
}

Tenant::Charge Tenant::charge_regardless(SharedDevice& device, uint64_t bytes) {
  return count(record.memory_on[use(device).index], bytes, &record.memory);
}

// It claims first and then adds up, so of two clients that race for the last room, at least one sees the other.
Tenant::Charge Tenant::try_to_charge(SharedDevice& device, uint64_t bytes) {
  // No device has as much, and the sums cannot overflow with less.
  constexpr uint64_t kMostBytes = uint64_t{1} << 50;
  bytes = std::min(bytes, kMostBytes);
  if (bytes > free_within_limit(UINT64_MAX, &device)) return nullptr;
  Charge claim = charge_regardless(device, bytes);
  const bool is_over =
      (limit() != UINT64_MAX && memory_of_workload() > limit()) || record.memory_on[device.index] > limit_on(&device);
  return is_over && bytes != 0 ? nullptr : claim;
}

Tenant::Charge Tenant::charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
  using namespace std::chrono_literals;
  const bool fits_device = bytes <= room_under(limit_on(&device), record.memory_on[device.index]);
  // Another process of the workload may just have freed or ended, and the service be about to see that.
  const bool may_fit = fits_device && bytes <= room_under(limit(), frees_late ? 0 : record.memory.load());
  for (auto waited = 0ms;; waited += 1ms) {
    if (Charge made = try_to_charge(device, bytes)) return made;
    if (!may_fit || waited == 100ms) break;
    std::this_thread::sleep_for(1ms);
  }
  if (has_explained_.at(fits_device ? 0 : 1).test_and_set()) throw Failure(out_of_memory);
  throw Explained(out_of_memory,
                  fits_device
                      ? text("{} is refused by the memory limit (--memory-limit, CAL_MEMORY_LIMIT): this workload "
                             "holds {} of its {}",
                             describe_bytes(bytes), describe_bytes(memory_of_workload()), describe_bytes(limit()))
                      : text("{} is refused by {}: on {} this process holds {} of its {}", describe_bytes(bytes),
                             device_limits_name_, device.facts.name, describe_bytes(record.memory_on[device.index]),
                             describe_bytes(limit_on(&device))));
}

uint64_t Tenant::total_within_limit(uint64_t total, const SharedDevice* device) const {
  return std::min({total, limit(), limit_on(device)});
}

uint64_t Tenant::free_within_limit(uint64_t free, const SharedDevice* device) const {
  if (limit() != UINT64_MAX) free = std::min(free, room_under(limit(), memory_of_workload()));
  return device != nullptr ? std::min(free, room_under(limit_on(device), record.memory_on[device->index])) : free;
}

}  // namespace calrun::policy
