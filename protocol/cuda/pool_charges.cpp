#include "protocol/cuda/pool_charges.h"

#include <algorithm>
#include <utility>

namespace calrun::cuda {
namespace {

// What a pool takes beyond an allocation, for its rounding. That is charged, and not refused.
constexpr uint64_t kRounding = uint64_t{32} << 20;

}  // namespace

PoolCharges::Charge PoolCharges::charge(policy::SharedDevice& on, size_t bytes) {
  if (Charge made = tenant_.try_to_charge(on, bytes)) return made;
  trim();
  return tenant_.charge(on, bytes, CUDA_ERROR_OUT_OF_MEMORY);
}

void PoolCharges::add(CUmemoryPool handle, CUdevice device) {
  const std::lock_guard lock(mutex_);
  pools_[number_of(handle)] = std::make_shared<Pool>(Pool{handle, device});
}

// What is still allocated from it lasts.
CUresult PoolCharges::destroy(const Call& destroy, CUmemoryPool handle) {
  const std::lock_guard lock(mutex_);
  const CUresult status = destroy();
  const auto found = pools_.find(number_of(handle));
  if (status != CUDA_SUCCESS || found == pools_.end()) return status;
  found->second->handle = nullptr;
  set_charge(*found->second, found->second->used);
  pools_.erase(found);
  return CUDA_SUCCESS;
}

// Null for one that is on the host, or another process's.
std::shared_ptr<PoolCharges::Pool> PoolCharges::find(CUmemoryPool handle, CUdevice device) {
  const uint64_t key = handle != nullptr ? number_of(handle) : static_cast<uint64_t>(device);
  if (const auto found = pools_.find(key); found != pools_.end()) return found->second;
  if (handle == nullptr) return pools_[key] = std::make_shared<Pool>(Pool{nullptr, device, true});
  const auto is_default_of = [&](CUdevice each) {
    CUmemoryPool its_default = nullptr;
    return driver_.cuDeviceGetDefaultMemPool(&its_default, each) == CUDA_SUCCESS && its_default == handle;
  };
  if (!is_default_of(device)) {
    for (device = 0; device_(device) != nullptr && !is_default_of(device);) ++device;
  }
  return device_(device) != nullptr ? pools_[key] = std::make_shared<Pool>(Pool{handle, device}) : nullptr;
}

uint64_t PoolCharges::held_by(const Pool& pool) const {
  cuuint64_t held = 0;
  if (pool.is_of_graphs) {
    driver_.cuDeviceGetGraphMemAttribute(pool.device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &held);
    return pool.launched + pool.used == 0 ? 0 : std::min<uint64_t>(held, pool.launched + pool.used + kRounding);
  }
  if (pool.handle != nullptr) driver_.cuMemPoolGetAttribute(pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &held);
  return std::max<uint64_t>(held, pool.used);
}

void PoolCharges::set_charge(Pool& pool, uint64_t bytes) {
  for (; pool.charged > bytes; pool.pieces.pop_back()) pool.charged -= pool.pieces.back().first;
  if (const uint64_t more = bytes - std::exchange(pool.charged, bytes); more != 0)
    pool.pieces.emplace_back(more, tenant_.charge_regardless(*device_(pool.device), more));
}

// Making room may trim this pool too, and then more is missing.
void PoolCharges::charge_at_least(Pool& pool, uint64_t bytes) {
  while (pool.charged < bytes) {
    const uint64_t before = pool.charged;
    Charge more = charge(*device_(pool.device), bytes - before);
    if (pool.charged != before) continue;
    pool.pieces.emplace_back(bytes - before, std::move(more));
    pool.charged = bytes;
  }
}

CUresult PoolCharges::allocate(const Call& allocate, const CUdeviceptr* start, size_t size, CUdevice device,
                               CUmemoryPool handle, CUstream stream) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Pool> pool = device_(device) != nullptr ? find(handle, device) : nullptr;
  if (!pool || start == nullptr || size == 0) return allocate();
  has_any_ = true;
  charge_at_least(*pool, (handle != nullptr ? pool->used : 0) + std::min(size, SIZE_MAX / 2));
  CUresult status = allocate();
  const RelaxedCapture relaxed(driver_);
  if (status == CUDA_SUCCESS) pool->used += size;
  const uint64_t held = held_by(*pool);
  // What the pool had spare may have been of no use: in pieces, or still another stream's.
  if (status == CUDA_SUCCESS && handle != nullptr &&
      held > pool->charged + kRounding + tenant_.free_within_limit(UINT64_MAX / 2, device_(pool->device))) {
    driver_.cuMemFreeAsync(*start, stream);
    pool->used -= size;
    status = CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (status == CUDA_SUCCESS) {
    // A graph that never ran has left this address behind.
    if (const auto stale = allocations_.extract(*start)) stale.mapped().pool->used -= stale.mapped().size;
    allocations_[*start] = {pool, size};
  }
  set_charge(*pool, held);
  return status;
}

std::optional<CUresult> PoolCharges::free(const Call& free, CUdeviceptr start) {
  if (!has_any_) return std::nullopt;
  std::unique_lock lock(mutex_);
  auto allocation = allocations_.extract(start);
  if (!allocation) return std::nullopt;
  // It may wait for the device.
  lock.unlock();
  const CUresult status = free();
  lock.lock();
  if (status != CUDA_SUCCESS) {
    allocations_.insert(std::move(allocation));
    return status;
  }
  Pool& pool = *allocation.mapped().pool;
  pool.used -= allocation.mapped().size;
  if (pool.is_of_graphs) pool.launched = std::max(pool.launched, pool.charged);
  const RelaxedCapture relaxed(driver_);
  set_charge(pool, held_by(pool));
  return status;
}

// In the order in which the nodes were added, by which the driver reuses addresses too.
PoolCharges::Peaks PoolCharges::peaks_of(CUgraph graph) const {
  size_t count = 0;
  driver_.cuGraphGetNodes(graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count != 0) driver_.cuGraphGetNodes(graph, nodes.data(), &count);
  Peaks peaks;
  Peaks now;
  std::map<CUdeviceptr, std::pair<CUdevice, size_t>> live;
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    driver_.cuGraphNodeGetType(node, &type);
    if (CUDA_MEM_ALLOC_NODE_PARAMS made{}; type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
                                           driver_.cuGraphMemAllocNodeGetParams(node, &made) == CUDA_SUCCESS &&
                                           made.poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
      const CUdevice device = made.poolProps.location.id;
      live[made.dptr] = {device, made.bytesize};
      peaks[device] = std::max(peaks[device], now[device] += made.bytesize);
    } else if (CUdeviceptr start = 0; type == CU_GRAPH_NODE_TYPE_MEM_FREE &&
                                      driver_.cuGraphMemFreeNodeGetParams(node, &start) == CUDA_SUCCESS) {
      if (const auto freed = live.extract(start)) now[freed.mapped().first] -= freed.mapped().second;
    } else if (CUgraph child = nullptr; type == CU_GRAPH_NODE_TYPE_GRAPH &&
                                        driver_.cuGraphChildGraphNodeGetGraph(node, &child) == CUDA_SUCCESS) {
      for (const auto& [device, bytes] : peaks_of(child)) peaks[device] = std::max(peaks[device], now[device] + bytes);
    }
  }
  return peaks;
}

void PoolCharges::add_executable(CUgraphExec handle, CUgraph graph) {
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  executables_.erase(handle);
  if (Peaks peaks = peaks_of(graph); !peaks.empty()) executables_[handle] = {std::move(peaks)};
}

void PoolCharges::forget_executable(CUgraphExec handle) {
  const std::lock_guard lock(mutex_);
  executables_.erase(handle);
}

bool PoolCharges::allocates(CUgraphExec handle) {
  if (!has_any()) return false;
  const std::lock_guard lock(mutex_);
  return executables_.contains(handle);
}

CUresult PoolCharges::launch(const Call& launch, CUgraphExec handle) {
  if (!allocates(handle)) return launch();
  const std::lock_guard lock(mutex_);
  Executable& executable = executables_[handle];
  for (const auto& [device, bytes] : executable.peaks) {
    if (device_(device) == nullptr) continue;
    Pool& pool = *find(nullptr, device);
    charge_at_least(pool, bytes);
    if (!executable.has_run) pool.launched += bytes;
  }
  executable.has_run = true;
  const CUresult status = launch();
  refresh_all();
  return status;
}

void PoolCharges::note_trimmed_graphs() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, pool] : pools_) pool->launched = 0;
  for (const auto& [handle, executable] : executables_) {
    for (const auto& [device, bytes] : executable.peaks) {
      if (executable.has_run && device_(device) != nullptr) find(nullptr, device)->launched += bytes;
    }
  }
  refresh();
}

void PoolCharges::refresh_all() {
  const std::lock_guard lock(mutex_);
  const RelaxedCapture relaxed(driver_);
  for (const auto& [key, pool] : pools_) set_charge(*pool, held_by(*pool));
}

void PoolCharges::trim() {
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  const RelaxedCapture relaxed(driver_);
  for (const auto& [key, pool] : pools_)
    pool->is_of_graphs ? driver_.cuDeviceGraphMemTrim(pool->device) : driver_.cuMemPoolTrimTo(pool->handle, 0);
  note_trimmed_graphs();
}

}  // namespace calrun::cuda
