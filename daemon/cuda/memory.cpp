// Device, pinned and stream-ordered memory.

#include "daemon/cuda/memory.h"

#include "daemon/cuda/forms.h"

namespace calrun::worker::cuda {
namespace {

void own_allocation(Client& client, CUdeviceptr start, size_t size) {
  Context& context = client.context();
  const auto hold = released_later(client.machine, context.real, [start] { driver().cuMemFree_v2(start); });
  client.ranges.add({Range::kAllocated, start, size, hold, Client::key_of(context), &context.device});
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
  check(client.with_all_memory([&] { return driver().cuMemAlloc_v2(start, size); }));
  if (size != 0) own_allocation(client, *start, size);
  return CUDA_SUCCESS;
}

CUresult served::cuMemAllocPitch_v2(Client& client, CUdeviceptr* start, size_t* pitch, size_t width, size_t height,
                                    unsigned element) {
  check(client.with_all_memory([&] { return driver().cuMemAllocPitch_v2(start, pitch, width, height, element); }));
  if (*start != 0) own_allocation(client, *start, *pitch * height);
  return CUDA_SUCCESS;
}

CUresult served::cuMemFree_v2(Client& client, CUdeviceptr start) {
  if (start == 0) return driver().cuMemFree_v2(0);
  const Range& range = client.ranges.starting_at(start, {Range::kAllocated, Range::kPooled, Range::kOfGraph});
  // The addresses stay the graph's, for its next launch.
  if (range.kind == Range::kOfGraph) return driver().cuMemFree_v2(start);
  client.ranges.erase(start);
  return CUDA_SUCCESS;
}

CUresult served::cuMemGetInfo_v2(Client& client, size_t* free, size_t* total) {
  // What was freed counts once the reaper is through with it, unless a neighbour's long kernel holds that up.
  client.machine.reaper.drain(std::chrono::milliseconds(100));
  return driver().cuMemGetInfo_v2(free, total);
}

CUresult served::cuMemAllocFromPoolAsync(Client& client, CUdeviceptr* start, size_t size, CUmemoryPool pool,
                                         CUstream handle) {
  to_driver<CUmemoryPool>(client, pool);
  const Stream& stream = client.enqueue_on(handle);
  check(client.with_all_memory([&] { return driver().cuMemAllocFromPoolAsync(start, size, pool, stream.real); }));
  if (stream.is_capturing()) {
    client.ranges.add({Range::kOfGraph, *start, size});
  } else {
    client.ranges.add({Range::kPooled, *start, size, std::make_shared<PooledMemory>(stream.context.real, *start)});
  }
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
