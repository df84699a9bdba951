#include "daemon/cuda/movable_allocation.h"

#include "daemon/cuda/memory.h"
#include "generated/cuda/ops.h"
#include "protocol/base/rounding.h"

namespace calrun::worker::cuda {
namespace {

CUmemAllocationProp physical_memory_of(CUdevice device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return properties;
}

}  // namespace

std::shared_ptr<MovableAllocation> MovableAllocation::make(Client& client, size_t size) {
  const Context& context = client.context();
  const CUmemAllocationProp properties = physical_memory_of(context.device.handle);
  size_t unit = 0;
  if (size > context.device.shared().facts.total_memory ||
      driver().cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS ||
      unit == 0)
    return nullptr;
  auto made = std::make_shared<MovableAllocation>(context, rounded_up(size, unit));
  const CUresult status = client.with_all_memory([&] {
    try {
      made->map();
      return CUDA_SUCCESS;
    } catch (const Failure& failure) {
      return static_cast<CUresult>(failure.status);
    }
  });
  require(status != CUDA_ERROR_OUT_OF_MEMORY, status);
  if (status != CUDA_SUCCESS) return nullptr;
  MovableAllocation* allocation = made.get();
  return {
      released_later(client.driver_state, context.real,
                     Reaper::Job{[last = std::move(made)] {}, [allocation] { allocation->begin_clearing(); }, true}),
      allocation};
}

MovableAllocation::MovableAllocation(const Context& context, size_t padded_size)
    : MovableMemory(context.device.shared(), padded_size), context_(context.real), owner_(context.device.handle) {}

MovableAllocation::~MovableAllocation() {
  unmap();
  if (start != 0) driver().cuMemAddressFree(start, size);
}

CUresult MovableAllocation::grant(CUdevice user) const {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, user}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return driver().cuMemSetAccess(start, size, &access, 1);
}

void MovableAllocation::map() {
  const std::lock_guard lock(mutex_);
  const Current current(context_.get());
  if (start == 0) start = ask(driver().cuMemAddressReserve, size, 0, 0, 0);
  const CUmemAllocationProp properties = physical_memory_of(owner_);
  const CUmemGenericAllocationHandle physical = ask(driver().cuMemCreate, size, &properties, 0);
  const CUresult mapping = driver().cuMemMap(start, size, 0, physical, 0);
  // The mapping keeps it.
  driver().cuMemRelease(physical);
  check(mapping);
  if (const CUresult status = grant(owner_)) {
    driver().cuMemUnmap(start, size);
    throw Failure(status);
  }
  is_mapped_ = true;
  for (const CUdevice peer : peers_) grant(peer);
}

void MovableAllocation::begin_clearing() {
  if (is_mapped_) clearing_ = OwnWork::clear(context_.get(), start, size);
}

void MovableAllocation::unmap() noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_mapped_, false)) return;
  const Current current(context_.get());
  if (!clearing_) clearing_ = OwnWork::clear(context_.get(), start, size);
  clearing_.reset();
  driver().cuMemUnmap(start, size);
}

void MovableAllocation::read(size_t offset, std::span<std::byte> target) const {
  const auto copy = [&](CUstream stream) {
    return driver().cuMemcpyDtoHAsync_v2(target.data(), start + offset, target.size(), stream);
  };
  check(OwnWork(context_.get(), copy).finish());
}

void MovableAllocation::write(size_t offset, Bytes source) const {
  const auto copy = [&](CUstream stream) {
    return driver().cuMemcpyHtoDAsync_v2(start + offset, source.data(), source.size(), stream);
  };
  check(OwnWork(context_.get(), copy).finish());
}

// It fails for a device that cannot reach this one, which is as it is for any allocation.
void MovableAllocation::open_to(const Device& peer) {
  const std::lock_guard lock(mutex_);
  if (peer.handle != owner_ && peers_.insert(peer.handle).second && is_mapped_) grant(peer.handle);
}

void MovableAllocation::open_to_devices_of(const Client& client) {
  client.for_each_context([&](const Context& context) { open_to(context.device); });
}

bool Client::needs_device(uint16_t op) const {
  switch (static_cast<Op>(op)) {
    case Op::kAwait:
    case Op::kDescribeError:
    case Op::kForgetThread:
    case Op::kGetDriver:
    case Op::cuMemFree_v2:
    case Op::cuMemGetInfo_v2:
    case Op::cuDeviceGet:
    case Op::cuDeviceGetAttribute:
    case Op::cuDeviceGetName:
    case Op::cuDeviceTotalMem_v2:
    case Op::cuStreamQuery:
    case Op::cuEventQuery:
    case Op::kCloseContext:
      return false;
    default:
      return true;
  }
}

// Nothing shows when a stream that is being captured has finished its earlier work.
bool Client::awaits_client() const { return !contexts_.empty() && contexts_.front()->has_any_capture(); }

void Client::watch_work(const std::shared_ptr<WorkWatch>& watch) {
  for (const auto& context : contexts_) {
    const Current current(context->real.get());
    for (const auto& stream : context->streams()) {
      try {
        if (stream->is_busy() && !stream->is_capturing()) after(stream, false, [watch](int32_t /*status*/) {});
      } catch (const Failure& failure) {
        note(failure.status);
      }
    }
  }
}

Holdings Client::holdings() {
  Holdings found = holdings_among_ranges(objects, [](const Range& /*range*/) { return false; });
  if (!objects.all(kKindOf<CUarray>).empty() || !objects.all(kKindOf<CUmipmappedArray>).empty())
    found.staying.insert("arrays");
  return found;
}

}  // namespace calrun::worker::cuda
