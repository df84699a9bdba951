// Stream-ordered memory, for streams and for graphs. A pool only keeps accounts: no address is ever reused early, so a
// use after the free faults.

#include <array>

#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {

struct Pool : ObjectWith<CUmemoryPool, CUDA_ERROR_INVALID_VALUE> {
  explicit Pool(Device& its_device) : device(its_device), reserved(its_device) {}

  void trim_to(size_t size) {
    if (size < reserved.size()) reserved.resize(round_up(std::max(size, used), kGranularity));
  }

  Device& device;
  Charge reserved;
  size_t used = 0;
  size_t most_used = 0;
  size_t most_reserved = 0;
  size_t limit = SIZE_MAX;
  cuuint64_t release_threshold = 0;
  std::map<CUmemPool_attribute, int> reuse_policies = {{CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, 1},
                                                       {CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 1},
                                                       {CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 1}};
  AccessMap access = {{device.ordinal, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
};

namespace {

auto& all_pools = immortal<std::vector<std::weak_ptr<Pool>>>();

struct DevicePools {
  std::shared_ptr<Pool> standard;
  std::shared_ptr<Pool> current;
  std::shared_ptr<Pool> for_graphs;
};

std::shared_ptr<Pool> new_pool(Device& device, Counted counted) {
  auto pool = std::make_shared<Pool>(device);
  publish(pool, nullptr, counted);
  std::erase_if(all_pools, [](const auto& old) { return old.expired(); });
  all_pools.push_back(pool);
  return pool;
}

DevicePools& pools_of(Device& device) {
  static auto& by_device = immortal<std::map<const Device*, DevicePools>>();
  DevicePools& pools = by_device[&device];
  if (!pools.standard) {
    pools.current = pools.standard = new_pool(device, Counted::kNo);
    pools.for_graphs = std::make_shared<Pool>(device);
  }
  return pools;
}

Device& device_for_pool(const CUmemLocation& location, CUmemAllocationType type) {
  require(type == CU_MEM_ALLOCATION_TYPE_PINNED || type == CU_MEM_ALLOCATION_TYPE_MANAGED);
  const bool on_host = location.type == CU_MEM_LOCATION_TYPE_HOST || location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
  require(type == CU_MEM_ALLOCATION_TYPE_PINNED && !on_host, CUDA_ERROR_NOT_SUPPORTED);
  return device_at(location);
}

std::shared_ptr<Region> new_pooled_region(const std::shared_ptr<Pool>& pool, size_t size) {
  auto region = new_region(Region::Kind::kPooled, size, pool->device);
  region->pool = pool;
  region->allocated = false;
  return region;
}

void drop_keeper(Region& region) {
  if (--region.keepers == 0 && !region.allocated) destroy(region);
}

// Keeps an allocation node's address for as long as a graph, or a launch of one, has the node.
struct GraphAllocation {
  ~GraphAllocation() {
    if (region) drop_keeper(*region);
  }

  std::shared_ptr<Region> region;
  std::vector<CUmemAccessDesc> grants;
};

void allocate_in_stream(CUdeviceptr* address, size_t size, const std::shared_ptr<Pool>& pool, Stream& stream) {
  required(address) = 0;
  if (size == 0) return;
  if (stream.capture) {
    CUDA_MEM_ALLOC_NODE_PARAMS_v2 request{};
    request.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    request.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, pool->device.ordinal};
    request.bytesize = size;
    const Operation operation = allocation_operation(request);
    capture_operation(stream, operation);
    *address = operation.parameters.alloc.dptr;
    region_at(*address)->access = pool->access;
    return;
  }
  const auto region = new_pooled_region(pool, size);
  allocate_pooled(*region);
  publish_region(region, nullptr, Counted::kYes);
  *address = region->base;
}

std::shared_ptr<Pool> graph_pool(CUdevice device) { return pools_of(device_at(device)).for_graphs; }

cuuint64_t pool_statistic(const Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return pool.reserved.size();
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return pool.most_reserved;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return pool.most_used;
    default:
      fail(CUDA_ERROR_INVALID_VALUE);
  }
}

void reset_watermark(Pool& pool, CUmemPool_attribute attribute, const void* value) {
  require(required(static_cast<const cuuint64_t*>(value)) == 0);
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) {
    pool.most_used = pool.used;
  } else {
    require(attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
    pool.most_reserved = pool.reserved.size();
  }
}

CUmemPool_attribute as_pool_attribute(CUgraphMem_attribute attribute) {
  constexpr std::array kInOrder = {CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_HIGH,
                                   CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH};
  require(static_cast<size_t>(attribute) < kInOrder.size());
  return kInOrder[attribute];
}

}  // namespace

void release_unused_pool_memory() {
  for (const auto& entry : all_pools) {
    if (const auto pool = entry.lock()) pool->trim_to(pool->release_threshold);
  }
}

CUmemoryPool pool_handle(const Region& region) {
  return region.pool && region.pool->live ? region.pool->handle() : nullptr;
}

CUmemAccess_flags pool_access(const Region& region, CUdevice device) {
  const auto granted = region.pool->access.find(device);
  return granted == region.pool->access.end() ? CU_MEM_ACCESS_FLAGS_PROT_NONE : granted->second;
}

void allocate_pooled(Region& region) {
  Pool& pool = *region.pool;
  const size_t needed = round_up(pool.used + region.size, kGranularity);
  require(needed <= pool.limit, CUDA_ERROR_OUT_OF_MEMORY);
  pool.reserved.resize(std::max(needed, pool.reserved.size()));
  pool.used += region.size;
  pool.most_used = std::max(pool.most_used, pool.used);
  pool.most_reserved = std::max(pool.most_reserved, pool.reserved.size());
  region.allocated = true;
}

void free_pooled(const std::shared_ptr<Region>& region, Stream* stream) {
  require(region->allocated);
  region->allocated = false;
  region->pool->used -= region->size;
  ++region->keepers;
  if (!stream) return drop_keeper(*region);
  stream->enqueue_even_after_fault([region] { drop_keeper(*region); });
}

Operation allocation_operation(const CUDA_MEM_ALLOC_NODE_PARAMS_v2& request) {
  require(request.poolProps.handleTypes == CU_MEM_HANDLE_TYPE_NONE, CUDA_ERROR_NOT_SUPPORTED);
  Device& device = device_for_pool(request.poolProps.location, request.poolProps.allocType);
  const auto allocation = std::make_shared<GraphAllocation>();
  allocation->region = new_pooled_region(pools_of(device).for_graphs, request.bytesize);
  allocation->region->keepers = 1;
  grant_access(allocation->region->access, request.accessDescs, request.accessDescCount);
  allocation->grants.assign(request.accessDescs, request.accessDescs + request.accessDescCount);
  publish_region(allocation->region, nullptr, Counted::kYes);
  Operation operation(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  operation.parameters.alloc = request;
  operation.parameters.alloc.accessDescs = allocation->grants.data();
  operation.parameters.alloc.dptr = allocation->region->base;
  operation.storage = allocation;
  return operation;
}

Operation free_operation(CUdeviceptr address) {
  const auto region = region_holding(address, 1);
  require(region->base == address && region->pool == pools_of(*region->device).for_graphs);
  Operation operation(CU_GRAPH_NODE_TYPE_MEM_FREE);
  operation.parameters.free.dptr = address;
  return operation;
}

void cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
  const auto stream = use_stream(handle);
  allocate_in_stream(address, size, pools_of(stream->owner->device).current, *stream);
}

void cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  allocate_in_stream(address, size, lookup<Pool>(pool), *use_stream(stream));
}

void cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  const auto stream = use_stream(handle);
  if (address == 0) return;
  if (stream->capture) return capture_operation(*stream, free_operation(address));
  const auto region = region_holding(address, 1);
  require(region->base == address);
  if (region->pool) return free_pooled(region, stream.get());
  require(region->kind == Region::Kind::kDevice && std::exchange(region->allocated, false));
  stream->enqueue_even_after_fault([region] { destroy(*region); });
}

void cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  require(handle && properties);
  require(properties->handleTypes == CU_MEM_HANDLE_TYPE_NONE, CUDA_ERROR_NOT_SUPPORTED);
  const auto pool = new_pool(device_for_pool(properties->location, properties->allocType), Counted::kYes);
  if (properties->maxSize != 0) pool->limit = round_up(properties->maxSize, kGranularity);
  *handle = pool->handle();
}

void cuMemPoolDestroy(CUmemoryPool handle) {
  const auto pool = lookup<Pool>(handle);
  DevicePools& pools = pools_of(pool->device);
  require(pool != pools.standard);
  if (pools.current == pool) pools.current = pools.standard;
  destroy(*pool);
}

void cuMemPoolTrimTo(CUmemoryPool pool, size_t size) { lookup<Pool>(pool)->trim_to(size); }

void cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  Pool& pool = *lookup<Pool>(handle);
  require(value);
  if (pool.reuse_policies.contains(attribute)) {
    pool.reuse_policies[attribute] = *static_cast<int*>(value) != 0;
  } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool.release_threshold = *static_cast<cuuint64_t*>(value);
  } else {
    reset_watermark(pool, attribute, value);
  }
}

void cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  Pool& pool = *lookup<Pool>(handle);
  if (pool.reuse_policies.contains(attribute)) {
    required(static_cast<int*>(value)) = pool.reuse_policies[attribute];
  } else {
    required(static_cast<cuuint64_t*>(value)) = pool_statistic(pool, attribute);
  }
}

void cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* grants, size_t count) {
  Pool& pool = *lookup<Pool>(handle);
  AccessMap access = pool.access;
  grant_access(access, grants, count);
  require(access[pool.device.ordinal] == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_INVALID_DEVICE);
  pool.access = access;
}

void cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
  AccessMap access = lookup<Pool>(pool)->access;
  required(flags) = access[device_at(required(location)).ordinal];
}

void cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  required(pool) = pools_of(device_at(device)).standard->handle();
}

void cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  required(pool) = pools_of(device_at(device)).current->handle();
}

void cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  const auto pool = lookup<Pool>(handle);
  require(&pool->device == &device_at(device));
  pools_of(pool->device).current = pool;
}

void cuMemGetDefaultMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  test_driver::cuDeviceGetDefaultMemPool(pool, device_for_pool(required(location), type).ordinal);
}

void cuMemGetMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  test_driver::cuDeviceGetMemPool(pool, device_for_pool(required(location), type).ordinal);
}

void cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool) {
  test_driver::cuDeviceSetMemPool(device_for_pool(required(location), type).ordinal, pool);
}

void cuDeviceGraphMemTrim(CUdevice device) { graph_pool(device)->trim_to(0); }

void cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  required(static_cast<cuuint64_t*>(value)) = pool_statistic(*graph_pool(device), as_pool_attribute(attribute));
}

void cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  reset_watermark(*graph_pool(device), as_pool_attribute(attribute), value);
}

}  // namespace calrun::test_driver
