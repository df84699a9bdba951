// Device, pinned and stream-ordered memory.

#include "daemon/cuda/memory.h"

#include "daemon/cuda/forms.h"

namespace calrun::worker::cuda {
namespace {

Range allocated_range(Client& client, CUdeviceptr start, size_t size, std::shared_ptr<void> hold = nullptr) {
  Context& context = client.context();
  if (!hold) hold = released_later(client.machine, context.real, [start] { driver().cuMemFree_v2(start); });
  return {Range::kAllocated, start, size, hold, Client::key_of(context), &context.device};
}

bool clear_memory(const RealContext& context, CUdeviceptr start, size_t size) {
  const Current current(context.get());
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  check(driver().cuThreadExchangeStreamCaptureMode(&mode));
  CUstream stream = ask(driver().cuStreamCreateWithPriority, CU_STREAM_NON_BLOCKING, 0);
  const bool is_clear = driver().cuMemsetD8Async(start, 0, size, stream) == CUDA_SUCCESS &&
                        driver().cuStreamSynchronize(stream) == CUDA_SUCCESS;
  driver().cuStreamDestroy_v2(stream);
  return is_clear;
}

void offer_to_cache(Client& client, const Range& range) {
  bool is_idle = range.is_reusable && client.tenant.site.cache.wants(range.size);
  client.for_each_context([&](const Context& context) {
    for (const auto& stream : context.streams()) is_idle = is_idle && !stream->is_busy();
  });
  // A piece keeps the context, and so would keep other processes off such a device.
  if (!is_idle || range.device->is_exclusive()) return;
  const auto clear = [context = range.device->hold_context(), start = range.start, size = range.size] {
    return clear_memory(context, start, size);
  };
  client.tenant.cache({&range.device->shared(), range.size}, {range.start, range.hold, clear, nullptr, range.uses});
}

// Memory from a pool, which is freed without a wait. It outlives the context in which it was allocated.
struct PooledMemory {
  PooledMemory(RealContext in, CUdeviceptr at) : context(std::move(in)), start(at) {}
  PooledMemory(const PooledMemory&) = delete;
  PooledMemory& operator=(const PooledMemory&) = delete;
  ~PooledMemory() {
    const Current current(context.get());
    if (start != 0) driver().cuMemFree_v2(start);
  }

  RealContext context;
  CUdeviceptr start;
};

// Each client has a default pool of its own, so that its settings and figures are its own.
CUmemoryPool default_pool(Client& client, const Device& device) {
  CUmemoryPool& pool = client.pools[&device].own;
  if (pool != nullptr) return pool;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.handle};
  pool = ask(driver().cuMemPoolCreate, &properties);
  own<CUmemoryPool>(client, pool);
  return pool;
}

CUmemoryPool current_pool(Client& client, const Device& device) {
  CUmemoryPool chosen = client.pools[&device].chosen;
  return chosen != nullptr ? chosen : default_pool(client, device);
}

void translate_attribute(Client& client, const Range& range, CUpointer_attribute attribute, AttributeValue& value) {
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    value[0] = static_cast<uint32_t>(client.ordinal_of(static_cast<CUdevice>(value[0])));
  } else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
    value[0] += range.uses << kBitsOfDriversIds;
  } else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT && value[0] != 0) {
    auto* context = reinterpret_cast<CUcontext>(value[0]);
    translate_out(client, context);
    client.for_each_context([&](const Context& own) {
      if (Client::key_of(own) == range.owner) context = own.handle;
    });
    value[0] = number_of(context);
  }
}

}  // namespace

std::shared_ptr<void> released_later(Machine& machine, RealContext context, std::function<void()> release) {
  return {&machine, [context = std::move(context), release = std::move(release)](Machine* owner) mutable {
            // Moved, because a weak pointer can keep this deleter for long.
            owner->release_later(std::move(context), std::exchange(release, nullptr));
          }};
}

CUresult served::cuMemAlloc_v2(Client& client, CUdeviceptr* start, size_t size) {
  if (start == nullptr || size == 0 || !client.has_current_context()) return driver().cuMemAlloc_v2(start, size);
  const Device& device = client.context().device;
  Tenant::Charge charge = client.charge(device, size);
  const std::optional<MemoryCache::Piece> piece = client.tenant.take_cached({&device.shared(), size});
  if (piece) {
    // This gives the context's sticky error, as an allocation would.
    check(driver().cuMemGetAddressRange_v2(start, nullptr, piece->handle));
  } else {
    check(client.with_all_memory([&] { return driver().cuMemAlloc_v2(start, size); }));
  }
  Range range = allocated_range(client, *start, size, piece ? piece->hold : nullptr);
  range.charge = std::move(charge);
  range.is_reusable = true;
  range.uses = piece ? piece->uses : 0;
  client.ranges.add(std::move(range));
  return CUDA_SUCCESS;
}

CUresult served::cuMemAllocPitch_v2(Client& client, CUdeviceptr* start, size_t* pitch, size_t width, size_t height,
                                    unsigned element) {
  check(client.with_all_memory([&] { return driver().cuMemAllocPitch_v2(start, pitch, width, height, element); }));
  if (*start == 0) return CUDA_SUCCESS;
  Range range = allocated_range(client, *start, *pitch * height);
  range.charge = client.charge(*range.device, range.size);
  client.ranges.add(std::move(range));
  return CUDA_SUCCESS;
}

CUresult served::cuMemFree_v2(Client& client, CUdeviceptr start) {
  if (start == 0) return driver().cuMemFree_v2(0);
  const Range& range = client.ranges.starting_at(start, {Range::kAllocated, Range::kPooled, Range::kOfGraph});
  // The addresses stay the graph's, for its next launch.
  if (range.kind == Range::kOfGraph) return driver().cuMemFree_v2(start);
  offer_to_cache(client, range);
  client.ranges.erase(start);
  return CUDA_SUCCESS;
}

CUresult served::cuMemGetInfo_v2(Client& client, size_t* free, size_t* total) {
  // What was freed counts once the reaper is through with it, unless a neighbour's long kernel holds that up.
  client.machine.reaper.drain(std::chrono::milliseconds(100));
  size_t bytes_free = 0;
  size_t bytes_in_all = 0;
  check(driver().cuMemGetInfo_v2(free != nullptr ? &bytes_free : nullptr, total != nullptr ? &bytes_in_all : nullptr));
  const SharedDevice& device = client.context().device.shared();
  set_if_given(free, client.tenant.free_within_limit(bytes_free + client.tenant.site.cache.bytes_on(device), &device));
  set_if_given(total, client.tenant.total_within_limit(bytes_in_all, &device));
  return CUDA_SUCCESS;
}

CUresult served::cuMemAllocFromPoolAsync(Client& client, CUdeviceptr* start, size_t size, CUmemoryPool pool,
                                         CUstream handle) {
  to_driver<CUmemoryPool>(client, pool);
  const Stream& stream = client.enqueue_on(handle);
  Range range{.kind = stream.is_capturing() ? Range::kOfGraph : Range::kPooled,
              .start = 0,
              .size = size,
              .charge = client.charge(stream.context.device, size)};
  check(client.with_all_memory([&] { return driver().cuMemAllocFromPoolAsync(start, size, pool, stream.real); }));
  range.start = *start;
  if (range.kind == Range::kPooled) range.hold = std::make_shared<PooledMemory>(stream.context.real, *start);
  client.ranges.add(std::move(range));
  return CUDA_SUCCESS;
}

CUresult served::cuMemAllocAsync(Client& client, CUdeviceptr* start, size_t size, CUstream stream) {
  CUmemoryPool pool = current_pool(client, client.stream(stream)->context.device);
  return served::cuMemAllocFromPoolAsync(client, start, size, pool, stream);
}

CUresult served::cuMemFreeAsync(Client& client, CUdeviceptr start, CUstream handle) {
  const Stream& stream = client.enqueue_on(handle);
  if (start == 0) return driver().cuMemFreeAsync(0, stream.real);
  const Range& range = client.ranges.starting_at(start, {Range::kAllocated, Range::kPooled, Range::kOfGraph});
  if (range.kind == Range::kOfGraph) return driver().cuMemFreeAsync(start, stream.real);
  require(!stream.is_capturing());
  if (range.kind == Range::kPooled) {
    check(driver().cuMemFreeAsync(start, stream.real));
    static_cast<PooledMemory*>(range.hold.get())->start = 0;
  } else {
    client.after(client.stream(handle), false, [hold = range.hold](CUresult /*status*/) {});
  }
  client.ranges.erase(start);
  return CUDA_SUCCESS;
}

CUresult served::cuDeviceGetDefaultMemPool(Client& client, CUmemoryPool* pool, CUdevice device) {
  given(pool) = default_pool(client, client.device(device));
  return CUDA_SUCCESS;
}

CUresult served::cuDeviceGetMemPool(Client& client, CUmemoryPool* pool, CUdevice device) {
  given(pool) = current_pool(client, client.device(device));
  return CUDA_SUCCESS;
}

CUresult served::cuDeviceSetMemPool(Client& client, CUdevice ordinal, CUmemoryPool pool) {
  const Device& device = client.device(ordinal);
  require(client.ledger.get(Ledger::key_of<CUmemoryPool>(pool)).release != nullptr);
  // A pool's own device is one that can always write to it.
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device.handle};
  require(ask(driver().cuMemPoolGetAccess, pool, &location) == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  client.pools[&device].chosen = pool;
  return CUDA_SUCCESS;
}

int32_t handlers::on_pin(Client& client, Request& request) {
  const Block whole = request.segments.resolve(request.in.get<BlockRef>());
  void* start = whole.bytes.data();
  const RealContext& context = client.context().real;
  // Portable, because the segment outlives the client's context and serves all its devices.
  check(driver().cuMemHostRegister_v2(start, whole.bytes.size(),
                                      CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
  const auto hold =
      released_later(client.machine, context, [whole] { driver().cuMemHostUnregister(whole.bytes.data()); });
  if (ask(driver().cuMemHostGetDevicePointer_v2, start, 0) != number_of(start)) {
    refuse("pinned memory, on a device that has other addresses for it than the host");
  }
  client.ranges.add({Range::kPinned, number_of(start), whole.bytes.size(), hold});
  put(request.out, start);
  return CUDA_SUCCESS;
}

int32_t handlers::on_unpin(Client& client, Request& request) {
  client.ranges.erase(client.ranges.starting_at(request.in.get<CUdeviceptr>(), {Range::kPinned}).start);
  return CUDA_SUCCESS;
}

int32_t handlers::on_pointer_attributes(Client& client, Request& request) {
  auto address = request.in.get<CUdeviceptr>();
  const auto given = request.in.get_array<CUpointer_attribute>();
  std::vector<CUpointer_attribute> attributes(given.begin(), given.end());
  const Range* range = client.ranges.find(address);
  // The shim answers for allocated pinned memory. For the rest, the driver answers as for memory that it does not know.
  if (range != nullptr && range->kind == Range::kPinned) range = nullptr;
  if (range == nullptr) address = 1;
  std::vector<AttributeValue> values(attributes.size());
  std::vector<void*> targets;
  targets.reserve(values.size());
  for (AttributeValue& value : values) targets.push_back(value.data());
  if (request.in.get<uint8_t>() != 0 && attributes.size() == 1) {
    check(driver().cuPointerGetAttribute(targets.front(), attributes.front(), address));
  } else {
    check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), targets.data(), address));
  }
  for (size_t i = 0; i < values.size() && range != nullptr; ++i)
    translate_attribute(client, *range, attributes[i], values[i]);
  put(request.out, values);
  return CUDA_SUCCESS;
}

}  // namespace calrun::worker::cuda
