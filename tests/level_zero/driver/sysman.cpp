// Sysman's read-only queries. Each tile has one of each component. Only the memory figures are measured.

#include <level_zero/zes_api.h>
#include <unistd.h>

#include "tests/level_zero/driver/devices.h"

namespace calrun::ze_test {
namespace {

template <typename Handle>
struct Component : ObjectWith<Handle> {
  const Device* tile = nullptr;
  bool on_subdevice = false;
};

const Device& managed(zes_device_handle_t handle) {
  require(setting("ZES_ENABLE_SYSMAN") == "1", ZE_RESULT_ERROR_UNINITIALIZED);
  return *lookup<Device>(handle);
}

template <typename Handle>
void give_components(zes_device_handle_t handle, uint32_t* count, Handle* out) {
  const Device& device = managed(handle);
  std::vector<Handle>& handles = the<std::map<const Device*, std::vector<Handle>>>()[&device];
  while (handles.size() < device.tiles.size()) {
    const auto component = std::make_shared<Component<Handle>>();
    component->on_subdevice = !device.children.empty();
    component->tile = component->on_subdevice ? device.children[handles.size()] : &device;
    add_object(component);
    handles.push_back(component->handle());
  }
  std::copy_n(handles.begin(), wanted(count, out, handles.size()), out);
}

template <typename Handle>
const Component<Handle>& component_of(Handle handle) {
  return *lookup<Component<Handle>>(handle);
}

template <typename Handle, typename Properties>
Properties& located(Handle handle, Properties* out) {
  const auto& component = component_of(handle);
  cleared(out).onSubdevice = component.on_subdevice;
  if (component.on_subdevice) out->subdeviceId = component.tile->tiles[0];
  return *out;
}

}  // namespace

void zesDeviceGetProperties(zes_device_handle_t handle, zes_device_properties_t* out) {
  const Device& device = managed(handle);
  ze_test::zeDeviceGetProperties(handle, &cleared(out).core);
  out->core.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES;
  out->numSubdevices = device.children.size();
  set_text(out->serialNumber, "serial-" + std::to_string(device.card));
  set_text(out->boardNumber, "board-" + std::to_string(device.card));
  set_text(out->brandName, "calrun");
  set_text(out->modelName, out->core.name);
  set_text(out->vendorName, "calrun");
  set_text(out->driverVersion, "1.3.1");
}

void zesDeviceGetState(zes_device_handle_t handle, zes_device_state_t* out) {
  managed(handle);
  cleared(out).repaired = ZES_REPAIR_STATUS_UNSUPPORTED;
}

void zesDevicePciGetProperties(zes_device_handle_t handle, zes_pci_properties_t* out) {
  ze_pci_ext_properties_t pci{};
  ze_test::zeDevicePciGetPropertiesExt(managed(handle).handle(), &pci);
  cleared(out).address = {pci.address.domain, pci.address.bus, pci.address.device, pci.address.function};
  out->maxSpeed = {pci.maxSpeed.genVersion, pci.maxSpeed.width, pci.maxSpeed.maxBandwidth};
}

void zesDeviceProcessesGetState(zes_device_handle_t handle, uint32_t* count, zes_process_state_t* out) {
  const Device& device = managed(handle);
  if (!wanted(count, out, 1)) return;
  cleared(out).processId = getpid();
  out->memSize = device.memory_used();
  out->engines = ZES_ENGINE_TYPE_FLAG_COMPUTE;
}

void zesDeviceEnumMemoryModules(zes_device_handle_t handle, uint32_t* count, zes_mem_handle_t* out) {
  give_components(handle, count, out);
}

void zesMemoryGetProperties(zes_mem_handle_t handle, zes_mem_properties_t* out) {
  located(handle, out).type = ZES_MEM_TYPE_DDR;
  out->location = ZES_MEM_LOC_DEVICE;
  out->physicalSize = tile_memory();
  out->busWidth = 64;
  out->numChannels = 1;
}

void zesMemoryGetState(zes_mem_handle_t handle, zes_mem_state_t* out) {
  out->free = tile_memory() - component_of(handle).tile->memory_used();
  out->size = tile_memory();
  out->health = ZES_MEM_HEALTH_OK;
}

void zesDeviceEnumEngineGroups(zes_device_handle_t handle, uint32_t* count, zes_engine_handle_t* out) {
  give_components(handle, count, out);
}

void zesEngineGetProperties(zes_engine_handle_t handle, zes_engine_properties_t* out) {
  located(handle, out).type = ZES_ENGINE_GROUP_ALL;
}

void zesEngineGetActivity(zes_engine_handle_t handle, zes_engine_stats_t* out) {
  component_of(handle);
  *out = {.activeTime = 0, .timestamp = now() / 1000};
}

void zesDeviceEnumFrequencyDomains(zes_device_handle_t handle, uint32_t* count, zes_freq_handle_t* out) {
  give_components(handle, count, out);
}

void zesFrequencyGetProperties(zes_freq_handle_t handle, zes_freq_properties_t* out) {
  located(handle, out).type = ZES_FREQ_DOMAIN_GPU;
  out->min = out->max = kClockMegahertz;
}

void zesFrequencyGetAvailableClocks(zes_freq_handle_t handle, uint32_t* count, double* out) {
  component_of(handle);
  if (wanted(count, out, 1)) *out = kClockMegahertz;
}

void zesFrequencyGetRange(zes_freq_handle_t handle, zes_freq_range_t* out) {
  component_of(handle);
  *out = {kClockMegahertz, kClockMegahertz};
}

void zesFrequencyGetState(zes_freq_handle_t handle, zes_freq_state_t* out) {
  component_of(handle);
  cleared(out).currentVoltage = 1;
  out->request = out->tdp = out->efficient = out->actual = kClockMegahertz;
}

void zesDeviceEnumTemperatureSensors(zes_device_handle_t handle, uint32_t* count, zes_temp_handle_t* out) {
  give_components(handle, count, out);
}

void zesTemperatureGetProperties(zes_temp_handle_t handle, zes_temp_properties_t* out) {
  located(handle, out).type = ZES_TEMP_SENSORS_GPU;
  out->maxTemperature = 100;
}

// Tiles differ, so that a test can tell whose reading it has.
void zesTemperatureGetState(zes_temp_handle_t handle, double* out) {
  const Device& tile = *component_of(handle).tile;
  *out = 40 + tile.card + tile.tiles[0] / 4.0;
}

}  // namespace calrun::ze_test
