// What the driver and its devices say about themselves.

#include "tests/level_zero/driver/calls.h"
#include "tests/level_zero/driver/devices.h"

namespace calrun::ze_test {
namespace {

// Benchmarks size their work by this.
constexpr uint32_t kUnitsPerTile = 1;

template <typename T>
T& properties_of(ze_device_handle_t handle, T* out) {
  lookup<Device>(handle);
  return cleared(out);
}

}  // namespace

void zeDriverGetApiVersion(ze_driver_handle_t handle, ze_api_version_t* version) {
  lookup<Driver>(handle);
  // Nothing later than 1.10 is implemented.
  *version = static_cast<ze_api_version_t>(
      std::min<uint32_t>({loader_version.load(), ZE_API_VERSION_CURRENT, ZE_MAKE_VERSION(1, 10)}));
}

void zeDriverGetProperties(ze_driver_handle_t handle, ze_driver_properties_t* out) {
  lookup<Driver>(handle);
  memcpy(cleared(out).uuid.id, "calrun ze_test", 15);
  out->driverVersion = 0x01030001;
  // oneCCL leaves this pNext unset.
  if (driver().identity.is_card()) return;
  if (auto* link = chained<ze_driver_memory_free_ext_properties_t>(
          out->pNext, ZE_STRUCTURE_TYPE_DRIVER_MEMORY_FREE_EXT_PROPERTIES)) {
    link->freePolicies =
        ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE | ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE;
  }
}

void zeDriverGetIpcProperties(ze_driver_handle_t handle, ze_driver_ipc_properties_t* out) {
  lookup<Driver>(handle);
  out->flags = ZE_IPC_PROPERTY_FLAG_MEMORY | ZE_IPC_PROPERTY_FLAG_EVENT_POOL;
}

void zeDriverGetExtensionProperties(ze_driver_handle_t handle, uint32_t* count, ze_driver_extension_properties_t* out) {
  lookup<Driver>(handle);
  std::vector<const char*> names = {ZE_MODULE_PROGRAM_EXP_NAME, ZE_GLOBAL_OFFSET_EXP_NAME,
                                    ZE_PCI_PROPERTIES_EXT_NAME, ZE_MEMORY_FREE_POLICIES_EXT_NAME,
                                    ZE_EU_COUNT_EXT_NAME,       ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
                                    ZE_IMAGE_COPY_EXT_NAME,     ZE_DEVICE_MEMORY_PROPERTIES_EXT_NAME,
                                    ZE_FLOAT_ATOMICS_EXT_NAME};
  if (driver().identity.is_card()) {
    names.insert(names.end(), {ZE_DEVICE_IP_VERSION_EXT_NAME, ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME,
                               ZE_EVENT_QUERY_KERNEL_TIMESTAMPS_EXT_NAME, "ZE_intel_get_driver_version_string",
                               "ZE_intel_experimental_device_module_dp_properties"});
  }
  if (SystemMemoryLink::offered()) names.push_back(SystemMemoryLink::kExtension);
  for (uint32_t i = 0, n = wanted(count, out, names.size()); i < n; ++i) {
    out[i] = {.name = {}, .version = ZE_MAKE_VERSION(1, 0)};
    set_text(out[i].name, names[i]);
  }
}

void zeDeviceGetProperties(ze_device_handle_t handle, ze_device_properties_t* out) {
  const Device& device = *lookup<Device>(handle);
  cleared(out).type = ZE_DEVICE_TYPE_GPU;
  out->vendorId = 0x8086;
  out->deviceId = driver().identity.device_id;
  out->flags = driver().identity.is_card() ? 0 : ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
  if (auto* link = chained<ze_device_ip_version_ext_t>(out->pNext, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT))
    link->ipVersion = driver().identity.ip_version;
  if (device.parent) {
    out->flags |= ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE;
    out->subdeviceId = device.tiles[0];
  }
  out->coreClockRate = kClockMegahertz;
  out->maxMemAllocSize = kLargestAllocation;
  out->maxHardwareContexts = 1024;
  out->numThreadsPerEU = 1;
  out->physicalEUSimdWidth = 8;
  out->numEUsPerSubslice = kUnitsPerTile;
  out->numSubslicesPerSlice = 1;
  out->numSlices = device.tiles.size();
  out->timerResolution = out->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 ? 1'000'000'000 : 1;
  // Programs shift by these to make a mask.
  out->timestampValidBits = out->kernelTimestampValidBits = 63;
  memcpy(out->uuid.id, "ze_test", 8);
  out->uuid.id[8] = device.pci_address().bus;
  out->uuid.id[15] = device.is_tile ? device.tiles[0] + 1 : 0;
  set_text(out->name, driver().identity.name);
  if (auto* link = chained<ze_eu_count_ext_t>(out->pNext, ZE_STRUCTURE_TYPE_EU_COUNT_EXT)) {
    link->numTotalEUs = kUnitsPerTile * device.tiles.size();
  }
}

void zeDeviceGetComputeProperties(ze_device_handle_t handle, ze_device_compute_properties_t* out) {
  properties_of(handle, out).maxTotalGroupSize = kLargestGroup;
  out->maxGroupSizeX = out->maxGroupSizeY = out->maxGroupSizeZ = kLargestGroup;
  out->maxGroupCountX = out->maxGroupCountY = out->maxGroupCountZ = UINT32_MAX;
  out->maxSharedLocalMemory = kLocalMemory;
  out->numSubGroupSizes = out->subGroupSizes[0] = 1;
}

void zeDeviceGetModuleProperties(ze_device_handle_t handle, ze_device_module_properties_t* out) {
  properties_of(handle, out).spirvVersionSupported = ZE_MAKE_VERSION(1, 2);
  out->flags = ZE_DEVICE_MODULE_FLAG_FP64 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
  out->fp32flags = out->fp64flags =
      ZE_DEVICE_FP_FLAG_DENORM | ZE_DEVICE_FP_FLAG_INF_NAN | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST | ZE_DEVICE_FP_FLAG_FMA;
  out->maxArgumentsSize = 1024;
  struct DotProducts {
    ze_base_properties_t base;
    uint32_t flags;
  };
  if (auto* link = chained<DotProducts>(out->pNext, 0x30013)) link->flags = driver().identity.is_card() ? 3 : 0;
  out->printfBufferSize = 1 << 20;
  memcpy(out->nativeKernelSupported.id, "ze_test native", 15);
  if (auto* link =
          chained<ze_float_atomic_ext_properties_t>(out->pNext, ZE_STRUCTURE_TYPE_FLOAT_ATOMIC_EXT_PROPERTIES)) {
    cleared(link).fp32Flags = ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_LOAD_STORE;
  }
}

void zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t handle, uint32_t* count,
                                            ze_command_queue_group_properties_t* out) {
  lookup<Device>(handle);
  for (uint32_t i = 0, n = wanted(count, out, driver().engines.size()); i < n; ++i) {
    out[i].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    if (i == kComputeGroup) {
      out[i].flags |=
          ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS;
    }
    out[i].maxMemoryFillPatternSize = kLargestPattern;
    out[i].numQueues = driver().engines[i];
  }
}

void zeDeviceGetMemoryProperties(ze_device_handle_t handle, uint32_t* count, ze_device_memory_properties_t* out) {
  const Device& device = *lookup<Device>(handle);
  if (!wanted(count, out, 1)) return;
  cleared(out).maxClockRate = kClockMegahertz;
  out->maxBusWidth = 64;
  out->totalSize = device.memory();
  set_text(out->name, "DDR");
  if (auto* link =
          chained<ze_device_memory_ext_properties_t>(out->pNext, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_EXT_PROPERTIES)) {
    link->type = ZE_DEVICE_MEMORY_EXT_TYPE_DDR;
    link->physicalSize = device.memory();
    link->readBandwidth = link->writeBandwidth = 8;
    link->bandwidthUnit = ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;
  }
}

void zeDeviceGetMemoryAccessProperties(ze_device_handle_t handle, ze_device_memory_access_properties_t* out) {
  properties_of(handle, out).hostAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC |
                                                     ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT |
                                                     ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC;
  out->deviceAllocCapabilities = out->sharedSingleDeviceAllocCapabilities = out->sharedCrossDeviceAllocCapabilities =
      out->hostAllocCapabilities;
  if (!driver().identity.is_card()) return;
  out->hostAllocCapabilities = out->sharedCrossDeviceAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
  out->sharedSingleDeviceAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
}

void zeDeviceGetCacheProperties(ze_device_handle_t handle, uint32_t* count, ze_device_cache_properties_t* out) {
  const Device& device = *lookup<Device>(handle);
  if (wanted(count, out, 1)) cleared(out).cacheSize = device.tiles.size() << 20;
}

void zeDeviceGetImageProperties(ze_device_handle_t handle, ze_device_image_properties_t* out) {
  properties_of(handle, out).maxImageDims1D = kLargestImage;
  out->maxImageDims2D = kLargestImage;
  out->maxImageDims3D = out->maxImageArraySlices = kLargestImageDepth;
  out->maxSamplers = 16;
  out->maxReadImageArgs = out->maxWriteImageArgs = 128;
}

void zeDeviceGetExternalMemoryProperties(ze_device_handle_t handle, ze_device_external_memory_properties_t* out) {
  properties_of(handle, out).memoryAllocationImportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  out->memoryAllocationExportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
}

void zeDeviceGetP2PProperties(ze_device_handle_t handle, ze_device_handle_t peer, ze_device_p2p_properties_t* out) {
  lookup<Device>(peer);
  properties_of(handle, out).flags = ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS | ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS;
}

void zeDeviceCanAccessPeer(ze_device_handle_t handle, ze_device_handle_t peer, ze_bool_t* out) {
  lookup<Device>(handle);
  lookup<Device>(peer);
  *out = true;
}

void zeDeviceGetStatus(ze_device_handle_t handle) {
  lookup<Device>(handle);
  require(!driver().is_hung, ZE_RESULT_ERROR_DEVICE_LOST);
}

void zeDeviceGetGlobalTimestamps(ze_device_handle_t handle, uint64_t* host, uint64_t* device) {
  lookup<Device>(handle);
  *host = *device = now();
}

void zeDevicePciGetPropertiesExt(ze_device_handle_t handle, ze_pci_ext_properties_t* out) {
  out->address = lookup<Device>(handle)->pci_address();
  out->maxSpeed = {.genVersion = 4, .width = 16, .maxBandwidth = 31'507'692'307};
}

}  // namespace calrun::ze_test
