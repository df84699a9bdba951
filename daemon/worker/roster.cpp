#include "daemon/worker/roster.h"

#include <algorithm>
#include <set>

#include "protocol/files.h"
#include "protocol/text.h"

namespace calrun::worker {
namespace {

uint64_t numa_bit_of(const std::string& bus_id) {
  const std::string node = read_file(text("/sys/bus/pci/devices/{}/numa_node", lower_case(bus_id))).value_or("");
  const uint64_t number = parse_unsigned(trim(node)).value_or(UINT64_MAX);
  return number < 64 ? uint64_t{1} << number : 0;
}

}  // namespace

SharedDevice::SharedDevice(DeviceFacts its_facts, DeviceRecord& its_record, uint64_t its_bit)
    : facts(std::move(its_facts)), record(its_record), bit(its_bit), node_bit(numa_bit_of(facts.bus_id)) {
  facts.name.copy(record.name.data(), record.name.size());
  facts.compute_mode.copy(record.compute_mode.data(), record.compute_mode.size());
  record.total_memory = facts.total_memory;
}

std::optional<uint64_t> SharedDevice::free_memory() const {
  if (!facts.ask_free_memory) return facts.total_memory - std::min(facts.total_memory, record.held_memory.load());
  const std::optional<uint64_t> free = facts.ask_free_memory();
  return free ? std::optional(std::min(*free + record.cached_memory, facts.total_memory)) : std::nullopt;
}

SharedDevice& Roster::enrol(const void* handle, const std::function<DeviceFacts()>& describe) {
  const std::lock_guard lock(mutex_);
  if (const auto found = devices_.find(handle); found != devices_.end()) return found->second;
  const size_t index = devices_.size();
  const bool is_listed = index < counters_.devices.size();
  DeviceRecord& record = is_listed ? counters_.devices.at(index) : unlisted_.emplace_back();
  SharedDevice& device =
      devices_.try_emplace(handle, describe(), record, is_listed ? uint64_t{1} << index : 0).first->second;
  counters_.known_devices = index + 1;
  return device;
}

std::vector<SharedDevice*> Roster::choose(const ClientRecord& client, std::vector<SharedDevice*> visible) {
  const Terms& terms = client.terms;
  const auto is_gpu = [](const SharedDevice* device) { return device->facts.kind == DeviceFacts::kGpu; };
  const bool has_gpu = std::any_of(visible.begin(), visible.end(), is_gpu);
  const bool waits = terms.use_gpu == UseGpu::kWait;
  if (terms.use_gpu == UseGpu::kNo) {
    std::erase_if(visible, [](const SharedDevice* device) { return device->facts.kind != DeviceFacts::kCpu; });
  } else if (!has_gpu && terms.use_gpu != UseGpu::kOptional) {
    throw Unmet("CAL_USE_GPU asks for a GPU, and this API sees none; calrun --doctor says what it finds", false);
  } else if (has_gpu && (waits || terms.devices == DeviceChoice::kAuto)) {
    std::erase_if(visible, std::not_fn(is_gpu));
  }
  if (visible.empty() || (!waits && terms.devices == DeviceChoice::kAll)) return visible;

  std::vector<Offer> offers;
  offers.reserve(visible.size());
  for (SharedDevice* device : visible) offers.push_back({device, device->free_memory()});
  const std::lock_guard lock(mutex_);
  for (Offer& offer : offers) deduct_bookings(offer, client.account);
  if (waits) keep_those_with_room(offers, client, terms.memory_limit.of(visible.front()->facts.total_memory));
  if (terms.devices == DeviceChoice::kAuto) {
    // Ranks that start together have allocated nothing yet, so a near tie goes to the device with fewer of them.
    constexpr uint64_t kAllowance = uint64_t{64} << 20;
    const auto merit = [](const Offer& offer) {
      return std::pair(offer.free_memory.has_value(),
                       static_cast<int64_t>(offer.free_memory.value_or(0) - offer.clients * kAllowance));
    };
    offers = {*std::max_element(offers.begin(), offers.end(),
                                [&](const Offer& a, const Offer& b) { return merit(a) < merit(b); })};
  }
  const SharedDevice* first = offers.front().device;
  bookings_.insert_or_assign(&client, Booking{first, client.account, terms.memory_limit.of(first->facts.total_memory)});
  visible.clear();
  for (const Offer& offer : offers) visible.push_back(offer.device);
  return visible;
}

void Roster::deduct_bookings(Offer& offer, uint32_t own_account) const {
  std::set<uint32_t> counted = {own_account};
  for (const auto& [client, booking] : bookings_) {
    if (booking.device != offer.device) continue;
    ++offer.clients;
    if (offer.free_memory && counted.insert(booking.account).second)
      *offer.free_memory -= std::min(*offer.free_memory, unspent(booking.account, booking.memory_limit));
  }
}

void Roster::keep_those_with_room(std::vector<Offer>& offers, const ClientRecord& client, uint64_t limit) const {
  const auto is_large_enough = [&](const Offer& offer) { return offer.device->facts.total_memory >= limit; };
  if (std::none_of(offers.begin(), offers.end(), is_large_enough))
    throw Unmet(text("no GPU has the {} of the memory limit, so waiting is of no use", describe_bytes(limit)), false);
  std::erase_if(offers, [](const Offer& offer) { return !offer.free_memory; });
  if (offers.empty()) throw Unmet("waiting for a GPU that no other process holds in exclusive mode", true);
  std::erase_if(offers, [&](const Offer& offer) { return *offer.free_memory < unspent(client.account, limit); });
  if (offers.empty()) throw Unmet(text("waiting for a GPU with {} of free memory", describe_bytes(limit)), true);
}

void Roster::forget(const ClientRecord& client) {
  const std::lock_guard lock(mutex_);
  bookings_.erase(&client);
  for (auto& [handle, device] : devices_) device.contention.forget(client);
}

}  // namespace calrun::worker
