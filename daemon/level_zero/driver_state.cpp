#include "daemon/level_zero/driver_state.h"

#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>

#include "protocol/ipc/programs.h"
#include "protocol/level_zero/affinity_mask.h"

namespace calrun::worker::level_zero {
namespace {

size_t devices_of_bare_driver(const char* hierarchy) {
  Environment environment = current_environment();
  environment.erase(kHierarchy);
  if (hierarchy != nullptr) environment[kHierarchy] = hierarchy;
  const std::string probe = program_directory() + "/calrun-probe";
  const StringArray arguments(std::vector<std::string>{probe, std::string(kDescriptor.name), "count"});
  pid_t child = 0;
  const int error =
      posix_spawn(&child, probe.c_str(), nullptr, nullptr, arguments.get(), StringArray(environment).get());
  if (error != 0) throw_errno("cannot ask the driver about its hierarchy", error);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  require(WIFEXITED(status) && WEXITSTATUS(status) != 0, ZE_RESULT_ERROR_UNINITIALIZED);
  return WEXITSTATUS(status);
}

bool is_wanted(ze_device_type_t type, ze_init_flags_t flags) {
  return flags == 0 || (type == ZE_DEVICE_TYPE_GPU && (flags & ZE_INIT_FLAG_GPU_ONLY) != 0) ||
         (type == ZE_DEVICE_TYPE_VPU && (flags & ZE_INIT_FLAG_VPU_ONLY) != 0);
}

}  // namespace

const View::Root* View::find(ze_device_handle_t device) const {
  const auto found = std::find_if(roots.begin(), roots.end(), [&](const Root& root) { return root.handle == device; });
  return found != roots.end() ? &*found : nullptr;
}

void DriverState::start() {
  check(driver().zeInit(0));
  std::vector<Card> cards;
  for (ze_driver_handle_t each : ask_all(ze_driver_handle_t(), driver().zeDriverGet)) {
    for (ze_device_handle_t device : ask_all(ze_device_handle_t(), driver().zeDeviceGet, each)) {
      auto properties = tagged<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
      check(driver().zeDeviceGetProperties(device, &properties));
      // A driver that does not tell the address keeps its own order.
      auto pci = tagged<ze_pci_ext_properties_t>(ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
      driver().zeDevicePciGetPropertiesExt(device, &pci);
      cards.push_back({each,
                       device,
                       properties.type,
                       {pci.address.domain, pci.address.bus, pci.address.device, pci.address.function},
                       ask_all(ze_device_handle_t(), driver().zeDeviceGetSubDevices, device)});
    }
  }
  cards_ = std::move(cards);
}

// Drivers differ in their default, and older ones do not know the variable, so a bare driver is asked.
bool DriverState::shows_tiles_as_roots(const char* hierarchy) {
  const bool has_tiles =
      std::any_of(cards_.begin(), cards_.end(), [](const Card& card) { return card.tiles.size() > 1; });
  if (!has_tiles || (hierarchy != nullptr && std::string_view(hierarchy) == "COMPOSITE")) return false;
  const auto key = hierarchy != nullptr ? std::optional<std::string>(hierarchy) : std::nullopt;
  if (!flatness_.contains(key)) flatness_.emplace(key, devices_of_bare_driver(hierarchy) != cards_.size());
  return flatness_[key];
}

View DriverState::view_for(ze_init_flags_t flags, const char* mask, const char* hierarchy, const char* pci_order) {
  const std::lock_guard lock(mutex_);
  if (cards_.empty()) start();
  // If the mask chose this worker, the driver has applied all three.
  const bool is_applied = getenv(kMaskVariable) != nullptr;
  const bool is_flat = !is_applied && shows_tiles_as_roots(hierarchy);
  View view{{}, is_flat && hierarchy != nullptr && std::string_view(hierarchy) == "COMBINED"};
  std::set<ze_driver_handle_t> seen;
  // Each driver reads the mask for itself.
  for (const Card& first : cards_) {
    if (!seen.insert(first.driver).second || !is_wanted(first.type, flags)) continue;
    std::vector<Card> cards;
    std::copy_if(cards_.begin(), cards_.end(), std::back_inserter(cards),
                 [&](const Card& card) { return card.driver == first.driver; });
    if (pci_order != nullptr && std::strtol(pci_order, nullptr, 10) != 0) {
      std::stable_sort(cards.begin(), cards.end(),
                       [](const Card& a, const Card& b) { return a.pci_address < b.pci_address; });
    }
    std::vector<size_t> tiles(cards.size());
    std::transform(cards.begin(), cards.end(), tiles.begin(), [](const Card& card) { return card.tiles.size(); });
    for (const auto& [index, tile] : visible_devices(tiles, is_flat, mask != nullptr && !is_applied ? mask : "")) {
      const Card& card = cards[index];
      view.roots.push_back({card.driver, tile ? card.tiles[*tile] : card.handle, tile ? card.handle : nullptr});
    }
  }
  return view;
}

ze_context_handle_t DriverState::context_of(ze_driver_handle_t real_driver) {
  const std::lock_guard lock(mutex_);
  ze_context_handle_t& context = contexts_[real_driver];
  if (context != nullptr) return context;
  const auto description = tagged<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
  context = ask<ze_context_handle_t>(driver().zeContextCreate, real_driver, &description);
  ++counters_.contexts_created;
  return context;
}

uint32_t DriverState::next_rotation(ze_device_handle_t device, uint32_t ordinal) {
  const std::lock_guard lock(mutex_);
  return rotations_[{device, ordinal}]++;
}

void DriverState::add_submitter(const std::shared_ptr<ClientLink>& link) {
  const std::lock_guard lock(mutex_);
  has_had_queue = true;
  if (!submitters_.insert(link).second || submitters_.size() == 1) return;
  (*submitters_.begin())->layout().shares_engines = (*submitters_.rbegin())->layout().shares_engines = true;
  link->layout().shares_engines = true;
}

void DriverState::remove_submitter(const std::shared_ptr<ClientLink>& link) {
  const std::lock_guard lock(mutex_);
  submitters_.erase(link);
  if (submitters_.size() == 1) (*submitters_.begin())->layout().shares_engines = false;
}

}  // namespace calrun::worker::level_zero
