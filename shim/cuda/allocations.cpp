#include "shim/cuda/allocations.h"

#include "generated/cuda/entries.h"
#include "shim/cuda/marshallers.h"

namespace calrun::shim::cuda {

void Allocations::add(const Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  live_.add(allocation);
}

std::optional<Allocations::Allocation> Allocations::remove(CUdeviceptr start) {
  const std::lock_guard lock(mutex_);
  const Allocation* found = live_.find(start);
  if (found == nullptr || found->start != start) return std::nullopt;
  const Allocation removed = *found;
  live_.erase(start);
  return removed;
}

void Allocations::remove_all_of(CUcontext context) {
  const std::lock_guard lock(mutex_);
  live_.erase_if([&](const Allocation& each) { return each.context == context; });
}

void Allocations::remove_pooled() {
  const std::lock_guard lock(mutex_);
  live_.erase_if([](const Allocation& each) { return each.is_pooled; });
}

std::optional<uint64_t> Allocations::traits_of(CUdeviceptr start, size_t size) {
  const std::lock_guard lock(mutex_);
  const Allocation* found = live_.find(start);
  if (found == nullptr || size > found->start + found->size - start) return std::nullopt;
  return ValidationKey().add(number_of(found->context), number_of(found->pool) + (found->is_pooled ? 1 : 0)).digest();
}

bool Allocations::hold(const Allocation& freed, Bytes command) {
  // Meanwhile the pool cannot give them out for other sizes.
  constexpr size_t kMostBytes = size_t{32} << 20;
  constexpr size_t kMostHeld = 64;
  const std::lock_guard lock(mutex_);
  if (held_.size() == kMostHeld || freed.size > kMostBytes - held_bytes_) return false;
  held_.emplace_back(freed, std::vector(command.begin(), command.end()));
  held_bytes_ += freed.size;
  has_held_ = true;
  return true;
}

CUdeviceptr Allocations::reuse(Allocation wanted) {
  const std::lock_guard lock(mutex_);
  for (auto each = held_.begin(); each != held_.end(); ++each) {
    wanted.start = each->first.start;
    if (each->first != wanted) continue;
    held_.erase(each);
    held_bytes_ -= wanted.size;
    live_.add(wanted);
    return wanted.start;
  }
  return 0;
}

bool Allocations::post_held() {
  // Held until they are in the ring, so that no other thread's call passes them.
  const std::lock_guard lock(mutex_);
  const auto held = std::exchange(held_, {});
  held_bytes_ = 0;
  for (const auto& [allocation, command] : held) connection_.post(static_cast<uint16_t>(Op::cuMemFreeAsync), command);
  has_held_ = false;
  return !held.empty();
}

namespace {

CUresult allocate_in_stream(CUdeviceptr* start, size_t size, CUmemoryPool pool, CUstream stream,
                            const std::function<CUresult()>& allocate) {
  Client& client = Client::get();
  Thread& thread = Thread::get();
  // In a capture the memory is a graph's.
  if (start == nullptr || client.captures != 0) return allocate();
  Allocations::Allocation made{0, size, thread.current_handle(), true, pool, thread.resolve(stream)};
  if (const CUdeviceptr held = client.allocations.reuse(made)) {
    *start = held;
    return CUDA_SUCCESS;
  }
  CUresult status = allocate();
  if (status == CUDA_ERROR_OUT_OF_MEMORY && client.allocations.release_held()) status = allocate();
  check(status);
  made.start = *start;
  client.allocations.add(made);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult manual::cuMemAlloc_v2(CUdeviceptr* start, size_t size) {
  check(forward::cuMemAlloc_v2(start, size));
  Client::get().allocations.add({*start, size, Thread::get().current_handle()});
  return CUDA_SUCCESS;
}

CUresult manual::cuMemAllocAsync(CUdeviceptr* start, size_t size, CUstream stream) {
  return allocate_in_stream(start, size, nullptr, stream,
                            [&] { return forward::cuMemAllocAsync(start, size, stream); });
}

CUresult manual::cuMemAllocFromPoolAsync(CUdeviceptr* start, size_t size, CUmemoryPool pool, CUstream stream) {
  const auto allocate = [&] { return forward::cuMemAllocFromPoolAsync(start, size, pool, stream); };
  return pool != nullptr ? allocate_in_stream(start, size, pool, stream, allocate) : allocate();
}

CUresult manual::cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  check(forward::cuDeviceSetMemPool(device, pool));
  Client::get().allocations.remove_pooled();
  return CUDA_SUCCESS;
}

CUresult manual::cuMemPoolDestroy(CUmemoryPool pool) {
  Client::get().allocations.remove_pooled();
  return destroy(pool);
}

CUresult manual::cuMemFreeAsync(CUdeviceptr start, CUstream stream) {
  Client& client = Client::get();
  const std::optional<Allocations::Allocation> freed = client.allocations.remove(start);
  if (!freed || !freed->is_pooled) return forward::cuMemFreeAsync(start, stream);
  const Command command(Op::cuMemFreeAsync, start, Thread::get().resolve(stream));
  const ValidationKey key = key_of_stream(stream).add(number_of(freed->pool));
  ++client.epochs.memory;
  const bool may_hold = client.captures == 0 && !client.connection.has_memory_limit() &&
                        freed->context == command.context && freed->stream == command.thread.resolve(stream) &&
                        client.is_validated(command, key);
  return may_hold && client.allocations.hold(*freed, command.bytes()) ? CUDA_SUCCESS : client.submit(command, key);
}

}  // namespace calrun::shim::cuda
