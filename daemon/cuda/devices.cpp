// Starting up, and what a client is told about its devices.

#include <algorithm>

#include "daemon/cuda/marshallers.h"
#include "daemon/worker/own_addresses.h"
#include "protocol/base/text.h"

namespace calrun::worker::cuda {
namespace {

// What does not work through the service.
constexpr std::array kWithheldAttributes = {
    // It promises atomics between host and device, which mapped memory lacks.
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
    // The calls work, but NCCL, UCX and PyTorch take this to mean that the memory can be exported.
    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS,
    CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_VULKAN_CIG_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_UNIFIED_FUNCTION_POINTERS,
    CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
};

}  // namespace

// A driver's file has its release in its name.
std::string Client::describe_driver() {
  return library().path.empty() ? "" : calrun::text("{} {}", library().path, ask(driver().cuDriverGetVersion));
}

int32_t handlers::GetDriver(Client& client, Request& request) {
  const bool is_missing = library().path.empty();
  if (request.in.get<uint8_t>() != 0 && is_missing) throw Explained(CUDA_ERROR_NO_DEVICE, library().problem);
  put(request.out, is_missing ? 0 : ask(driver().cuDriverGetVersion), library().path);
  const auto is_at_risk = [&] {
    return std::ranges::any_of(client.driver_state.devices_for(nullptr, nullptr), &Device::reaches_pageable);
  };
  request.out.put(static_cast<uint8_t>(!is_missing && !has_random_addresses() && driver().cuInit(0) == CUDA_SUCCESS &&
                                       ask(driver().cuDriverGetVersion) >= kOldestSharedDriver && is_at_risk()));
  return CUDA_SUCCESS;
}

int32_t handlers::Init(Client& client, Request& request) {
  const char* mask = request.in.get_string();
  std::vector<Device*> visible = client.driver_state.devices_for(mask, request.in.get_string());
  std::vector<SharedDevice*> given;
  given.reserve(visible.size());
  for (Device* device : visible) given.push_back(&device->enrol_in(client.tenant.worker));
  try {
    apply_mps_limits(client.tenant, given, request.in.get_text());
  } catch (const ProtocolError&) {
    throw;
  } catch (const Error& error) {
    throw Explained(CUDA_ERROR_INVALID_VALUE, error.what());
  }
  given = client.tenant.admit(given);
  const size_t hidden = std::erase_if(visible, [&](const Device* device) {
    return std::find(given.begin(), given.end(), &device->shared()) == given.end();
  });
  require(!visible.empty(), CUDA_ERROR_NO_DEVICE);
  client.devices = std::move(visible);
  client.keeps_driver_log = request.in.get<uint8_t>() != 0;
  const bool may_export = request.in.get<uint8_t>() != 0;
  // Some copies of movable memory fail between devices that cannot reach each other.
  const bool are_all_peers = std::ranges::all_of(client.devices, [&](const Device* other) {
    return std::ranges::all_of(client.devices, [&](const Device* one) {
      int can = 0;
      return one == other ||
             (driver().cuDeviceCanAccessPeer(&can, one->handle, other->handle) == CUDA_SUCCESS && can != 0);
    });
  });
  client.prefers_movable_memory =
      client.tenant.record.client_policy.suspends_itself() || (!may_export && are_all_peers);
  put(request.out, static_cast<int>(client.devices.size()), hidden,
      static_cast<uint8_t>(std::ranges::any_of(client.devices, &Device::reaches_pageable)));
  return CUDA_SUCCESS;
}

int32_t handlers::DescribeError(Client& /*client*/, Request& request) {
  const char* description = nullptr;
  check(driver().cuGetErrorString(request.in.get<CUresult>(), &description));
  request.out.put_string(description);
  return CUDA_SUCCESS;
}

int32_t handlers::Destroy(Client& client, Request& request) {
  ObjectKey key{request.in.get<uint32_t>(), request.in.get<uint64_t>()};
  if (key.kind == kKindOf<Texture>) key = key_for<Texture>(client, key.value);
  if (key.kind == kKindOf<Surface>) key = key_for<Surface>(client, key.value);
  if (key.kind == kKindOf<CUmemoryPool>) {
    for (auto& [device, pools] : client.pools) {
      require(number_of(pools.own) != key.value);
      if (number_of(pools.chosen) == key.value) pools.chosen = nullptr;
    }
  }
  if (key.kind == kKindOf<CUgraphNode>) {
    client.objects.destroy(key, [&] { return driver().cuGraphDestroyNode(reinterpret_cast<CUgraphNode>(key.value)); });
  } else {
    require(key.kind < Kinds::kCount);
    require(client.objects.get(key).release != nullptr,
            key.kind == kKindOf<CUmodule> ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_INVALID_VALUE);
    Tenant::Charge charge = client.objects.get(key).charge;
    client.objects.destroy(key);
    client.end_charge_after(client.driver_state.reaper, std::move(charge));
  }
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceGet(Client& client, CUdevice* device, int ordinal) {
  client.device(ordinal);
  given(device) = ordinal;
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceTotalMem_v2(Client& client, size_t* bytes, CUdevice dev) {
  check(driver().cuDeviceTotalMem_v2(bytes, client.device(dev).handle));
  *bytes = client.tenant.total_within_limit(*bytes, &client.device(dev).shared());
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceGetAttribute(Client& client, int* pi, CUdevice_attribute attrib, CUdevice dev) {
  check(driver().cuDeviceGetAttribute(pi, attrib, client.device(dev).handle));
  if (std::find(kWithheldAttributes.begin(), kWithheldAttributes.end(), attrib) != kWithheldAttributes.end()) *pi = 0;
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceGetExecAffinitySupport(Client& client, int* pi, CUexecAffinityType /*type*/, CUdevice dev) {
  client.device(dev);
  given(pi) = 0;
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
