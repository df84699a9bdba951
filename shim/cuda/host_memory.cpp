#include "shim/cuda/host_memory.h"

#include <unistd.h>

#include "shim/core/per_process.h"
#include "shim/cuda/advice.h"

namespace calrun::shim::cuda {
namespace {

uint64_t pin(const BlockRef& whole) { return Client::get().call(Op::kPin, whole).payload.get<uint64_t>(); }

void unpin(uint64_t address) {
  ++Client::get().epochs.memory;
  Client::get().post(Op::kUnpin, address);
}

}  // namespace

HostMemory& HostMemory::get() {
  Client::get();
  return per_process<HostMemory>();
}

HostMemory::HostMemory() : segments_(Client::get().connection.segments(), Client::get().addresses, pin, unpin) {}

CUdeviceptr HostMemory::allocate(HostRange::Kind kind, size_t size, unsigned flags) {
  const Context& context = Contexts::get().active();
  require(PinnedSegments::could_fit(size), CUDA_ERROR_OUT_OF_MEMORY);
  // The driver's own alignments. Advice on managed memory goes by pages.
  Block block(allocations_, std::max<size_t>(size, kind == HostRange::kManaged ? getpagesize() : 512));
  const CUdeviceptr start = number_of(block.data());
  if (kind == HostRange::kManaged) forget_advice(start, size);
  enter({kind, start, size, flags, &context}, std::move(block));
  return start;
}

bool HostMemory::enter(HostRange range, Block block) {
  const std::lock_guard lock(mutex_);
  if (ranges_.overlaps(range.start, range.size)) return false;
  // Far from the numbers that the driver gives to device memory.
  range.id = uint64_t{1} << 62 | ++made_;
  ranges_.add({range, std::move(block)});
  return true;
}

std::optional<HostRange> HostMemory::find(CUdeviceptr address) {
  const std::lock_guard lock(mutex_);
  const Held* held = ranges_.find(address);
  return held != nullptr ? std::optional<HostRange>(*held) : std::nullopt;
}

void HostMemory::set_synchronising(CUdeviceptr start, bool synchronises) {
  const std::lock_guard lock(mutex_);
  if (Held* held = ranges_.find(start)) held->synchronises = synchronises;
}

void HostMemory::free(const HostRange& range) {
  await_idle(range.context);
  if (Thread::get().current_handle() != range.context->handle) await_idle();
  ++Client::get().epochs.memory;
  const std::lock_guard lock(mutex_);
  ranges_.erase(range.start);
}

void HostMemory::free_all_of(const Context& context) {
  const std::lock_guard lock(mutex_);
  ranges_.erase_if([&](const Held& held) { return held.context == &context; });
}

}  // namespace calrun::shim::cuda
