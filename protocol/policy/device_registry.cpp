#include "protocol/policy/device_registry.h"

#include <set>

#include <bit>
#include "protocol/base/text.h"

namespace calrun::policy {
namespace {

struct Offer {
  SharedDevice* device;
  std::optional<uint64_t> free_memory;
  size_t clients = 0;
};

uint64_t unspent(Page& page, uint32_t account, uint64_t limit) {
  return limit == 0 ? 0 : limit - std::min(limit, page.memory_of_workload(account));
}

// A client that was given a device for its room has booked what its workload has yet to allocate.
void deduct_bookings(Offer& offer, const ClientRecord& asker) {
  Page& page = offer.device->page;
  std::set<uint32_t> counted = {asker.account};
  for (const ClientRecord& other : page.used_slots()) {
    const uint32_t account = other.account;
    if (&other == &asker || account == 0 || other.booked_device != offer.device->index + 1) continue;
    ++offer.clients;
    if (offer.free_memory && counted.insert(account).second)
      *offer.free_memory -= std::min(*offer.free_memory, unspent(page, account, other.memory_limit()));
  }
}

void keep_those_with_room(std::vector<Offer>& offers, const ClientRecord& client, uint64_t limit) {
  const auto is_large_enough = [&](const Offer& offer) { return offer.device->facts.total_memory >= limit; };
  if (std::none_of(offers.begin(), offers.end(), is_large_enough))
    throw Unmet(text("no GPU has the {} of the memory limit, so waiting is of no use", describe_bytes(limit)), false);
  const uint64_t needed = unspent(offers.front().device->page, client.account, limit);
  std::erase_if(offers, [](const Offer& offer) { return !offer.free_memory; });
  if (offers.empty()) throw Unmet("waiting for a GPU that no other process holds in exclusive mode", true);
  std::erase_if(offers, [&](const Offer& offer) { return *offer.free_memory < needed; });
  if (offers.empty()) throw Unmet(text("waiting for a GPU with {} of free memory", describe_bytes(limit)), true);
}

Offer best_of(const std::vector<Offer>& offers) {
  // Ranks that start together have allocated nothing yet, so a near tie goes to the device with fewer of them.
  constexpr uint64_t kAllowance = uint64_t{64} << 20;
  const auto merit = [](const Offer& offer) {
    return std::pair(offer.free_memory.has_value(),
                     static_cast<int64_t>(offer.free_memory.value_or(0) - offer.clients * kAllowance));
  };
  return *std::max_element(offers.begin(), offers.end(),
                           [&](const Offer& a, const Offer& b) { return merit(a) < merit(b); });
}

// If another client books meanwhile, this one thinks again, so no two take the same room.
std::vector<Offer> book(ClientRecord& client, const std::vector<Offer>& all) {
  const ClientPolicy client_policy = client.client_policy;
  Page& page = all.front().device->page;
  for (uint32_t bookings = page.bookings;;) {
    client.booked_device = 0;
    std::vector<Offer> offers = all;
    for (Offer& offer : offers) deduct_bookings(offer, client);
    if (client_policy.use_gpu == UseGpu::kWait)
      keep_those_with_room(offers, client, client_policy.memory_limit.of(all.front().device->facts.total_memory));
    if (client_policy.devices == DeviceChoice::kAuto) offers = {best_of(offers)};
    client.memory_of_first_device.set(offers.front().device->facts.total_memory);
    client.booked_device = static_cast<uint32_t>(offers.front().device->index + 1);
    if (page.bookings.compare_exchange_strong(bookings, bookings + 1)) return offers;
  }
}

}  // namespace

SharedDevice::SharedDevice(DeviceFacts its_facts, Page& its_page, size_t its_index)
    : facts(std::move(its_facts)), page(its_page), index(its_index), contention(page.devices.at(index).contention) {}

std::optional<uint64_t> SharedDevice::free_memory() const {
  const uint64_t unclaimed = facts.total_memory - std::min(facts.total_memory, page.memory_held_on(index));
  // A driver's figure may be one process's budget.
  const std::optional<uint64_t> told = facts.ask_free_memory ? facts.ask_free_memory() : unclaimed;
  return told ? std::optional(std::min(*told, unclaimed)) : std::nullopt;
}

size_t DeviceRegistry::claim_record(const DeviceFacts& facts) {
  const auto key_of = [](const DeviceFacts& of) { return of.uuid.empty() ? of.name + of.bus_id : of.uuid; };
  // Devices that nothing tells apart go by their order.
  const auto alike = std::count_if(devices_.begin(), devices_.end(),
                                   [&](const auto& known) { return key_of(known.second.facts) == key_of(facts); });
  const uint64_t identity = std::hash<std::string>()(key_of(facts) + std::to_string(alike)) | 1;
  for (size_t index = 0; index < page.devices.size(); ++index) {
    DeviceRecord& record = page.devices[index];
    uint64_t found = 0;
    if (record.identity.compare_exchange_strong(found, identity)) {
      facts.name.copy(record.name.data(), record.name.size());
      record.total_memory = facts.total_memory;
    } else if (found != identity) {
      continue;
    }
    set_text(record.compute_mode, facts.compute_mode);
    return index;
  }
  // Those past the limit count as one.
  return page.devices.size() - 1;
}

SharedDevice& DeviceRegistry::enrol(const void* handle, const std::function<DeviceFacts()>& describe) {
  const std::lock_guard lock(mutex_);
  if (const auto found = devices_.find(handle); found != devices_.end()) return found->second;
  DeviceFacts facts = describe();
  const size_t index = claim_record(facts);
  if (devices_.size() < list_.indices.size()) {
    list_.indices[devices_.size()] = static_cast<uint8_t>(index);
    list_.count = static_cast<uint32_t>(devices_.size() + 1);
  }
  return devices_.try_emplace(handle, std::move(facts), page, index).first->second;
}

std::vector<SharedDevice*> DeviceRegistry::choose(ClientRecord& client, std::vector<SharedDevice*> visible) {
  const ClientPolicy client_policy = client.client_policy;
  const auto is_gpu = [](const SharedDevice* device) { return device->facts.kind == DeviceFacts::kGpu; };
  const bool has_gpu = std::any_of(visible.begin(), visible.end(), is_gpu);
  if (client_policy.use_gpu == UseGpu::kNo) {
    std::erase_if(visible, [](const SharedDevice* device) { return device->facts.kind != DeviceFacts::kCpu; });
  } else if (!has_gpu && client_policy.use_gpu != UseGpu::kOptional) {
    throw Unmet("CAL_USE_GPU asks for a GPU, and this API sees none; calrun --doctor says what it finds", false);
  } else if (has_gpu && client_policy.chooses_devices()) {
    std::erase_if(visible, std::not_fn(is_gpu));
  }
  if (client_policy.devices == DeviceChoice::kListed && !visible.empty()) {
    const auto highest = static_cast<size_t>(std::bit_width(client_policy.listed_devices) - 1);
    if (highest >= visible.size())
      throw Unmet(text("--device (CAL_DEVICE) names device {}, and this API has only {}, counted from 0", highest,
                       visible.size()),
                  false);
    std::vector<SharedDevice*> listed;
    for (size_t index = 0; index <= highest; ++index) {
      if ((client_policy.listed_devices >> index & 1) != 0) listed.push_back(visible[index]);
    }
    visible = listed;
  }
  if (visible.empty() || !client_policy.chooses_by_room()) return visible;

  std::vector<Offer> offers;
  offers.reserve(visible.size());
  for (SharedDevice* device : visible) offers.push_back({device, device->free_memory()});
  visible.clear();
  for (const Offer& offer : book(client, offers)) visible.push_back(offer.device);
  return visible;
}

}  // namespace calrun::policy
