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
  block.show_to_application();
  enter({{kind, start, size, flags, &context}, std::move(block)});
  return start;
}

void HostMemory::enter(Held held) {
  const std::lock_guard lock(mutex_);
  require(!ranges_.overlaps(held.start, held.size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  // Far from the numbers that the driver gives to device memory.
  held.id = uint64_t{1} << 62 | ++made_;
  if (held.adoption)
    ranges_.add(
        {{HostRange::kTwin, held.other_start, held.size, held.flags, held.context, held.id, false, held.start}});
  ranges_.add(std::move(held));
}

void HostMemory::add_registered(HostRange range) {
  constexpr size_t kMostCopied = size_t{1} << 20;
  const std::span own(reinterpret_cast<std::byte*>(range.start), range.size);
  const auto [copied, is_others] = Adoption::copied_of(own);
  Held held{range};
  // A copy of what other processes write too could not keep up with them.
  if (copied <= kMostCopied && !is_others) {
    require(PinnedSegments::could_fit(own.size()), CUDA_ERROR_OUT_OF_MEMORY);
    held.adoption = std::make_shared<Adoption>(own, Block(allocations_, pages_around(own).size()), mapped_ranges());
    held.other_start = number_of(held.adoption->twin_of(own.data()));
    held.current = held.adoption->shared_pages();
  }
  enter(std::move(held));
  Client::get().inspects_arguments = true;
}

CUdeviceptr HostMemory::show_to_device(CUdeviceptr address) {
  const std::lock_guard lock(mutex_);
  Held& held = given(ranges_.find(address));
  if (!held.adoption)
    refuse("a device address for registered memory that is shared with other processes, or on a stack,");
  if (!held.use) held.use = Adoption::use(held.adoption);
  held.current = {reinterpret_cast<std::byte*>(held.start), held.size};
  return held.other_start + (address - held.start);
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

void HostMemory::release(const HostRange& range) {
  await_idle(range.context);
  if (Thread::get().current_handle() != range.context->handle) await_idle();
  ++Client::get().epochs.memory;
  const std::lock_guard lock(mutex_);
  if (range.other_start != 0) ranges_.erase(range.other_start);
  ranges_.erase(range.start);
}

void HostMemory::free_all_of(const Context& context) {
  const std::lock_guard lock(mutex_);
  ranges_.erase_if([&](const Held& held) { return held.context == &context; });
}

}  // namespace calrun::shim::cuda
