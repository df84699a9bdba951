#include "shim/level_zero/memory.h"

#include <bit>

#include "protocol/base/rounding.h"
#include "shim/core/per_process.h"
#include "shim/level_zero/ipc.h"
#include "shim/level_zero/marshallers.h"

namespace calrun::shim::level_zero {
namespace {

constexpr ze_memory_free_ext_desc_t kAtOnce{ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, nullptr, 0};

uint64_t pin(ze_driver_handle_t driver, const BlockRef& whole) {
  Reply reply = Client::get().exchange(Command(Op::kPin, driver, whole));
  if (reply.status == kNotSupported)
    refuse("host memory, on a driver that cannot take another process's pages for it,");
  check(static_cast<ze_result_t>(reply.status));
  return reply.payload.get<uint64_t>();
}

// The other links, like the flags, are hints on placement, caching and limits.
void check_host_links(const void* chain) {
  const LinkHeader* exported = nullptr;
  links_of(chain, false, &exported, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
  if (exported != nullptr) refuse("external memory that is host or shared memory");
}

// Null if host memory serves as well: the device is integrated, or the memory is for several.
ze_device_handle_t home_of_shared(ze_driver_handle_t driver, ze_device_handle_t device) {
  if (device == nullptr) {
    const auto all = ask_all(ze_device_handle_t(), forward::zeDeviceGet, driver);
    if (all.size() != 1) return nullptr;
    device = all.front();
  }
  return Client::get().is_integrated(device) ? nullptr : device;
}

void check_host_request(const ze_host_mem_alloc_desc_t& description, size_t size, size_t alignment) {
  check_host_links(description.pNext);
  require(description.flags < 2 * ZE_HOST_MEM_ALLOC_FLAG_BIAS_INITIAL_PLACEMENT, ZE_RESULT_ERROR_INVALID_ENUMERATION);
  require(alignment == 0 || std::has_single_bit(alignment), ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
  require(size != 0 && PinnedSegments::could_fit(size) && PinnedSegments::could_fit(alignment),
          ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
}

// The worker knows whole segments, so it would take freed host memory for allocated.
const void* allocated_or_ordinary(const void* address) {
  static constexpr char kOrdinary = 0;
  return address == nullptr || Memory::get().find(address) ? address : &kOrdinary;
}

}  // namespace

Memory::Pages::Pages(ze_driver_handle_t driver, AddressSpace& addresses)
    : segments(
          Client::get().connection.segments(), addresses,
          [driver](const BlockRef& whole) { return pin(driver, whole); },
          [](uint64_t address) { Client::get().post(Op::kUnpin, address); }),
      heap(segments.supply(size_t{4} << 20, size_t{1} << 20)) {}

Memory& Memory::get() { return per_process<Memory>(); }

Block Memory::stage(ze_driver_handle_t driver, size_t size) {
  std::unique_lock lock(pages_mutex_);
  Heap& heap = pages_.try_emplace(driver, driver, addresses_).first->second.heap;
  lock.unlock();
  return {heap, size};
}

void* Memory::allocate_on_host(ze_driver_handle_t driver, size_t size, size_t alignment, ze_memory_type_t type,
                               ze_device_handle_t device) {
  // A block is aligned to its size, up to a page.
  size_t room = alignment > static_cast<size_t>(getpagesize()) ? size + alignment : std::max(size, alignment);
  Block block = stage(driver, room);
  block.show_to_application();
  void* start = block.data();
  std::align(std::max<size_t>(alignment, 1), size, start, room);
  const std::lock_guard lock(mutex_);
  // Far from the numbers that the driver gives to device memory.
  allocations_.add({{number_of(start), size, type, device, uint64_t{1} << 62 | ++made_}, std::move(block)});
  return start;
}

void Memory::add_on_device(const void* start, size_t size, bool is_reservation) {
  // Intel's are beyond any that a process can have.
  if (number_of(start) >> 56 == 0) addresses_.claim(number_of(start), size);
  const std::lock_guard lock(mutex_);
  if (Held* known = allocations_.find(number_of(start));
      known != nullptr && known->start == number_of(start) && known->size == size) {
    ++known->uses;
  } else {
    allocations_.add({{number_of(start), size}, {}});
    if (is_reservation) allocations_.find(number_of(start))->is_reservation = true;
  }
}

void Memory::add_migrating(ze_driver_handle_t driver, std::span<std::byte> pages, size_t size,
                           ze_device_handle_t device) {
  const uint64_t start = number_of(pages.data());
  if (!addresses_.claim(start, pages.size()))
    throw Error("the service's address for shared memory is taken here, or past ulimit -v");
  const auto copy = [start, bytes = pages.size()](const std::byte* pinned, MigratingMemory::Place to) {
    const bool is_to_device = to == MigratingMemory::Place::kDevice;
    Client::get().call(Op::kMigrate, start, number_of(pinned), bytes, static_cast<uint8_t>(is_to_device));
  };
  Allocation allocation{start, size, ZE_MEMORY_TYPE_SHARED, device};
  allocation.migrating = MigratingMemory::show(pages, stage(driver, pages.size()), copy);
  const std::lock_guard lock(mutex_);
  allocations_.add({allocation, {}});
}

void Memory::release(const void* start) {
  // Declared first, so that it is freed after the lock.
  Block block;
  const std::lock_guard lock(mutex_);
  Held* held = allocations_.find(number_of(start));
  if (held == nullptr || --held->uses != 0) return;
  block = std::move(held->block);
  allocations_.erase(held->start);
}

std::optional<Allocation> Memory::find(const void* address) {
  const std::lock_guard lock(mutex_);
  const Held* held = allocations_.find(number_of(address));
  return held != nullptr ? std::optional<Allocation>(*held) : std::nullopt;
}

bool Memory::is_reachable(const void* start, size_t size) {
  require(start != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  const std::optional<Allocation> allocation = find(start);
  // It has been freed, and staging it would fault.
  const auto owner = number_of(start) >> 56 == 0 ? addresses_.owner_of(number_of(start)) : AddressSpace::Owner::kWorker;
  require(allocation || owner != AddressSpace::Owner::kWorker);
  if (allocation && owner == AddressSpace::Owner::kBoth)
    refuse("an address that is both this process's own memory and the device's");
  // Here, so that a copy in pieces fails before any of them is appended. A reservation may go on in the next.
  for (auto part = allocation; part && size > part->start + part->size - number_of(start);) {
    require(part->is_reservation);
    part = find(reinterpret_cast<const void*>(part->start + part->size));
    require(part.has_value());
  }
  return allocation.has_value();
}

ze_result_t manual::zeMemAllocHost(ze_context_handle_t context, const ze_host_mem_alloc_desc_t* description,
                                   size_t size, size_t alignment, void** start) {
  given(start) = nullptr;
  ze_driver_handle_t driver = Client::get().objects.get(context).driver;
  check_host_request(given(description), size, alignment);
  *start = Memory::get().allocate_on_host(driver, size, alignment, ZE_MEMORY_TYPE_HOST, nullptr);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemAllocShared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* on_device,
                                     const ze_host_mem_alloc_desc_t* on_host, size_t size, size_t alignment,
                                     ze_device_handle_t device, void** start) {
  given(start) = nullptr;
  check_host_links(given(on_device).pNext);
  check_host_request(given(on_host), size, alignment);
  ze_driver_handle_t driver = Client::get().objects.get(context).driver;
  ze_device_handle_t home = home_of_shared(driver, device);
  if (home == nullptr) {
    *start = Memory::get().allocate_on_host(driver, size, alignment, ZE_MEMORY_TYPE_SHARED, device);
    return ZE_RESULT_SUCCESS;
  }
  const auto page = static_cast<size_t>(getpagesize());
  const size_t room = rounded_up(size, page);
  void* made = nullptr;
  check(forward::zeMemAllocShared(context, on_device, on_host, room, std::max(alignment, page), home, &made));
  try {
    Memory::get().add_migrating(driver, {static_cast<std::byte*>(made), room}, size, device);
  } catch (const std::exception&) {
    forward::zeMemFreeExt(context, &kAtOnce, made);
    throw;
  }
  *start = made;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeContextMakeMemoryResident(ze_context_handle_t context, ze_device_handle_t device, void* start,
                                                size_t size) {
  check(forward::zeContextMakeMemoryResident(context, device, start, size));
  if (const auto allocation = Memory::get().find(start); allocation && allocation->migrating)
    Memory::get().has_resident_shared = true;
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemAllocDevice(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* description,
                                     size_t size, size_t alignment, ze_device_handle_t device, void** start) {
  const LinkHeader* imported = nullptr;
  links_of(given(description).pNext, false, &imported, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
  if (imported != nullptr) {
    given(start) =
        import_memory(context, device, *reinterpret_cast<const ze_external_memory_import_fd_t*>(imported), size);
    return ZE_RESULT_SUCCESS;
  }
  check(forward::zeMemAllocDevice(context, description, size, alignment, device, start));
  Memory::get().add_on_device(*start, size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemFreeExt(ze_context_handle_t context, const ze_memory_free_ext_desc_t* description,
                                 void* start) {
  Client& client = Client::get();
  client.objects.get(context);
  require(start != nullptr, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  // Waiting also keeps the promise of a deferred free.
  if (given(description).freePolicy != 0) {
    for (const auto& [wait, handle] : client.objects.submitters()) check(client.await(wait, handle));
  }
  const std::optional<Allocation> allocation = Memory::get().find(start);
  require(allocation && allocation->start == number_of(start));
  if (allocation->migrating) {
    // Before the worker can give the addresses to another thread.
    allocation->migrating->hide();
    Memory::get().release(start);
    return forward::zeMemFreeExt(context, description, start);
  }
  if (!allocation->is_on_host()) {
    close_exports_of(start);
    check(forward::zeMemFreeExt(context, description, start));
  }
  Memory::get().release(start);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemFree(ze_context_handle_t context, void* start) {
  return manual::zeMemFreeExt(context, &kAtOnce, start);
}

ze_result_t manual::zeMemGetAllocProperties(ze_context_handle_t context, const void* address,
                                            ze_memory_allocation_properties_t* properties, ze_device_handle_t* device) {
  const LinkHeader* exported = nullptr;
  const auto others = links_of(given(properties).pNext, false, &exported, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
  auto answer = *properties;
  if (exported != nullptr) {
    if (!others.empty()) refuse("external memory with other links in its pNext chain");
    auto& link = *reinterpret_cast<ze_external_memory_export_fd_t*>(const_cast<LinkHeader*>(exported));
    link.fd = export_memory(context, address, link.flags);
    answer.pNext = nullptr;
  }
  check(forward::zeMemGetAllocProperties(context, allocated_or_ordinary(address), &answer, device));
  answer.pNext = properties->pNext;
  *properties = answer;
  if (const auto allocation = Memory::get().find(address); allocation && allocation->type != ZE_MEMORY_TYPE_DEVICE) {
    properties->type = allocation->type;
    if (allocation->is_on_host()) properties->id = allocation->id;
    set_if_given(device, allocation->device);
  }
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeMemGetAddressRange(ze_context_handle_t context, const void* address, void** start, size_t* size) {
  const std::optional<Allocation> allocation = Memory::get().find(address);
  if (!allocation || allocation->type == ZE_MEMORY_TYPE_DEVICE)
    return forward::zeMemGetAddressRange(context, allocated_or_ordinary(address), start, size);
  set_if_given(start, reinterpret_cast<void*>(allocation->start));
  set_if_given(size, allocation->size);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeVirtualMemReserve(ze_context_handle_t context, const void* wish, size_t size, void** start) {
  check(forward::zeVirtualMemReserve(context, wish, size, start));
  Memory::get().add_on_device(*start, size, true);
  return ZE_RESULT_SUCCESS;
}

ze_result_t manual::zeVirtualMemFree(ze_context_handle_t context, const void* start, size_t size) {
  check(forward::zeVirtualMemFree(context, start, size));
  Memory::get().release(start);
  return ZE_RESULT_SUCCESS;
}

}  // namespace calrun::shim::level_zero
