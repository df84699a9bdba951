// Initialisation, and the devices with their properties.

#include <pthread.h>
#include <unistd.h>

#include <array>

#include "tests/cuda/driver/contexts.h"

namespace calrun::test_driver {
namespace {

auto& visible_devices = immortal<std::vector<Device>>();
bool joined_mps = false;

std::vector<Device> installed_devices() {
  const std::string wanted = setting("CAL_TEST_CUDA_DEVICES");
  const int count = wanted.empty() ? 2 : std::clamp(atoi(wanted.c_str()), 0, 32);
  std::vector<Device> devices(count);
  for (int index = 0; index < count; ++index) {
    Device& device = devices[index];
    device.index = index;
    device.bus = 0x10 + count - index;
    memcpy(device.uuid.bytes, "\xca\x00 calrun test  ", sizeof(CUuuid));
    device.uuid.bytes[1] = device.uuid.bytes[15] = static_cast<char>(0x10 + index);
  }
  const std::string order = setting("CUDA_DEVICE_ORDER");
  require(order.empty() || order == "FASTEST_FIRST" || order == "PCI_BUS_ID", CUDA_ERROR_INVALID_DEVICE);
  if (order == "PCI_BUS_ID") std::reverse(devices.begin(), devices.end());
  return devices;
}

// Null for an invalid entry, which ends the list.
const Device* named_device(const std::vector<Device>& devices, std::string entry) {
  if (entry.starts_with("MIG-")) entry = "GPU-" + entry.substr(entry.starts_with("MIG-GPU-") ? 8 : 4, 36);
  if (!entry.starts_with("GPU-")) {
    char* end = nullptr;
    const unsigned long index = strtoul(entry.c_str(), &end, 10);
    return end != entry.c_str() && *end == '\0' && index < devices.size() ? &devices[index] : nullptr;
  }
  const auto matches = [&](const Device& device) { return uuid_text(device.uuid).starts_with(entry.substr(4)); };
  if (std::count_if(devices.begin(), devices.end(), matches) != 1) return nullptr;
  return &*std::find_if(devices.begin(), devices.end(), matches);
}

std::vector<Device> masked(const std::vector<Device>& devices) {
  const char* mask = getenv("CUDA_VISIBLE_DEVICES");
  if (!mask) return devices;
  std::vector<Device> visible;
  std::set<const Device*> seen;
  for (const std::string& entry : split(mask, ',')) {
    const bool instance = entry.starts_with("MIG-");
    const Device* device = named_device(devices, entry);
    if (!device || (instance && !visible.empty())) break;
    require(seen.insert(device).second, CUDA_ERROR_INVALID_DEVICE);
    visible.push_back(*device);
    if (instance) break;
  }
  return visible;
}

// Those that are left out are zero.
int attribute_of(const Device& device, CUdevice_attribute attribute) {
#define IS(name) case CU_DEVICE_ATTRIBUTE_##name:
  // clang-format off
  switch (attribute) {
    IS(PCI_BUS_ID) return device.bus;
    IS(MULTI_GPU_BOARD_GROUP_ID) return device.index;
    IS(CLOCK_RATE) return 1'980'000 - 10'000 * device.index;
    IS(COMPUTE_MODE) return setting("CAL_TEST_CUDA_EXCLUSIVE").empty() ? 0 : CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
    IS(COMPUTE_CAPABILITY_MAJOR) return 9;
    IS(MULTIPROCESSOR_COUNT) return kMultiprocessors;
    IS(MAX_THREADS_PER_BLOCK) IS(MAX_BLOCK_DIM_X) IS(MAX_BLOCK_DIM_Y) return kMaxThreadsPerBlock;
    IS(MAX_BLOCK_DIM_Z) return 64;
    IS(MAX_GRID_DIM_X) IS(MAX_PITCH) return INT32_MAX;
    IS(MAX_GRID_DIM_Y) IS(MAX_GRID_DIM_Z) return UINT16_MAX;
    IS(MAX_THREADS_PER_MULTIPROCESSOR) return kMaxThreadsPerMultiprocessor;
    IS(MAX_BLOCKS_PER_MULTIPROCESSOR) return kMaxBlocksPerMultiprocessor;
    IS(MAX_SHARED_MEMORY_PER_BLOCK) return kSharedPerBlock;
    IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) return kSharedPerBlockOptIn;
    IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) return kSharedPerMultiprocessor;
    IS(RESERVED_SHARED_MEMORY_PER_BLOCK) return kReservedSharedPerBlock;
    IS(TOTAL_CONSTANT_MEMORY) IS(MAX_REGISTERS_PER_BLOCK) IS(MAX_REGISTERS_PER_MULTIPROCESSOR) return 1 << 16;
    IS(WARP_SIZE) return 32;
    IS(TEXTURE_ALIGNMENT) IS(SURFACE_ALIGNMENT) return kTextureAlignment;
    IS(TEXTURE_PITCH_ALIGNMENT) return kTexturePitchAlignment;
    IS(MAXIMUM_TEXTURE1D_LINEAR_WIDTH) return 1 << 28;
    IS(MAXIMUM_TEXTURE2D_LINEAR_PITCH) return (1 << 21) - kTexturePitchAlignment;
    IS(MAXIMUM_TEXTURE1D_WIDTH) IS(MAXIMUM_TEXTURE2D_WIDTH) IS(MAXIMUM_TEXTURE2D_LINEAR_WIDTH)
    IS(MAXIMUM_SURFACE1D_WIDTH) IS(MAXIMUM_SURFACE2D_WIDTH) return 1 << 17;
    IS(MAXIMUM_TEXTURE2D_HEIGHT) IS(MAXIMUM_TEXTURE2D_LINEAR_HEIGHT) IS(MAXIMUM_SURFACE2D_HEIGHT) return 1 << 16;
    IS(MAXIMUM_TEXTURE3D_WIDTH) IS(MAXIMUM_TEXTURE3D_HEIGHT) IS(MAXIMUM_TEXTURE3D_DEPTH)
    IS(MAXIMUM_SURFACE3D_WIDTH) IS(MAXIMUM_SURFACE3D_HEIGHT) IS(MAXIMUM_SURFACE3D_DEPTH)
    IS(MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH) IS(MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH) IS(MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT)
    IS(MAXIMUM_TEXTURE1D_LAYERED_WIDTH) IS(MAXIMUM_TEXTURE2D_LAYERED_WIDTH) IS(MAXIMUM_TEXTURE2D_LAYERED_HEIGHT)
    IS(MAXIMUM_TEXTURECUBEMAP_WIDTH) return 1 << 14;
    IS(MAXIMUM_TEXTURE1D_LAYERED_LAYERS) IS(MAXIMUM_TEXTURE2D_LAYERED_LAYERS) return 2048;
    IS(MEMORY_CLOCK_RATE) return 2'619'000;
    IS(GLOBAL_MEMORY_BUS_WIDTH) return 5120;
    IS(L2_CACHE_SIZE) return 50 << 20;
    IS(MAX_PERSISTING_L2_CACHE_SIZE) return 30 << 20;
    IS(MAX_ACCESS_POLICY_WINDOW_SIZE) return 128 << 20;
    IS(ASYNC_ENGINE_COUNT) IS(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) return 2;
    IS(MEM_SYNC_DOMAIN_COUNT) return 4;
    IS(NUMA_ID) return -1;
    IS(PAGEABLE_MEMORY_ACCESS) return setting("CAL_TEST_CUDA_PAGEABLE") == "1" ? 1 : 0;
    IS(MPS_ENABLED) return joined_mps ? 1 : 0;
    IS(GPU_OVERLAP) IS(CAN_MAP_HOST_MEMORY) IS(CONCURRENT_KERNELS) IS(UNIFIED_ADDRESSING) IS(MANAGED_MEMORY)
    IS(STREAM_PRIORITIES_SUPPORTED) IS(GLOBAL_L1_CACHE_SUPPORTED) IS(LOCAL_L1_CACHE_SUPPORTED) IS(COOPERATIVE_LAUNCH)
    IS(CONCURRENT_MANAGED_ACCESS) IS(COMPUTE_PREEMPTION_SUPPORTED) IS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)
    IS(HOST_REGISTER_SUPPORTED) IS(READ_ONLY_HOST_REGISTER_SUPPORTED) IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
    IS(MEMORY_POOLS_SUPPORTED) IS(CLUSTER_LAUNCH) IS(CAN_USE_64_BIT_STREAM_MEM_OPS) IS(CAN_USE_STREAM_WAIT_VALUE_NOR)
    IS(IPC_EVENT_SUPPORTED) IS(TENSOR_MAP_ACCESS_SUPPORTED) return 1;
    default: return 0;
  }
    // clang-format on
#undef IS
}

}  // namespace

Device& device_at(CUdevice ordinal) {
  require(ordinal >= 0 && ordinal < device_count(), CUDA_ERROR_INVALID_DEVICE);
  return visible_devices[ordinal];
}

int device_count() { return static_cast<int>(visible_devices.size()); }

std::string uuid_text(const CUuuid& uuid) {
  std::string text;
  for (const unsigned char byte : uuid.bytes) {
    if (text.size() == 8 || text.size() == 13 || text.size() == 18 || text.size() == 23) text += '-';
    for (const int digit : {byte / 16, byte % 16}) text += "0123456789abcdef"[digit];
  }
  return text;
}

void cuInit(unsigned flags) {
  require(flags == 0);
  if (process().initialised) return;
  joined_mps = access((setting("CUDA_MPS_PIPE_DIRECTORY") + "/control").c_str(), F_OK) == 0;
  visible_devices = masked(installed_devices());
  require(!visible_devices.empty(), CUDA_ERROR_NO_DEVICE);
  for (Device& device : visible_devices) {
    device.ordinal = static_cast<CUdevice>(&device - visible_devices.data());
    device.primary = &new_context(device);
  }
  pthread_atfork(nullptr, nullptr, [] { process().forked = true; });
  process().initialised = true;
}

void cuDeviceGetCount(int* count) { required(count) = device_count(); }
void cuDeviceGet(CUdevice* device, int ordinal) { required(device) = device_at(ordinal).ordinal; }
void cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) { required(uuid) = device_at(device).uuid; }
void cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { required(uuid) = device_at(device).uuid; }

void cuDeviceGetName(char* name, int size, CUdevice device) {
  require(name && size > 0);
  snprintf(name, size, "calrun test device %d", device_at(device).index);
}

void cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  device_at(device);
  required(bytes) = device_memory();
}

void cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
  required(value) = attribute_of(device_at(device), attribute);
}

void cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  test_driver::cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  test_driver::cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

void cuDeviceGetProperties(CUdevprop* properties, CUdevice device) {
  required(properties) = {kMaxThreadsPerBlock,
                          {kMaxThreadsPerBlock, kMaxThreadsPerBlock, 64},
                          {INT32_MAX, UINT16_MAX, UINT16_MAX},
                          kSharedPerBlock,
                          1 << 16,
                          32,
                          INT32_MAX,
                          1 << 16,
                          attribute_of(device_at(device), CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
                          kTextureAlignment};
}

void cuDeviceGetExecAffinitySupport(int* supported, CUexecAffinityType type, CUdevice device) {
  device_at(device);
  require(type == CU_EXEC_AFFINITY_TYPE_SM_COUNT);
  required(supported) = 0;
}

void cuDeviceGetPCIBusId(char* text, int size, CUdevice device) {
  require(text && size > 0);
  snprintf(text, size, "0000:%02X:00.0", device_at(device).bus);
}

void cuDeviceGetByPCIBusId(CUdevice* found, const char* text) {
  require(found && text);
  std::vector<std::string> fields = split(text, ':');
  if (fields.size() == 2) fields.insert(fields.begin(), "0");
  require(fields.size() == 3);
  std::array<long, 3> numbers{};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = strtol(fields[i].c_str(), nullptr, 16);
  for (const Device& device : visible_devices) {
    if (numbers != std::array<long, 3>{0, device.bus, 0}) continue;
    *found = device.ordinal;
    return;
  }
  fail(CUDA_ERROR_INVALID_DEVICE);
}

void cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  required(can) = &device_at(device) != &device_at(peer);
}

void cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice device, CUdevice peer) {
  require(&device_at(device) != &device_at(peer), CUDA_ERROR_INVALID_DEVICE);
  require(attribute > 0 && attribute <= CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED);
  required(value) = attribute == CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED ||
                    attribute == CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED;
}

}  // namespace calrun::test_driver
