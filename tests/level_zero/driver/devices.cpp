// Which devices a process sees, and its contexts.

#include "tests/level_zero/driver/devices.h"

#include <numeric>

namespace calrun::ze_test {
namespace {

struct CurrentDriver : std::shared_ptr<Driver> {};

constexpr auto kIdentities = std::to_array<Identity>({
    {"", "calrun test GPU", 0x7e57, 0, "2", "4"},
    {"max", "calrun test GPU like Max 1550", 0x0bd5, 0x030f0007, "2", "1"},
    {"battlemage", "calrun test GPU like Arc B580", 0xe20b, 0x05004000, "1", "1"},
});

[[noreturn]] void refuse_setting(const char* name, const std::string& value) {
  fprintf(stderr, "ze_test: %s cannot have '%s'\n", name, value.c_str());
  fail(ZE_RESULT_ERROR_UNINITIALIZED);
}

long parse_number(const char* name, const std::string& text) {
  char* end = nullptr;
  const long number = strtol(text.c_str(), &end, 10);
  if (text.empty() || *end) refuse_setting(name, text);
  return number;
}

uint32_t count_setting(const char* name, const char* fallback, long least) {
  const long count = parse_number(name, setting(name, fallback));
  if (count < least || count > 64) refuse_setting(name, setting(name));
  return count;
}

class AffinityMask {
 public:
  AffinityMask() {
    for (const std::string& text : split(setting(kName), ',')) {
      std::vector<long> entry;
      for (const std::string& part : split(text, '.')) entry.push_back(parse_number(kName, part));
      if (entry.empty() || entry.size() > 2) refuse_setting(kName, text);
      entries_.insert(entry);
    }
  }

  bool has(const std::vector<long>& entry) const { return entries_.empty() || entries_.contains(entry); }

 private:
  static constexpr const char* kName = "ZE_AFFINITY_MASK";
  std::set<std::vector<long>> entries_;
};

Device* new_device(uint32_t card, const std::vector<uint32_t>& tiles, bool is_tile) {
  const auto device = std::make_shared<Device>();
  device->card = card;
  device->tiles = tiles;
  device->is_tile = is_tile;
  add_object(device);
  return device.get();
}

Device* new_card(uint32_t card, const std::vector<uint32_t>& tiles) {
  Device* device = new_device(card, tiles, false);
  if (tiles.size() == 1) return device;
  for (const uint32_t tile : tiles) {
    Device* child = new_device(card, {tile}, true);
    child->parent = device;
    device->children.push_back(child);
  }
  return device;
}

std::vector<const Device*> visible_devices(uint32_t cards, uint32_t tiles_per_card) {
  const std::string fallback = setting("CAL_TEST_ZE_DEFAULT_HIERARCHY", "COMPOSITE");
  const std::string hierarchy = setting("ZE_FLAT_DEVICE_HIERARCHY", fallback.c_str());
  const bool flat = hierarchy == "FLAT" || hierarchy == "COMBINED";
  const bool by_address = setting("ZE_ENABLE_PCI_ID_DEVICE_ORDER") == "1";
  const AffinityMask mask;
  std::vector<uint32_t> all_tiles(tiles_per_card);
  std::iota(all_tiles.begin(), all_tiles.end(), 0);

  std::vector<const Device*> devices;
  for (uint32_t place = 0; place < cards; ++place) {
    const uint32_t card = by_address ? cards - 1 - place : place;
    std::vector<uint32_t> tiles = all_tiles;
    std::erase_if(tiles, [&](uint32_t tile) {
      return flat ? !mask.has({place * tiles_per_card + tile}) : !mask.has({place}) && !mask.has({place, tile});
    });
    if (tiles.empty()) continue;
    if (tiles_per_card == 1 || (!flat && tiles.size() > 1)) {
      devices.push_back(new_card(card, tiles));
      continue;
    }
    const Device* root = hierarchy == "COMBINED" ? new_card(card, all_tiles) : nullptr;
    for (const uint32_t tile : tiles) devices.push_back(root ? root->children[tile] : new_device(card, {tile}, true));
  }
  return devices;
}

void give_devices(const std::vector<const Device*>& devices, uint32_t* count, ze_device_handle_t* out) {
  for (uint32_t i = 0, n = wanted(count, out, devices.size()); i < n; ++i) out[i] = devices[i]->handle();
}

size_t& bytes_used(const Device& device, uint32_t tile) { return the<CurrentDriver>()->used[{device.card, tile}]; }

}  // namespace

const Driver& driver() { return *the<CurrentDriver>(); }

size_t Device::memory_used() const {
  size_t total = 0;
  for (const uint32_t tile : tiles) total += bytes_used(*this, tile);
  return total;
}

ze_pci_address_ext_t Device::pci_address() const { return {0, 0x10 + 2 * (driver().cards - card), 0, 0}; }

Charge::Charge(const Device& device, size_t size) : device_(device), share_(size / device.tiles.size()) {
  for (const uint32_t tile : device.tiles) {
    require(fits(bytes_used(device, tile), share_, tile_memory()), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  }
  for (const uint32_t tile : device.tiles) bytes_used(device, tile) += share_;
}

Charge::~Charge() {
  for (const uint32_t tile : device_.tiles) bytes_used(device_, tile) -= share_;
}

const Device& Context::device(ze_device_handle_t device_handle) const {
  const Device& found = *lookup<Device>(device_handle);
  const auto covers = [&](const Device* member) { return member == &found || member == found.parent; };
  require(devices.empty() || std::ranges::any_of(devices, covers));
  return found;
}

ze_result_t Context::wait(std::condition_variable& changed, uint64_t timeout, const std::function<bool()>& ready) {
  constexpr uint64_t kHalfSecond = 500'000'000;
  for (; timeout >= kHalfSecond; timeout -= kHalfSecond) {
    if (wait_until(changed, kHalfSecond, ready)) return status;
    if (driver().is_hung) return status = ZE_RESULT_ERROR_DEVICE_LOST;
  }
  return wait_until(changed, timeout, ready) || status != ZE_RESULT_SUCCESS ? status : ZE_RESULT_NOT_READY;
}

void zeInit(ze_init_flags_t flags) {
  require(flags != ZE_INIT_FLAG_VPU_ONLY, ZE_RESULT_ERROR_UNINITIALIZED);
  if (the<Process>().initialised) return;
  const auto created = std::make_shared<Driver>();
  const auto* identity = std::ranges::find(kIdentities, setting("CAL_TEST_ZE_IDENTITY"), &Identity::setting);
  if (identity == kIdentities.end()) refuse_setting("CAL_TEST_ZE_IDENTITY", setting("CAL_TEST_ZE_IDENTITY"));
  created->identity = *identity;
  created->cards = count_setting("CAL_TEST_ZE_CARDS", "2", 0);
  created->tiles = count_setting("CAL_TEST_ZE_TILES", identity->tiles, 1);
  created->engines = {count_setting("CAL_TEST_ZE_ENGINES", identity->engines, 1), 2};
  created->devices = visible_devices(created->cards, created->tiles);
  require(!created->devices.empty(), ZE_RESULT_ERROR_UNINITIALIZED);
  add_object(created);
  the<CurrentDriver>() = {created};
  the<Process>().initialised = true;
}

void zeDriverGet(uint32_t* count, ze_driver_handle_t* out) {
  if (wanted(count, out, 1)) *out = driver().handle();
}

void zeDeviceGet(ze_driver_handle_t handle, uint32_t* count, ze_device_handle_t* out) {
  give_devices(lookup<Driver>(handle)->devices, count, out);
}

void zeDeviceGetSubDevices(ze_device_handle_t handle, uint32_t* count, ze_device_handle_t* out) {
  give_devices(lookup<Device>(handle)->children, count, out);
}

void zeContextCreateEx(ze_driver_handle_t handle, const ze_context_desc_t*, uint32_t count, ze_device_handle_t* devices,
                       ze_context_handle_t* out) {
  lookup<Driver>(handle);
  const auto context = std::make_shared<Context>();
  for (ze_device_handle_t device : std::span(devices, count)) context->devices.push_back(lookup<Device>(device).get());
  report("context-created");
  *out = publish(context);
}

void zeContextCreate(ze_driver_handle_t handle, const ze_context_desc_t* desc, ze_context_handle_t* out) {
  ze_test::zeContextCreateEx(handle, desc, 0, nullptr, out);
}

// What the program leaves in the context stays, and shows in the report as a leak.
void zeContextDestroy(ze_context_handle_t handle) { destroy(*lookup<Context>(handle)); }

ze_result_t zeContextGetStatus(ze_context_handle_t handle) { return lookup<Context>(handle)->status; }

// The host's caches are the device's.
void zeContextSystemBarrier(ze_context_handle_t handle, ze_device_handle_t device) {
  lookup<Context>(handle)->device(device);
}

}  // namespace calrun::ze_test
