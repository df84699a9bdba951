#include "shim/cuda/direct/pools.h"

#include "shim/cuda/direct/process.h"

namespace calrun::shim::cuda {

void Pools::add(CUmemoryPool handle, CUdevice device) {
  const std::lock_guard lock(mutex_);
  pools_[number_of(handle)] = std::make_shared<Pool>(Pool{handle, device});
}

// What is still allocated from it lasts.
CUresult Pools::destroy(VendorCall<CUresult> destroy, CUmemoryPool handle) {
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
std::shared_ptr<Pools::Pool> Pools::find(CUmemoryPool handle, CUdevice device) {
  const uint64_t key = handle != nullptr ? number_of(handle) : device;
  if (const auto found = pools_.find(key); found != pools_.end()) return found->second;
  if (handle == nullptr) return pools_[key] = std::make_shared<Pool>(Pool{nullptr, device, true});
  const auto count = static_cast<CUdevice>(process_.devices.size());
  for (CUdevice step = 0; step < count; ++step) {
    const CUdevice each = (device + step) % count;
    CUmemoryPool its_default = nullptr;
    if (vendor.cuDeviceGetDefaultMemPool(&its_default, each) == CUDA_SUCCESS && its_default == handle)
      return pools_[key] = std::make_shared<Pool>(Pool{handle, each});
  }
  return nullptr;
}

uint64_t Pools::held_by(const Pool& pool) {
  cuuint64_t held = 0;
  if (pool.is_of_graphs)
    vendor.cuDeviceGetGraphMemAttribute(pool.device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &held);
  if (pool.handle != nullptr) vendor.cuMemPoolGetAttribute(pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &held);
  return std::max<uint64_t>(held, pool.used);
}

void Pools::set_charge(Pool& pool, uint64_t bytes) {
  for (; pool.charged > bytes; pool.pieces.pop_back()) pool.charged -= pool.pieces.back().first;
  if (const uint64_t more = bytes - std::exchange(pool.charged, bytes); more != 0)
    pool.pieces.emplace_back(more, process_.tenant.charge_regardless(*process_.device(pool.device), more));
}

CUresult Pools::allocate(VendorCall<CUresult> allocate, const CUdeviceptr* start, size_t size, CUdevice device,
                         CUmemoryPool handle, CUstream stream) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Pool> pool = process_.device(device) != nullptr ? find(handle, device) : nullptr;
  if (!pool || start == nullptr || size == 0) return allocate();
  has_any_ = true;
  SharedDevice& on = *process_.device(pool->device);
  // Making room may trim this pool too, and then more is missing.
  while (pool->charged - pool->used < size) {
    const uint64_t missing = size - (pool->charged - pool->used);
    const uint64_t before = pool->charged;
    Charge more = process_.charge(on, missing);
    if (pool->charged != before) continue;
    pool->pieces.emplace_back(missing, std::move(more));
    pool->charged += missing;
  }
  CUresult status = allocate();
  const RelaxedCapture relaxed;
  if (status == CUDA_SUCCESS) pool->used += size;
  const uint64_t held = held_by(*pool);
  // What the pool had spare may have been of no use: in pieces, or still another stream's. Its rounding is forgiven.
  constexpr uint64_t kRounding = uint64_t{32} << 20;
  if (status == CUDA_SUCCESS && handle != nullptr &&
      held > pool->charged + kRounding + process_.tenant.free_within_limit(UINT64_MAX / 2, &on)) {
    vendor.cuMemFreeAsync(*start, stream);
    pool->used -= size;
    status = CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (status == CUDA_SUCCESS) allocations_[*start] = {pool, size};
  set_charge(*pool, held);
  return status;
}

std::optional<CUresult> Pools::free(VendorCall<CUresult> free, CUdeviceptr start) {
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
  const RelaxedCapture relaxed;
  set_charge(pool, held_by(pool));
  return status;
}

void Pools::refresh_all() {
  const std::lock_guard lock(mutex_);
  const RelaxedCapture relaxed;
  for (const auto& [key, pool] : pools_) set_charge(*pool, held_by(*pool));
}

void Pools::trim() {
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  const RelaxedCapture relaxed;
  for (const auto& [key, pool] : pools_)
    pool->is_of_graphs ? vendor.cuDeviceGraphMemTrim(pool->device) : vendor.cuMemPoolTrimTo(pool->handle, 0);
  refresh_all();
}

}  // namespace calrun::shim::cuda
