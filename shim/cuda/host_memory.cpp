#include "shim/cuda/host_memory.h"

#include <unistd.h>

#include "shim/core/per_process.h"
#include "shim/cuda/advice.h"

namespace calrun::shim::cuda {
namespace {

size_t whole_pages(size_t size) {
  const auto page = static_cast<size_t>(getpagesize());
  return (size + page - 1) / page * page;
}

}  // namespace

HostMemory& HostMemory::get() {
  Client::get();
  return per_process<HostMemory>();
}

Heap::Supply HostMemory::supply(size_t segment_bytes) {
  return {[this](size_t size) { return add_segment(size); },
          [this](const Place& start, size_t size) { remove_segment(start, size); }, segment_bytes, true};
}

Place HostMemory::add_segment(size_t size) {
  Client& client = Client::get();
  size = whole_pages(size);
  const Place first = client.connection.segments().add(size);
  CUdeviceptr address = 0;
  try {
    address = client.call(Op::kPin, BlockRef{first.segment, 0, size}).payload.get<CUdeviceptr>();
    if (!client.addresses.claim(address, size))
      throw Error("the service's address for pinned memory is taken here, or past ulimit -v");
    AddressSpace::show(first.data, size, address);
  } catch (const std::exception&) {
    if (address != 0) client.post(Command(Op::kUnpin, address));
    client.connection.segments().remove(first);
    throw;
  }
  const std::lock_guard lock(segments_mutex_);
  segments_[first.segment] = first;
  return {reinterpret_cast<std::byte*>(address), first.segment, 0};
}

void HostMemory::remove_segment(const Place& start, size_t size) {
  Client& client = *Client::if_started();
  AddressSpace::hide(number_of(start.data), whole_pages(size));
  ++client.epochs.memory;
  client.post(Command(Op::kUnpin, start.data));
  const std::lock_guard lock(segments_mutex_);
  client.connection.segments().remove(segments_.extract(start.segment).mapped());
}

CUdeviceptr HostMemory::allocate(HostRange::Kind kind, size_t size, unsigned flags) {
  const Context& context = Contexts::get().active();
  // Shared memory can be promised without being there, and pinning it would then call in the out-of-memory killer.
  require(size / getpagesize() < static_cast<size_t>(sysconf(_SC_PHYS_PAGES)), CUDA_ERROR_OUT_OF_MEMORY);
  // The driver's own alignments. Advice on managed memory goes by pages.
  Block block(allocations_, std::max<size_t>(size, kind == HostRange::kManaged ? getpagesize() : 512));
  const CUdeviceptr start = number_of(block.data());
  if (kind == HostRange::kManaged) forget_advice(start, size);
  enter({kind, start, size, flags, &context}, std::move(block));
  return start;
}

bool HostMemory::enter(HostRange range, Block block) {
  const std::lock_guard lock(mutex_);
  const auto below = ranges_.lower_bound(range.start + range.size - 1);
  if (below != ranges_.end() && below->first + below->second.range.size > range.start) return false;
  // Far from the numbers that the driver gives to device memory.
  range.id = uint64_t{1} << 62 | ++made_;
  ranges_.emplace(range.start, Held{range, std::move(block)});
  return true;
}

std::optional<HostRange> HostMemory::find(CUdeviceptr address) {
  const std::lock_guard lock(mutex_);
  const auto below = ranges_.lower_bound(address);
  if (below == ranges_.end() || address - below->first >= below->second.range.size) return std::nullopt;
  return below->second.range;
}

void HostMemory::set_synchronising(CUdeviceptr start, bool synchronises) {
  const std::lock_guard lock(mutex_);
  ranges_.at(start).range.synchronises = synchronises;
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
  std::erase_if(ranges_, [&](const auto& held) { return held.second.range.context == &context; });
}

}  // namespace calrun::shim::cuda
