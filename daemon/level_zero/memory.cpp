// Device memory, virtual memory, and the client's pages as host memory.

#include <algorithm>

#include "daemon/level_zero/marshallers.h"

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

Range& add_range(Client& client, Range::Kind kind, const void* start, size_t size, ze_context_handle_t context,
                 Object::Release release, std::shared_ptr<void> hold = {}) {
  const auto range = std::make_shared<Range>(kind, number_of(start), size, std::move(hold));
  range->place = context;
  range->release = std::move(release);
  return client.objects.add_range(range);
}

bool clear_memory(ze_context_handle_t context, ze_device_handle_t device, void* start, size_t size) {
  auto description = tagged<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  description.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  ze_command_list_handle_t list = nullptr;
  if (driver().zeCommandListCreateImmediate(context, device, &description, &list) != ZE_RESULT_SUCCESS) return false;
  const uint8_t zero = 0;
  const ze_result_t status = driver().zeCommandListAppendMemoryFill(list, start, &zero, 1, size, nullptr, 0, nullptr);
  driver().zeCommandListDestroy(list);
  return status == ZE_RESULT_SUCCESS;
}

}  // namespace

int32_t handlers::Pin(Client& client, Request& request) {
  ze_context_handle_t context =
      client.driver_state.context_of(for_driver(client, request.in.get<ze_driver_handle_t>()));
  const Block whole = request.segments.resolve(request.in.get<BlockRef>());
  const SystemMemory memory{.start = whole.bytes.data(), .size = whole.bytes.size()};
  require(blocking([&] {
            return adopt(context, whole.bytes, {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, &memory, 0}) ||
                   adopt(context, whole.bytes, {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, nullptr, kUseHostPointer});
          }),
          kNotSupported);
  add_range(client, Range::kPinned, memory.start, memory.size, context,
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
  if (description->pNext == nullptr)
    kind = {&client.shared_device(device),
            size,
            {number_of(real), alignment, uint64_t{description->ordinal} << 32 | description->flags}};
  std::optional<MemoryCache::Piece> piece = kind ? client.tenant.take_cached(*kind) : std::nullopt;
  if (!piece) {
    check(driver().zeMemAllocDevice(real, description, size, alignment, device, start));
    const auto clear = std::bind_front(clear_memory, real, device, *start, size);
    // The driver may give the same memory to another client.
    const auto free = [&state = client.driver_state, real, clear](void* memory) {
      state.reaper.add([=, &state] {
        if (state.has_had_queue) clear();
        driver().zeMemFree(real, memory);
      });
    };
    piece = {number_of(*start), {*start, free}, clear};
  }
  *start = reinterpret_cast<void*>(piece->handle);
  Range& range = add_range(client, Range::kAllocated, *start, size, real, {}, piece->hold);
  range.charge = std::move(charge);
  range.reusable_as = kind;
  range.clear = piece->clear;
  range.uses = piece->uses;
  return ZE_RESULT_SUCCESS;
}

// The shim has kept to the policy, because a wait here would be for every client's work.
ze_result_t custom::zeMemFreeExt(Client& client, ze_context_handle_t context,
                                 const ze_memory_free_ext_desc_t* /*policy*/, void* start) {
  const Range& range = client.objects.range_from(number_of(start), {Range::kAllocated});
  require(for_driver(client, context) == range.place);
  Tenant::Charge charge = client.offer_to_cache(range) ? nullptr : range.charge;
  client.objects.erase(range.key);
  client.end_charge_after(client.driver_state.reaper, std::move(charge));
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemGetAllocProperties(Client& client, ze_context_handle_t context, const void* address,
                                            ze_memory_allocation_properties_t* properties, ze_device_handle_t* device) {
  check(driver().zeMemGetAllocProperties(for_driver(client, context), own_or_unknown(client, address), properties,
                                         device));
  if (device != nullptr) client.borrow(*device);
  if (const Range* range = client.objects.range_at(number_of(address)))
    properties->id += range->uses << kBitsOfDriversIds;
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemGetAddressRange(Client& client, ze_context_handle_t context, const void* address, void** start,
                                         size_t* size) {
  return driver().zeMemGetAddressRange(for_driver(client, context), own_or_unknown(client, address), start, size);
}

ze_result_t custom::zeMemGetIpcHandle(Client& client, ze_context_handle_t context, const void* address,
                                      ze_ipc_mem_handle_t* handle) {
  check(driver().zeMemGetIpcHandle(for_driver(client, context), own_or_unknown(client, address), handle));
  client.driver_state.add_export(bytes_of(*handle));
  if (Range* range = client.objects.range_at(number_of(address))) range->reusable_as.reset();
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemOpenIpcHandle(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                       ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t flags, void** start) {
  ze_context_handle_t real = for_driver(client, context);
  require(client.driver_state.is_exported(bytes_of(handle)), kNotSupported);
  check(driver().zeMemOpenIpcHandle(real, for_driver(client, device), handle, flags, start));
  size_t size = 0;
  check(driver().zeMemGetAddressRange(real, *start, nullptr, &size));
  // A driver may give the address that the memory has already.
  Range* range = client.objects.range_at(number_of(*start));
  if (range == nullptr) range = &add_range(client, Range::kOpened, *start, size, real, {});
  // Each opening is a child of the range, so that it is closed before the memory goes.
  static std::atomic<uint64_t> openings{0};
  client.objects.own({0, ++openings}, std::bind_front(driver().zeMemCloseIpcHandle, real, *start), {}, range->key);
  return ZE_RESULT_SUCCESS;
}

ze_result_t custom::zeMemCloseIpcHandle(Client& client, ze_context_handle_t context, const void* start) {
  Range* range = client.objects.range_at(number_of(start));
  require(range != nullptr && !range->children.empty());
  client.objects.destroy(range->children.begin()->second,
                         [&] { return driver().zeMemCloseIpcHandle(for_driver(client, context), start); });
  if (range->children.empty() && range->kind == Range::kOpened) client.objects.erase(range->key);
  return ZE_RESULT_SUCCESS;
}

#ifdef CALRUN_HAS_zeMemPutIpcHandle
ze_result_t custom::zeMemPutIpcHandle(Client& client, ze_context_handle_t context, ze_ipc_mem_handle_t handle) {
  require(client.driver_state.is_exported(bytes_of(handle)));
  return driver().zeMemPutIpcHandle(for_driver(client, context), handle);
}
#endif

ze_result_t custom::zeVirtualMemReserve(Client& client, ze_context_handle_t context, const void* wish, size_t size,
                                        void** start) {
  ze_context_handle_t real = for_driver(client, context);
  check(driver().zeVirtualMemReserve(real, wish, size, start));
  add_range(client, Range::kReserved, *start, size, real,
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
  add_range(client, Range::kMapped, start, size, real, std::bind_front(driver().zeVirtualMemUnmap, real, start, size))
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
