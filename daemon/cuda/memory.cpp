// Device, pinned and stream-ordered memory.

#include "daemon/cuda/memory.h"

#include "daemon/cuda/marshallers.h"
#include "daemon/cuda/movable_allocation.h"

namespace calrun::worker::cuda {
namespace {

// The driver may give the same memory to another client.
std::shared_ptr<void> hold_allocation(Client& client, CUdeviceptr start, size_t size) {
  const RealContext& context = client.context().real;
  const auto clearing = std::make_shared<std::unique_ptr<OwnWork>>();
  const auto free = [clearing, start] {
    clearing->reset();
    driver().cuMemFree_v2(start);
  };
  return released_later(client.driver_state, context, Reaper::Job{free, [=, real = context.get()] {
                                                                    *clearing = OwnWork::clear(real, start, size);
                                                                  }});
}

Range& add_allocation(Client& client, CUdeviceptr start, size_t size, std::shared_ptr<void> hold = nullptr) {
  const Context& context = client.context();
  if (!hold) hold = hold_allocation(client, start, size);
  Range& range = client.add_range(std::make_shared<Range>(Range::kAllocated, start, size, std::move(hold)),
                                  key_of_context(context));
  range.place = &context.device;
  return range;
}

bool wants_movable(const Client& client, size_t size) {
  return client.prefers_movable_memory && should_be_movable(client.tenant.record.client_policy, size);
}

bool is_idle(const Client& client) {
  bool is_busy = false;
  client.for_each_context(
      [&](const Context& context) { is_busy = is_busy || std::ranges::any_of(context.streams(), &Stream::is_busy); });
  return !is_busy;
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

CUmemoryPool own_pool(Client& client, const CUmemPoolProps& properties) {
  CUmemoryPool pool = ask(driver().cuMemPoolCreate, &properties);
  client.objects.own(key_of<CUmemoryPool>(pool), [&client, pool] {
    return client.pool_charges.destroy([&] { return driver().cuMemPoolDestroy(pool); }, pool);
  });
  client.pool_charges.add(pool, properties.location.id);
  return pool;
}

// Each client has a default pool of its own, so that its settings and figures are its own.
CUmemoryPool default_pool(Client& client, const Device& device) {
  CUmemoryPool& pool = client.pools[&device].own;
  if (pool != nullptr) return pool;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device.handle};
  return pool = own_pool(client, properties);
}

CUmemoryPool current_pool(Client& client, const Device& device) {
  CUmemoryPool chosen = client.pools[&device].chosen;
  return chosen != nullptr ? chosen : default_pool(client, device);
}

CUresult free_charged(Client& client, CUdeviceptr start, const PoolCharges::Call& free) {
  const std::optional<CUresult> status = client.pool_charges.free(free, start);
  return status ? *status : free();
}

void translate_attribute(Client& client, const Range& range, CUpointer_attribute attribute, AttributeValue& value) {
  // The driver knows a movable allocation as a mapping.
  if (const MovableAllocation* movable = movable_of(&range)) {
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) value[0] = number_of(movable->context());
    if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) value[0] = range.size;
    if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) value[0] = 1;
    if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) value[0] = movable->id | uint64_t{1} << (kBitsOfDriversIds - 1);
  }
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    value[0] = static_cast<uint32_t>(client.ordinal_of(static_cast<CUdevice>(value[0])));
  } else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
    value[0] += range.uses << kBitsOfDriversIds;
  } else if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT && value[0] != 0) {
    auto* context = reinterpret_cast<CUcontext>(value[0]);
    translate_out(client, context);
    client.for_each_context([&](const Context& own) {
      if (range.parent && key_of_context(own) == range.parent->key) context = own.handle;
    });
    value[0] = number_of(context);
  }
}

}  // namespace

std::shared_ptr<void> released_later(DriverState& driver_state, RealContext context, Reaper::Job job) {
  return {&driver_state, [context = std::move(context), job = std::move(job)](DriverState* owner) mutable {
            // Moved, because a weak pointer can keep this deleter for long.
            owner->release_later(std::move(context), std::exchange(job, {}));
          }};
}

OwnWork::OwnWork(CUcontext context, const std::function<CUresult(CUstream)>& enqueue) : context_(context) {
  const Current current(context);
  status_ = driver().cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, 0);
  if (status_ == CUDA_SUCCESS) status_ = enqueue(stream_);
}

std::unique_ptr<OwnWork> OwnWork::clear(CUcontext context, CUdeviceptr start, size_t size) {
  return std::make_unique<OwnWork>(context,
                                   [&](CUstream stream) { return driver().cuMemsetD8Async(start, 0, size, stream); });
}

CUresult OwnWork::finish() {
  if (stream_ == nullptr) return status_;
  const Current current(context_);
  if (status_ == CUDA_SUCCESS) status_ = driver().cuStreamSynchronize(stream_);
  driver().cuStreamDestroy_v2(std::exchange(stream_, nullptr));
  return status_;
}

CUresult custom::cuMemAlloc_v2(Client& client, CUdeviceptr* start, size_t size) {
  if (start == nullptr || size == 0 || !Client::has_current_context()) return driver().cuMemAlloc_v2(start, size);
  const Device& device = client.context().device;
  Tenant::Charge charge = client.charge(device, size);
  MemoryCache::Class kind{&device.shared(), size, {wants_movable(client, size) ? 1U : 0U}};
  std::optional<MemoryCache::Piece> piece = client.tenant.take_cached(kind);
  if (piece) {
    // This gives the context's sticky error, as an allocation would.
    check(driver().cuMemGetAddressRange_v2(start, nullptr, piece->handle));
  } else if (const std::shared_ptr<MovableMemory> movable =
                 kind.traits[0] != 0 ? MovableAllocation::make(client, size) : nullptr) {
    piece = {* start = movable->start, movable, nullptr};
  } else {
    check(client.with_all_memory([&] { return driver().cuMemAlloc_v2(start, size); }));
    kind.traits[0] = 0;
  }
  Range& range = add_allocation(client, *start, size, piece ? piece->hold : nullptr);
  range.charge = std::move(charge);
  range.uses = piece ? piece->uses : 0;
  range.is_movable = kind.traits[0] != 0;
  if (MovableAllocation* movable = movable_of(&range)) movable->open_to_devices_of(client);
  // A piece keeps the context, and so would keep other processes off a device in exclusive mode.
  if (client.tenant.worker.cache.wants(size) && !device.is_exclusive()) {
    range.reusable_as = kind;
    range.clear = [context = client.context().real, at = *start,
                   all = range.is_movable ? range.as<MovableMemory>().size : size] {
      return OwnWork::clear(context.get(), at, all)->finish() == CUDA_SUCCESS;
    };
  }
  return CUDA_SUCCESS;
}

CUresult custom::cuMemAllocPitch_v2(Client& client, CUdeviceptr* start, size_t* pitch, size_t width, size_t height,
                                    unsigned element) {
  // One row shows the driver's pitch.
  const bool is_movable =
      height > 1 && height <= UINT32_MAX && width <= UINT32_MAX && wants_movable(client, width * height);
  check(client.with_all_memory(
      [&] { return driver().cuMemAllocPitch_v2(start, pitch, width, is_movable ? 1 : height, element); }));
  if (*start == 0) return CUDA_SUCCESS;
  const auto hold = hold_allocation(client, *start, *pitch * (is_movable ? 1 : height));
  if (is_movable) return custom::cuMemAlloc_v2(client, start, *pitch * height);
  Tenant::Charge charge = client.charge(client.context().device, *pitch * height);
  add_allocation(client, *start, *pitch * height, hold).charge = std::move(charge);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemGetAddressRange_v2(Client& client, CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  check(driver().cuMemGetAddressRange_v2(start, size, for_driver<Address>(client, address)));
  if (const Range* range = client.objects.range_at(address); movable_of(range) != nullptr)
    set_if_given(size, range->size);
  return CUDA_SUCCESS;
}

CUresult custom::cuMemFree_v2(Client& client, CUdeviceptr start) {
  if (start == 0) return driver().cuMemFree_v2(0);
  const Range& range = client.objects.range_from(start, {Range::kAllocated, Range::kPooled, Range::kOfGraph});
  return free_charged(client, start, [&] {
    // The addresses stay the graph's, for its next launch.
    if (range.kind == Range::kOfGraph) return driver().cuMemFree_v2(start);
    Tenant::Charge charge = range.suspended || (range.reusable_as && is_idle(client) && client.offer_to_cache(range))
                                ? nullptr
                                : range.charge;
    client.objects.erase({ObjectKey::kRange, start});
    client.end_charge_after(client.driver_state.reaper, std::move(charge));
    return CUDA_SUCCESS;
  });
}

CUresult custom::cuMemGetInfo_v2(Client& client, size_t* free, size_t* total) {
  // What was freed counts once the reaper is through with it, unless a neighbour's long kernel holds that up.
  Reaper& reaper = client.driver_state.reaper;
  if (!reaper.drain({})) blocking([&] { return reaper.drain(std::chrono::milliseconds(100)); });
  client.pool_charges.refresh();
  size_t bytes_free = 0;
  size_t bytes_in_all = 0;
  check(driver().cuMemGetInfo_v2(free != nullptr ? &bytes_free : nullptr, total != nullptr ? &bytes_in_all : nullptr));
  const SharedDevice& device = client.context().device.shared();
  bytes_free -= std::min(bytes_free, client.tenant.record.residence.suspended_on[device.index].load());
  set_if_given(free,
               client.tenant.free_within_limit(bytes_free + client.tenant.worker.cache.bytes_on(device), &device));
  set_if_given(total, client.tenant.total_within_limit(bytes_in_all, &device));
  return CUDA_SUCCESS;
}

CUresult custom::cuMemAllocFromPoolAsync(Client& client, CUdeviceptr* start, size_t size, CUmemoryPool pool,
                                         CUstream handle) {
  to_driver<CUmemoryPool>(client, pool);
  const Device& device = client.stream(handle)->context.device;
  client.await_room(device.shared(), size);
  const Stream& stream = client.enqueue_on(handle);
  const bool is_captured = stream.is_capturing();
  const auto allocate = [&] { return driver().cuMemAllocFromPoolAsync(start, size, pool, stream.real); };
  check(client.with_all_memory([&] {
    return client.pool_charges.allocate(allocate, start, size, device.handle, is_captured ? nullptr : pool,
                                        stream.real);
  }));
  if (*start == 0) return CUDA_SUCCESS;
  const auto hold = is_captured ? nullptr : std::make_shared<PooledMemory>(stream.context.real, *start);
  client.add_range(std::make_shared<Range>(hold ? Range::kPooled : Range::kOfGraph, *start, size, hold));
  return CUDA_SUCCESS;
}

CUresult custom::cuMemAllocAsync(Client& client, CUdeviceptr* start, size_t size, CUstream stream) {
  CUmemoryPool pool = current_pool(client, client.stream(stream)->context.device);
  return custom::cuMemAllocFromPoolAsync(client, start, size, pool, stream);
}

CUresult custom::cuMemFreeAsync(Client& client, CUdeviceptr start, CUstream handle) {
  const Stream& stream = client.enqueue_on(handle);
  if (start == 0) return driver().cuMemFreeAsync(0, stream.real);
  const Range& range = client.objects.range_from(start, {Range::kAllocated, Range::kPooled, Range::kOfGraph});
  require(range.kind == Range::kOfGraph || !stream.is_capturing());
  if (range.kind == Range::kAllocated) {
    client.after(
        client.stream(handle), false,
        [&client, hold = range.state, charge = client.until_returned(range.charge)](int32_t /*status*/) mutable {
          hold = nullptr;
          client.end_charge_after(client.driver_state.reaper, std::move(charge));
        });
  } else {
    check(free_charged(client, start, [&] { return driver().cuMemFreeAsync(start, stream.real); }));
    if (range.kind == Range::kOfGraph) return CUDA_SUCCESS;
    range.as<PooledMemory>().start = 0;
  }
  client.objects.erase({ObjectKey::kRange, start});
  return CUDA_SUCCESS;
}

CUresult custom::cuMemPoolCreate(Client& client, CUmemoryPool* pool, const CUmemPoolProps* properties) {
  given(pool) = nullptr;
  *pool = own_pool(client, for_driver<CUmemPoolProps>(client, given(properties)));
  return CUDA_SUCCESS;
}

CUresult custom::cuMemPoolTrimTo(Client& client, CUmemoryPool pool, size_t kept) {
  to_driver<CUmemoryPool>(client, pool);
  check(blocking([&] { return driver().cuMemPoolTrimTo(pool, kept); }));
  client.pool_charges.refresh();
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceGraphMemTrim(Client& client, CUdevice device) {
  to_driver<Ordinal>(client, device);
  check(blocking([&] { return driver().cuDeviceGraphMemTrim(device); }));
  client.pool_charges.note_trimmed_graphs();
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceGetDefaultMemPool(Client& client, CUmemoryPool* pool, CUdevice device) {
  given(pool) = default_pool(client, client.device(device));
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceGetMemPool(Client& client, CUmemoryPool* pool, CUdevice device) {
  given(pool) = current_pool(client, client.device(device));
  return CUDA_SUCCESS;
}

CUresult custom::cuDeviceSetMemPool(Client& client, CUdevice ordinal, CUmemoryPool pool) {
  const Device& device = client.device(ordinal);
  require(client.objects.get(key_of<CUmemoryPool>(pool)).release != nullptr);
  // A pool's own device is one that can always write to it.
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device.handle};
  require(ask(driver().cuMemPoolGetAccess, pool, &location) == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  client.pools[&device].chosen = pool;
  return CUDA_SUCCESS;
}

// The attribute would stay with the memory.
void before::cuPointerSetAttribute(Client& client, CUdeviceptr address) {
  if (Range* range = client.objects.range_at(address)) range->reusable_as.reset();
}

int32_t handlers::Pin(Client& client, Request& request) {
  const Block whole = request.segments.resolve(request.in.get<BlockRef>());
  void* start = whole.bytes.data();
  const RealContext context = client.context().real;
  // Portable, because the segment outlives the client's context and serves all its devices.
  check(blocking([&] {
    return driver().cuMemHostRegister_v2(start, whole.bytes.size(),
                                         CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  }));
  const auto hold =
      released_later(client.driver_state, context, [whole] { driver().cuMemHostUnregister(whole.bytes.data()); });
  if (ask(driver().cuMemHostGetDevicePointer_v2, start, 0) != number_of(start)) {
    refuse("pinned memory, on a device that has other addresses for it than the host");
  }
  client.add_range(std::make_shared<Range>(Range::kPinned, number_of(start), whole.bytes.size(), hold));
  put(request.out, start);
  return CUDA_SUCCESS;
}

int32_t handlers::Unpin(Client& client, Request& request) {
  client.objects.erase(client.objects.range_from(request.in.get<CUdeviceptr>(), {Range::kPinned}).key);
  return CUDA_SUCCESS;
}

int32_t handlers::PointerAttributes(Client& client, Request& request) {
  auto address = request.in.get<CUdeviceptr>();
  const auto given = request.in.get_array<CUpointer_attribute>();
  std::vector<CUpointer_attribute> attributes(given.begin(), given.end());
  const Range* range = client.objects.range_at(address);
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
