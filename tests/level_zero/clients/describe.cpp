// Prints all that Level Zero's enumeration shows, and what allocations give, as text that is the same in every run.
//
//   ze-describe
//
// Each line names its subject and its query. Device 1.0 is the first sub-device of the second device. A query that
// fails is printed as its result. No command is run, so a driver without hardware will do. Intel's then needs
// ForceZeDeviceCanAccessPerReturnValue=1, or it crashes when asked whether one card can access another.

#include <algorithm>
#include <cstring>
#include <iostream>

#include "tests/level_zero/support/compute.h"

// Prints the named member of `it`.
#define FIELD(member) " " #member "=" << printable(it.member)

namespace calrun::test::ze {
namespace {

struct Device {
  std::string name;
  ze_device_handle_t handle;
};

template <class T>
auto printable(const T& value) {
  if constexpr (!std::is_array_v<T>) {
    return +value;
  } else if constexpr (std::is_same_v<std::remove_extent_t<T>, char>) {
    return '"' + std::string(value, strnlen(value, sizeof(value))) + '"';
  } else {
    return hex(value);
  }
}

void print(ze_api_version_t version) {
  std::cout << ' ' << ZE_MAJOR_VERSION(version) << '.' << ZE_MINOR_VERSION(version);
}

void print(ze_bool_t value) { std::cout << (value != 0 ? " yes" : " no"); }

// Intel's driver puts the time of its start after the UUID's first four bytes.
void print(const ze_driver_properties_t& it) {
  std::cout << " uuid=" << hex({it.uuid.id, 4}) << "..." << FIELD(driverVersion);
}

void print(const ze_driver_ipc_properties_t& it) { std::cout << FIELD(flags); }

void print(const ze_driver_extension_properties_t& it) { std::cout << FIELD(name) << FIELD(version); }

void print(const ze_eu_count_ext_t& it) { std::cout << FIELD(numTotalEUs); }

void print(const ze_float_atomic_ext_properties_t& it) {
  std::cout << FIELD(fp16Flags) << FIELD(fp32Flags) << FIELD(fp64Flags);
}

void print(const ze_device_properties_t& it) {
  std::cout << FIELD(type) << FIELD(vendorId) << FIELD(deviceId) << FIELD(flags) << FIELD(subdeviceId)
            << FIELD(coreClockRate) << FIELD(maxMemAllocSize) << FIELD(maxHardwareContexts)
            << FIELD(maxCommandQueuePriority) << FIELD(numThreadsPerEU) << FIELD(physicalEUSimdWidth)
            << FIELD(numEUsPerSubslice) << FIELD(numSubslicesPerSlice) << FIELD(numSlices) << FIELD(timerResolution)
            << FIELD(timestampValidBits) << FIELD(kernelTimestampValidBits) << FIELD(uuid.id) << FIELD(name);
}

void print(const ze_device_compute_properties_t& it) {
  std::cout << FIELD(maxTotalGroupSize) << FIELD(maxGroupSizeX) << FIELD(maxGroupSizeY) << FIELD(maxGroupSizeZ)
            << FIELD(maxGroupCountX) << FIELD(maxGroupCountY) << FIELD(maxGroupCountZ) << FIELD(maxSharedLocalMemory)
            << FIELD(numSubGroupSizes);
  for (const uint32_t size : std::span(it.subGroupSizes, it.numSubGroupSizes)) std::cout << " subGroupSize=" << size;
}

void print(const ze_device_module_properties_t& it) {
  std::cout << FIELD(spirvVersionSupported) << FIELD(flags) << FIELD(fp16flags) << FIELD(fp32flags) << FIELD(fp64flags)
            << FIELD(maxArgumentsSize) << FIELD(printfBufferSize) << FIELD(nativeKernelSupported.id);
}

void print(const ze_command_queue_group_properties_t& it) {
  std::cout << FIELD(flags) << FIELD(maxMemoryFillPatternSize) << FIELD(numQueues);
}

void print(const ze_device_memory_properties_t& it) {
  std::cout << FIELD(flags) << FIELD(maxClockRate) << FIELD(maxBusWidth) << FIELD(totalSize) << FIELD(name);
}

void print(const ze_device_memory_access_properties_t& it) {
  std::cout << FIELD(hostAllocCapabilities) << FIELD(deviceAllocCapabilities)
            << FIELD(sharedSingleDeviceAllocCapabilities) << FIELD(sharedCrossDeviceAllocCapabilities)
            << FIELD(sharedSystemAllocCapabilities);
}

void print(const ze_device_cache_properties_t& it) { std::cout << FIELD(flags) << FIELD(cacheSize); }

void print(const ze_device_image_properties_t& it) {
  std::cout << FIELD(maxImageDims1D) << FIELD(maxImageDims2D) << FIELD(maxImageDims3D) << FIELD(maxImageBufferSize)
            << FIELD(maxImageArraySlices) << FIELD(maxSamplers) << FIELD(maxReadImageArgs) << FIELD(maxWriteImageArgs);
}

void print(const ze_device_external_memory_properties_t& it) {
  std::cout << FIELD(memoryAllocationImportTypes) << FIELD(memoryAllocationExportTypes) << FIELD(imageImportTypes)
            << FIELD(imageExportTypes);
}

void print(const ze_device_p2p_properties_t& it) { std::cout << FIELD(flags); }

void print(const ze_pci_ext_properties_t& it) {
  std::cout << FIELD(address.domain) << FIELD(address.bus) << FIELD(address.device) << FIELD(address.function)
            << FIELD(maxSpeed.genVersion) << FIELD(maxSpeed.width) << FIELD(maxSpeed.maxBandwidth);
}

template <class Out>
void print_line(const std::string& label, ze_result_t result, const Out& out) {
  std::cout << label << ':';
  if (result == ZE_RESULT_SUCCESS) {
    print(out);
  } else {
    std::cout << ' ' << name_of(result);
  }
  std::cout << '\n';
}

template <class Out, class Call, class... Arguments>
void show(const std::string& label, Call* call, const Arguments&... arguments) {
  Out out = blank<Out>();
  const ze_result_t result = call(arguments..., &out);
  print_line(label, result, out);
}

// A link in the chain of `Head`. A driver that does not know it leaves it zero.
template <class Link, class Head, class Call>
void show_link(const std::string& label, Call* call, ze_device_handle_t device) {
  auto link = blank<Link>();
  auto head = blank<Head>();
  head.pNext = &link;
  const ze_result_t result = call(device, &head);
  print_line(label, result, link);
}

template <class Item, class Call, class Handle>
void show_all(const std::string& label, Call* call, Handle handle) {
  uint32_t count = 0;
  const ze_result_t result = call(handle, &count, nullptr);
  std::cout << label << " count: " << (result == ZE_RESULT_SUCCESS ? std::to_string(count) : name_of(result)) << '\n';
  if (result != ZE_RESULT_SUCCESS) return;
  int index = 0;
  for (const Item& item : get_all<Item>(call, handle)) print_line(label + " " + std::to_string(index++), result, item);
}

void show_device(const Device& device) {
  const auto& [name, handle] = device;
  std::cout << name << " sub-device count: " << sub_devices_of(handle).size() << '\n';
  std::cout << name << " status: " << name_of(zeDeviceGetStatus(handle)) << '\n';
  show<ze_device_properties_t>(name + " properties", zeDeviceGetProperties, handle);
  show_link<ze_eu_count_ext_t, ze_device_properties_t>(name + " execution units", zeDeviceGetProperties, handle);
  show<ze_device_compute_properties_t>(name + " compute", zeDeviceGetComputeProperties, handle);
  show<ze_device_module_properties_t>(name + " module", zeDeviceGetModuleProperties, handle);
  show_link<ze_float_atomic_ext_properties_t, ze_device_module_properties_t>(name + " float atomics",
                                                                             zeDeviceGetModuleProperties, handle);
  show_all<ze_command_queue_group_properties_t>(name + " queue group", zeDeviceGetCommandQueueGroupProperties, handle);
  show_all<ze_device_memory_properties_t>(name + " memory", zeDeviceGetMemoryProperties, handle);
  show<ze_device_memory_access_properties_t>(name + " memory access", zeDeviceGetMemoryAccessProperties, handle);
  show_all<ze_device_cache_properties_t>(name + " cache", zeDeviceGetCacheProperties, handle);
  show<ze_device_image_properties_t>(name + " image", zeDeviceGetImageProperties, handle);
  show<ze_device_external_memory_properties_t>(name + " external memory", zeDeviceGetExternalMemoryProperties, handle);
  show<ze_pci_ext_properties_t>(name + " PCI", zeDevicePciGetPropertiesExt, handle);
}

void add_with_descendants(std::vector<Device>& all, const std::string& prefix, const Devices& handles) {
  for (size_t index = 0; index < handles.size(); ++index) {
    const std::string name = prefix + std::to_string(index);
    all.push_back({name, handles[index]});
    add_with_descendants(all, name + ".", sub_devices_of(handles[index]));
  }
}

// Allocates, describes and frees.
class Allocations {
 public:
  Allocations(ze_driver_handle_t driver, const std::vector<Device>& devices) : devices_(devices) {
    const auto description = blank<ze_context_desc_t>();
    context_ = get<ze_context_handle_t>(zeContextCreate, driver, &description);
  }
  Allocations(const Allocations&) = delete;
  Allocations& operator=(const Allocations&) = delete;
  ~Allocations() { zeContextDestroy(context_); }

  void show(const Device& owner, Kind kind) const {
    void* memory = nullptr;
    const ze_result_t result = allocate(owner.handle, kind, &memory);
    const std::string label = owner.name + " " + name_of(kind) + " allocation";
    std::cout << label << ": " << name_of(result) << '\n';
    if (result != ZE_RESULT_SUCCESS) return;
    std::cout << label << " aligned:";
    print(reinterpret_cast<uintptr_t>(memory) % kAlignment == 0);
    if (kind != Kind::kDevice) {
      const Bytes written = noise(kSize);
      std::memcpy(memory, written.data(), kSize);
      std::cout << '\n' << label << " holds what the host wrote:";
      print(std::memcmp(memory, written.data(), kSize) == 0);
    }
    std::cout << '\n';
    const uint8_t* inside = static_cast<uint8_t*>(memory) + kSize / 2;
    show_properties(label, inside);
    show_range(label, inside);
    std::cout << label << " freed: " << name_of(zeMemFree(context_, memory)) << '\n';
  }

  void show_properties(const std::string& label, const void* pointer) const {
    auto it = blank<ze_memory_allocation_properties_t>();
    ze_device_handle_t owner = nullptr;
    const ze_result_t result = zeMemGetAllocProperties(context_, pointer, &it, &owner);
    std::cout << label << " properties: " << name_of(result) << FIELD(type);
    if (it.type != ZE_MEMORY_TYPE_UNKNOWN) std::cout << FIELD(pageSize) << " owner=" << name_of_device(owner);
    std::cout << '\n';
  }

 private:
  // Not a whole number of pages.
  static constexpr size_t kSize = 100'000;
  static constexpr size_t kAlignment = 4096;

  ze_result_t allocate(ze_device_handle_t device, Kind kind, void** memory) const {
    const auto on_device = blank<ze_device_mem_alloc_desc_t>();
    const auto on_host = blank<ze_host_mem_alloc_desc_t>();
    if (kind == Kind::kDevice) return zeMemAllocDevice(context_, &on_device, kSize, kAlignment, device, memory);
    if (kind == Kind::kHost) return zeMemAllocHost(context_, &on_host, kSize, kAlignment, memory);
    return zeMemAllocShared(context_, &on_device, &on_host, kSize, kAlignment, device, memory);
  }

  void show_range(const std::string& label, const uint8_t* pointer) const {
    void* base = nullptr;
    size_t size = 0;
    const ze_result_t result = zeMemGetAddressRange(context_, pointer, &base, &size);
    std::cout << label << " range: " << name_of(result);
    if (result == ZE_RESULT_SUCCESS)
      std::cout << " offset=" << pointer - static_cast<uint8_t*>(base) << " size=" << size;
    std::cout << '\n';
  }

  std::string name_of_device(ze_device_handle_t handle) const {
    if (handle == nullptr) return "none";
    const auto found =
        std::find_if(devices_.begin(), devices_.end(), [&](auto& each) { return each.handle == handle; });
    return found == devices_.end() ? "a device not listed" : found->name;
  }

  const std::vector<Device>& devices_;
  ze_context_handle_t context_;
};

void show_driver(const std::string& name, ze_driver_handle_t driver) {
  show<ze_api_version_t>(name + " version", zeDriverGetApiVersion, driver);
  show<ze_driver_properties_t>(name + " properties", zeDriverGetProperties, driver);
  show<ze_driver_ipc_properties_t>(name + " IPC", zeDriverGetIpcProperties, driver);
  show_all<ze_driver_extension_properties_t>(name + " extension", zeDriverGetExtensionProperties, driver);

  const Devices roots = devices_of(driver);
  std::cout << name << " device count: " << roots.size() << '\n';
  if (roots.empty()) return;
  std::vector<Device> devices;
  add_with_descendants(devices, "device ", roots);
  for (const Device& device : devices) show_device(device);
  for (const Device& device : devices) {
    for (const Device& peer : devices) {
      show<ze_device_p2p_properties_t>(device.name + " P2P with " + peer.name, zeDeviceGetP2PProperties, device.handle,
                                       peer.handle);
      show<ze_bool_t>(device.name + " can access " + peer.name, zeDeviceCanAccessPeer, device.handle, peer.handle);
    }
  }

  const Allocations allocations(driver, devices);
  allocations.show_properties(name + " ordinary memory", &devices);
  allocations.show({name, nullptr}, Kind::kHost);
  allocations.show({name, nullptr}, Kind::kShared);
  for (const Device& device : devices) {
    allocations.show(device, Kind::kShared);
    allocations.show(device, Kind::kDevice);
  }
}

void show_everything() {
  const ze_result_t result = zeInit(0);
  std::cout << "zeInit: " << name_of(result) << '\n';
  if (result != ZE_RESULT_SUCCESS) return;
  const auto drivers = get_all<ze_driver_handle_t>(zeDriverGet);
  std::cout << "driver count: " << drivers.size() << '\n';
  for (size_t index = 0; index < drivers.size(); ++index)
    show_driver("driver " + std::to_string(index), drivers[index]);
}

}  // namespace
}  // namespace calrun::test::ze

int main() {
  // A crash in the driver then shows which query it was.
  std::cout << std::unitbuf;
  try {
    calrun::test::ze::show_everything();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "ze-describe: " << error.what() << '\n';
    return 1;
  }
}
