#pragma once

#include <set>

#include "tests/level_zero/driver/core.h"

namespace calrun::ze_test {

inline size_t tile_memory() {
  static const size_t megabytes = std::strtoul(setting("CAL_TEST_ZE_MEGABYTES").c_str(), nullptr, 10);
  return (megabytes != 0 ? megabytes : 2048) << 20;
}

constexpr size_t kLargestAllocation = size_t{1} << 30;
constexpr uint32_t kLargestGroup = 256;
constexpr uint32_t kLocalMemory = 64 << 10;
constexpr uint32_t kLargestImage = 8192;
constexpr uint32_t kLargestImageDepth = 2048;
constexpr uint32_t kLargestPattern = 128;
constexpr uint32_t kClockMegahertz = 1000;
constexpr uint32_t kComputeGroup = 0;
constexpr uint32_t kCopyGroup = 1;

// A card, or one of its tiles.
struct Device : ObjectWith<ze_device_handle_t> {
  // The card's place in the default order, before any mask.
  uint32_t card = 0;
  std::vector<uint32_t> tiles;
  bool is_tile = false;
  const Device* parent = nullptr;
  std::vector<const Device*> children;

  size_t memory() const { return tiles.size() * tile_memory(); }
  size_t memory_used() const;
  ze_pci_address_ext_t pci_address() const;
};

// What the driver passes for. A card is like Intel's in the ways that README.md lists.
struct Identity {
  const char* setting;
  const char* name;
  uint32_t device_id;
  uint32_t ip_version;
  const char* tiles;
  const char* engines;

  bool is_card() const { return ip_version != 0; }
};

struct Driver : ObjectWith<ze_driver_handle_t> {
  Identity identity{};
  uint32_t cards = 0;
  uint32_t tiles = 0;
  std::array<uint32_t, 2> engines{};
  std::vector<const Device*> devices;
  // Bytes in use, by card and tile.
  std::map<std::pair<uint32_t, uint32_t>, size_t> used;
  // Of a kernel that CAL_TEST_ZE_HANG names.
  mutable bool is_hung = false;
};

const Driver& driver();

// A share of a device's memory, spread evenly over its tiles.
class Charge {
 public:
  Charge(const Device& device, size_t size);
  Charge(const Charge&) = delete;
  ~Charge();

 private:
  const Device& device_;
  size_t share_;
};

struct Allocation;
class Engine;

struct Context : ObjectWith<ze_context_handle_t> {
  // Empty for all devices.
  std::vector<const Device*> devices;
  // ZE_RESULT_ERROR_DEVICE_LOST after a fault.
  ze_result_t status = ZE_RESULT_SUCCESS;
  // Two contexts may adopt the same pages, so these are kept apart from other allocations.
  std::map<const std::byte*, std::shared_ptr<Allocation>> adopted;
  std::vector<std::shared_ptr<Allocation>> deferred_frees;
  std::set<Allocation*> resident;
  std::set<Engine*> engines;
  // Notified whenever an engine finishes a submission.
  std::condition_variable progress;

  // Fails unless the device belongs to this context.
  const Device& device(ze_device_handle_t device_handle) const;
  // A host's wait. As in Intel's driver, only one that lasts half a second notices a hang.
  ze_result_t wait(std::condition_variable& changed, uint64_t timeout, const std::function<bool()>& ready);
};

// ze_external_memmap_sysmem_ext_desc_t, which API 1.4 lacks.
struct SystemMemoryLink {
  static constexpr uint32_t kType = 0x00020037;
  static constexpr const char* kExtension = "ZE_extension_external_memmap_sysmem";
  static constexpr uint32_t kMemoryType = 4;
  static bool offered() { return setting("CAL_TEST_ZE_NO_MEMMAP") != "1"; }

  ze_base_desc_t base;
  void* memory;
  uint64_t size;
};

void zeInit(ze_init_flags_t flags);
void zeDeviceGetProperties(ze_device_handle_t handle, ze_device_properties_t* out);
void zeDevicePciGetPropertiesExt(ze_device_handle_t handle, ze_pci_ext_properties_t* out);

}  // namespace calrun::ze_test
