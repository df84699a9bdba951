// Device memory, virtual memory, and the client's pages as host memory.

#include <algorithm>

#include "daemon/level_zero/marshallers.h"
#include "daemon/level_zero/movable_allocation.h"

namespace calrun::worker::level_zero {
namespace {

// ze_external_memmap_sysmem_ext_desc_t, which headers before 1.14 lack.
struct SystemMemory {
  uint32_t tag = 0x00020037;
  const void* next = nullptr;
  void* start;
  uint64_t size;
};
// Intel's older way: the result's pointer says which pages to take.
constexpr ze_host_mem_alloc_flags_t kUseHostPointer = 1U << 30;

// False if the driver makes pages of its own instead.
bool adopt(ze_context_handle_t context, std::span<std::byte> pages, const ze_host_mem_alloc_desc_t& description) {
  void* start = pages.data();
  const ze_result_t status = driver().zeMemAllocHost(context, &description, pages.size(), 0, &start);
  require(status != ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY && status != kDeviceLost, status);
  if (status == ZE_RESULT_SUCCESS && start != pages.data()) driver().zeMemFree(context, start);
  return status == ZE_RESULT_SUCCESS && start == pages.data();
}

// So the driver answers as it does for ordinary memory.
const void* own_or_unknown(Client& client, const void* address) {
  static constexpr char kOrdinary = 0;
  return client.objects.range_at(number_of(address)) != nullptr ? address : &kOrdinary;
}

// The driver may give the same memory to another client.
std::shared_ptr<void> cleared_when_freed(DriverState& state, ze_context_handle_t context, void* start,
                                         const std::function<bool()>& clear) {
  return {start, [&state, context, clear](void* memory) {
            state.reaper.add([=, &state] {
              if (state.has_had_queue) clear();
              driver().zeMemFree(context, memory);
            });
          }};
}

// The last engine that only copies is the least likely to be waiting for the thread that has faulted.
std::shared_ptr<Migrator> make_migrator(ze_context_handle_t context, ze_device_handle_t device) {
  const auto groups =
      ask_all(tagged<ze_command_queue_group_properties_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES),
              driver().zeDeviceGetCommandQueueGroupProperties, device);
  auto description = tagged<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  description.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
    if (groups[ordinal].flags != ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY || groups[ordinal].numQueues == 0) continue;
    description.ordinal = ordinal;
    description.index = groups[ordinal].numQueues - 1;
  }
  auto migrator = std::make_shared<Migrator>();
  migrator->list = {ask<ze_command_list_handle_t>(driver().zeCommandListCreateImmediate, context, device, &description),
                    driver().zeCommandListDestroy};
  return migrator;
}

}  // namespace

Range& Client::add_range(Range::Kind kind, const void* start, size_t size, ze_context_handle_t real_context,
                         Object::Release release, std::shared_ptr<void> hold) {
  const auto range = std::make_shared<Range>(kind, number_of(start), size, std::move(hold));
  range->place = real_context;
  range->release = std::move(release);
  return objects.add_range(range);
}

int32_t handlers::Pin(Client& client, Request& request) {
  ze_context_handle_t context =
      client.driver_state.context_of(for_driver(client, request.in.get<ze_driver_handle_t>()));
  const Block whole = request.segments.resolve(request.in.get<BlockRef>());
  // A segment is rounded up, and the program may have asked for that much.
  const ze_relaxed_allocation_limits_exp_desc_t relaxed{ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC, nullptr,
                                                        ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
  const SystemMemory memory{.next = &relaxed, .start = whole.bytes.data(), .size = whole.bytes.size()};
  require(blocking([&] {
            return adopt(context, whole.bytes, {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, &memory, 0}) ||
                   adopt(context, whole.bytes, {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, &relaxed, kUseHostPointer});
          }),
          kNotSupported);
  client.add_range(Range::kPinned, memory.start, memory.size, context,
                   std::bind_front(driver().zeMemFree, context, memory.start), whole.segment);
  put(request.out, memory.start);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::Unpin(Client& client, Request& request) {
  client.objects.destroy(client.objects.range_from(request.in.get<uint64_t>(), {Range::kPinned}).key);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemAllocDevice(Client& client, ze_context_handle_t context,
                                     const ze_device_mem_alloc_desc_t* description, size_t size, size_t alignment,
                                     ze_device_handle_t device, void** start) {
  ze_context_handle_t real = for_driver(client, context);
  Tenant::Charge charge = client.charge(for_driver(client, device), size);
  std::optional<MemoryCache::Class> kind;
  bool is_movable = description->pNext == nullptr && description->flags == 0 && description->ordinal == 0 &&
                    should_be_movable(client.tenant.record.client_policy, size);
  if (description->pNext == nullptr)
    kind = {
        &client.shared_device(device),
        size,
        {number_of(real) + (is_movable ? 1 : 0), alignment, uint64_t{description->ordinal} << 32 | description->flags}};
  std::optional<MemoryCache::Piece> piece = kind ? client.tenant.take_cached(*kind) : std::nullopt;
  if (const auto movable =
          !piece && is_movable ? MovableAllocation::make(client, real, device, size, alignment) : nullptr) {
    piece = {movable->start, movable,
             std::bind_front(clear_memory, real, device, reinterpret_cast<void*>(movable->start), movable->size)};
  } else if (!piece) {
    if (std::exchange(is_movable, false)) kind.reset();
    check(driver().zeMemAllocDevice(real, description, size, alignment, device, start));
    const auto clear = std::bind_front(clear_memory, real, device, *start, size);
    piece = {number_of(*start), cleared_when_freed(client.driver_state, real, *start, clear), clear};
  }
  *start = reinterpret_cast<void*>(piece->handle);
  Range& range = client.add_range(Range::kAllocated, *start, size, real, {}, piece->hold);
  range.charge = std::move(charge);
  range.reusable_as = kind;
  range.clear = piece->clear;
  range.uses = piece->uses;
  range.is_movable = is_movable;
  return ZE_RESULT_SUCCESS;
}

// The worker never touches it, so the driver leaves it on the device. The shim has the host's copy.
ze_result_t custom::zeMemAllocShared(Client& client, ze_context_handle_t context,
                                     const ze_device_mem_alloc_desc_t* on_device,
                                     const ze_host_mem_alloc_desc_t* on_host, size_t size, size_t alignment,
                                     ze_device_handle_t device, void** start) {
  ze_context_handle_t real = for_driver(client, context);
  require((on_host->flags & kUseHostPointer) == 0, ZE_RESULT_ERROR_INVALID_ENUMERATION);
  client.get(device);
  Tenant::Charge charge = client.charge(device, size);
  auto device_side = *on_device;
  auto host_side = *on_host;
  device_side.flags |= ZE_DEVICE_MEM_ALLOC_FLAG_BIAS_INITIAL_PLACEMENT;
  host_side.flags &= ~ze_host_mem_alloc_flags_t{ZE_HOST_MEM_ALLOC_FLAG_BIAS_INITIAL_PLACEMENT};
  check(driver().zeMemAllocShared(real, &device_side, &host_side, size, alignment, device, start));
  const auto hold =
      cleared_when_freed(client.driver_state, real, *start, std::bind_front(clear_memory, real, device, *start, size));
  client.add_range(Range::kAllocated, *start, size, real, {}, hold).charge = std::move(charge);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::Migrate(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  auto* shared = request.in.get<void*>();
  auto* pinned = request.in.get<void*>();
  const auto size = request.in.get<size_t>();
  const bool is_to_device = request.in.get<uint8_t>() != 0;
  auto* context =
      static_cast<ze_context_handle_t>(client.objects.range_from(number_of(shared), {Range::kAllocated}).place);
  client.check_bytes(shared, size);
  client.check_bytes(pinned, size);
  auto properties = tagged<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  auto* device = ask<ze_device_handle_t>(driver().zeMemGetAllocProperties, context, shared, &properties);
  require(device != nullptr);
  std::shared_ptr<Migrator>& migrator = client.migrators[device];
  if (!migrator) migrator = make_migrator(context, device);
  client.driver_state.has_had_queue = true;
  client.tenant.record.bytes_moved.add(size);
  return blocking([&, held = migrator] {
    const std::lock_guard lock(held->mutex);
    return driver().zeCommandListAppendMemoryCopy(held->list.get(), is_to_device ? shared : pinned,
                                                  is_to_device ? pinned : shared, size, nullptr, 0, nullptr);
  });
}

// The shim has kept to the policy, because a wait here would be for every client's work.
ze_result_t custom::zeMemFreeExt(Client& client, ze_context_handle_t context,
                                 const ze_memory_free_ext_desc_t* /*policy*/, void* start) {
  const Range& range = client.objects.range_from(number_of(start), {Range::kAllocated});
  require(for_driver(client, context) == range.place);
  Tenant::Charge charge = range.suspended || client.offer_to_cache(range) ? nullptr : range.charge;
  client.objects.erase(range.key);
  client.end_charge_after(client.driver_state.reaper, std::move(charge));
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemGetAllocProperties(Client& client, ze_context_handle_t context, const void* address,
                                            ze_memory_allocation_properties_t* properties, ze_device_handle_t* device) {
  check(driver().zeMemGetAllocProperties(for_driver(client, context), own_or_unknown(client, address), properties,
                                         device));
  if (device != nullptr) client.borrow(*device);
  Range* range = client.objects.range_at(number_of(address));
  if (range == nullptr) return ZE_RESULT_SUCCESS;
  // The driver's id is that of one mapping.
  if (range->is_movable && range->first_id == 0) range->first_id = properties->id;
  properties->id = (range->is_movable ? range->first_id : properties->id) + (range->uses << kBitsOfDriversIds);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemGetAddressRange(Client& client, ze_context_handle_t context, const void* address, void** start,
                                         size_t* size) {
  check(driver().zeMemGetAddressRange(for_driver(client, context), own_or_unknown(client, address), start, size));
  if (const Range* range = client.objects.range_at(number_of(address)); range != nullptr && range->is_movable)
    set_if_given(size, range->size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeVirtualMemReserve(Client& client, ze_context_handle_t context, const void* wish, size_t size,
                                        void** start) {
  ze_context_handle_t real = for_driver(client, context);
  check(driver().zeVirtualMemReserve(real, wish, size, start));
  client.add_range(Range::kReserved, *start, size, real,
                   std::bind_front(driver().zeVirtualMemFree, real, *start, size));
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeVirtualMemFree(Client& client, ze_context_handle_t context, const void* start, size_t size) {
  client.objects.destroy(client.objects.range_from(number_of(start), {Range::kReserved}).key,
                         [&] { return driver().zeVirtualMemFree(for_driver(client, context), start, size); });
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeVirtualMemMap(Client& client, ze_context_handle_t context, const void* start, size_t size,
                                    ze_physical_mem_handle_t memory, size_t offset,
                                    ze_memory_access_attribute_t access) {
  ze_context_handle_t real = for_driver(client, context);
  client.check_bytes(start, size);
  check(driver().zeVirtualMemMap(real, start, size, for_driver(client, memory), offset, access));
  client.add_range(Range::kMapped, start, size, real, std::bind_front(driver().zeVirtualMemUnmap, real, start, size))
      .charge = client.get(memory).charge;
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeVirtualMemUnmap(Client& client, ze_context_handle_t context, const void* start, size_t size) {
  client.check_bytes(start, size);
  check(driver().zeVirtualMemUnmap(for_driver(client, context), start, size));
  client.objects.forget_mappings(number_of(start), size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zePhysicalMemDestroy(Client& client, ze_context_handle_t context, ze_physical_mem_handle_t memory) {
  check(driver().zePhysicalMemDestroy(for_driver(client, context), for_driver(client, memory)));
  client.objects.forget(key_of(memory));
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
