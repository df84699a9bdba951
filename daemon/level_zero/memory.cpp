// Device memory, virtual memory, and the client's pages as host memory.

#include <algorithm>

#include "daemon/level_zero/forms.h"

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
  return client.ranges.find(number_of(address)) != nullptr ? address : &kOrdinary;
}

bool clear_memory(ze_context_handle_t context, ze_device_handle_t device, void* start, size_t size) {
  auto description = tagged<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  description.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  auto* list = ask<ze_command_list_handle_t>(driver().zeCommandListCreateImmediate, context, device, &description);
  const uint8_t zero = 0;
  const ze_result_t status = driver().zeCommandListAppendMemoryFill(list, start, &zero, 1, size, nullptr, 0, nullptr);
  driver().zeCommandListDestroy(list);
  return status == ZE_RESULT_SUCCESS;
}

}  // namespace

int32_t handlers::on_pin(Client& client, Request& request) {
  ze_context_handle_t context = client.machine.context_of(for_driver(client, request.in.get<ze_driver_handle_t>()));
  const Block whole = request.segments.resolve(request.in.get<BlockRef>());
  const SystemMemory memory{.start = whole.bytes.data(), .size = whole.bytes.size()};
  require(adopt(context, whole.bytes, {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, &memory, 0}) ||
              adopt(context, whole.bytes, {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, nullptr, kUseHostPointer}),
          kNotSupported);
  client.ranges.add({Range::kPinned, number_of(memory.start), memory.size, context, whole.segment});
  put(request.out, memory.start);
  return ZE_RESULT_SUCCESS;
}

int32_t handlers::on_unpin(Client& client, Request& request) {
  auto* start = request.in.get<void*>();
  check(driver().zeMemFree(client.range_at(start, Range::kPinned).real_context, start));
  client.ranges.erase(number_of(start));
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeMemAllocDevice(Client& client, ze_context_handle_t context,
                                     const ze_device_mem_alloc_desc_t* description, size_t size, size_t alignment,
                                     ze_device_handle_t device, void** start) {
  ze_context_handle_t real = for_driver(client, context);
  Range range{.kind = Range::kAllocated,
              .start = 0,
              .size = size,
              .real_context = real,
              .charge = client.charge(for_driver(client, device), size),
              .device = device};
  if (description->pNext == nullptr) {
    range.reusable_as = {&client.shared_device(device),
                         size,
                         {number_of(real), alignment, uint64_t{description->ordinal} << 32 | description->flags}};
  }
  if (const auto piece = range.reusable_as ? client.tenant.take_cached(*range.reusable_as) : std::nullopt) {
    *start = reinterpret_cast<void*>(piece->handle);
    range.hold = piece->hold;
    range.uses = piece->uses;
  } else {
    check(driver().zeMemAllocDevice(real, description, size, alignment, device, start));
    range.hold = {*start, [real](void* memory) { driver().zeMemFree(real, memory); }};
  }
  range.start = number_of(*start);
  client.ranges.add(std::move(range));
  return ZE_RESULT_SUCCESS;
}

// The shim has kept to the policy, because a wait here would be for every client's work.
ze_result_t served::zeMemFreeExt(Client& client, ze_context_handle_t context,
                                 const ze_memory_free_ext_desc_t* /*policy*/, void* start) {
  const Range& range = client.range_at(start, Range::kAllocated);
  require(for_driver(client, context) == range.real_context);
  if (range.reusable_as && client.tenant.site.cache.wants(range.size)) {
    const auto clear = [real = range.real_context, device = range.device, start, size = range.size] {
      return clear_memory(real, device, start, size);
    };
    client.tenant.cache(*range.reusable_as, {range.start, range.hold, clear, nullptr, range.uses});
  }
  client.ranges.erase(number_of(start));
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeMemGetAllocProperties(Client& client, ze_context_handle_t context, const void* address,
                                            ze_memory_allocation_properties_t* properties, ze_device_handle_t* device) {
  check(driver().zeMemGetAllocProperties(for_driver(client, context), own_or_unknown(client, address), properties,
                                         device));
  if (device != nullptr) client.ledger.borrow(*device);
  if (const Range* range = client.ranges.find(number_of(address))) properties->id += range->uses << kBitsOfDriversIds;
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeMemGetAddressRange(Client& client, ze_context_handle_t context, const void* address, void** start,
                                         size_t* size) {
  return driver().zeMemGetAddressRange(for_driver(client, context), own_or_unknown(client, address), start, size);
}

ze_result_t served::zeMemGetIpcHandle(Client& client, ze_context_handle_t context, const void* address,
                                      ze_ipc_mem_handle_t* handle) {
  check(driver().zeMemGetIpcHandle(for_driver(client, context), own_or_unknown(client, address), handle));
  client.machine.add_export(bytes_of(*handle));
  if (Range* range = client.ranges.find(number_of(address))) range->reusable_as.reset();
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeMemOpenIpcHandle(Client& client, ze_context_handle_t context, ze_device_handle_t device,
                                       ze_ipc_mem_handle_t handle, ze_ipc_memory_flags_t flags, void** start) {
  ze_context_handle_t real = for_driver(client, context);
  require(client.machine.is_exported(bytes_of(handle)), kNotSupported);
  check(driver().zeMemOpenIpcHandle(real, for_driver(client, device), handle, flags, start));
  size_t size = 0;
  check(driver().zeMemGetAddressRange(real, *start, nullptr, &size));
  // A driver may give the address that the memory has already.
  if (client.ranges.find(number_of(*start)) == nullptr)
    client.ranges.add({Range::kOpened, number_of(*start), size, real});
  ++client.ranges.find(number_of(*start))->opened;
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeMemCloseIpcHandle(Client& client, ze_context_handle_t context, const void* start) {
  Range* range = client.ranges.find(number_of(start));
  require(range != nullptr && range->opened != 0);
  check(driver().zeMemCloseIpcHandle(for_driver(client, context), start));
  if (--range->opened == 0 && range->kind == Range::kOpened) client.ranges.erase(range->start);
  return ZE_RESULT_SUCCESS;
}

#ifdef CALRUN_HAS_zeMemPutIpcHandle
ze_result_t served::zeMemPutIpcHandle(Client& client, ze_context_handle_t context, ze_ipc_mem_handle_t handle) {
  require(client.machine.is_exported(bytes_of(handle)));
  return driver().zeMemPutIpcHandle(for_driver(client, context), handle);
}
#endif

ze_result_t served::zeVirtualMemReserve(Client& client, ze_context_handle_t context, const void* wish, size_t size,
                                        void** start) {
  ze_context_handle_t real = for_driver(client, context);
  check(driver().zeVirtualMemReserve(real, wish, size, start));
  client.ranges.add({Range::kReserved, number_of(*start), size, real});
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeVirtualMemFree(Client& client, ze_context_handle_t context, const void* start, size_t size) {
  client.range_at(start, Range::kReserved);
  check(driver().zeVirtualMemFree(for_driver(client, context), start, size));
  client.ranges.erase(number_of(start));
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeVirtualMemMap(Client& client, ze_context_handle_t context, const void* start, size_t size,
                                    ze_physical_mem_handle_t memory, size_t offset,
                                    ze_memory_access_attribute_t access) {
  ze_context_handle_t real = for_driver(client, context);
  client.check_bytes(start, size);
  check(driver().zeVirtualMemMap(real, start, size, for_driver(client, memory), offset, access));
  client.mappings.add({.kind = Range::kReserved,
                       .start = number_of(start),
                       .size = size,
                       .real_context = real,
                       .charge = client.ledger.get(memory).state});
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zeVirtualMemUnmap(Client& client, ze_context_handle_t context, const void* start, size_t size) {
  client.check_bytes(start, size);
  check(driver().zeVirtualMemUnmap(for_driver(client, context), start, size));
  client.mappings.erase_overlapping(number_of(start), size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t served::zePhysicalMemDestroy(Client& client, ze_context_handle_t context, ze_physical_mem_handle_t memory) {
  check(driver().zePhysicalMemDestroy(for_driver(client, context), for_driver(client, memory)));
  client.ledger.forget(memory);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::worker::level_zero
