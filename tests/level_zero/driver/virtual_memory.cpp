// Reserved addresses, and the physical memory that is mapped to them.

#include <sys/mman.h>

#include "tests/level_zero/driver/memory.h"

namespace calrun::ze_test {
namespace {

struct PhysicalMemory : ObjectWith<ze_physical_mem_handle_t> {
  PhysicalMemory(std::shared_ptr<Context> owner, const Device& place, size_t bytes)
      : context(std::move(owner)), device(place), size(bytes), charge(place, bytes), pages(bytes, kHostPage, true) {}

  std::shared_ptr<Context> context;
  const Device& device;
  size_t size;
  Charge charge;
  Pages pages;
};

struct ReservedRange {
  ReservedRange(ze_context_handle_t context, const void* pointer, size_t size) {
    require(reinterpret_cast<uintptr_t>(pointer) % kDevicePage == 0, ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
    require(size % kDevicePage == 0, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
    reservation = require_allocation(*lookup<Context>(context), pointer, size);
    require(reservation->origin == Origin::kReserved);
    start = reservation->offset_of(pointer);
    end = start + size;
  }

  size_t mapped_bytes() const {
    return kDevicePage * std::distance(reservation->mapped.lower_bound(start), reservation->mapped.lower_bound(end));
  }

  ze_memory_access_attribute_t access_at(size_t offset) const {
    const auto page = reservation->mapped.find(offset);
    return page == reservation->mapped.end() ? ZE_MEMORY_ACCESS_ATTRIBUTE_NONE : page->second;
  }

  void set_access(ze_memory_access_attribute_t access) const {
    for (size_t at = start; at < end; at += kDevicePage) reservation->mapped[at] = access;
    reservation->protect();
  }

  std::shared_ptr<Allocation> reservation;
  size_t start;
  size_t end;
};

}  // namespace

void zeVirtualMemQueryPageSize(ze_context_handle_t context, ze_device_handle_t device, size_t, size_t* out) {
  lookup<Context>(context)->device(device);
  *out = kDevicePage;
}

void zeVirtualMemReserve(ze_context_handle_t context, const void* start, size_t size, void** out) {
  require(size % kDevicePage == 0, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  *out = new_allocation(lookup<Context>(context), nullptr, ZE_MEMORY_TYPE_DEVICE, Origin::kReserved, size, kDevicePage,
                        start)
             ->base;
  count_objects(1);
}

void zeVirtualMemFree(ze_context_handle_t context, const void* pointer, size_t size) {
  const ReservedRange range(context, pointer, size);
  require(size == range.reservation->size);
  remove_allocation(*range.reservation);
  count_objects(-1);
}

void zePhysicalMemCreate(ze_context_handle_t handle, ze_device_handle_t device, ze_physical_mem_desc_t* desc,
                         ze_physical_mem_handle_t* out) {
  const auto context = lookup<Context>(handle);
  require(desc->size % kDevicePage == 0, ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
  *out = publish(std::make_shared<PhysicalMemory>(context, context->device(device), desc->size));
}

void zePhysicalMemDestroy(ze_context_handle_t context, ze_physical_mem_handle_t handle) {
  const auto memory = lookup<PhysicalMemory>(handle);
  require(memory->context == lookup<Context>(context));
  destroy(*memory);
}

void zeVirtualMemMap(ze_context_handle_t context, const void* pointer, size_t size, ze_physical_mem_handle_t handle,
                     size_t offset, ze_memory_access_attribute_t access) {
  const ReservedRange range(context, pointer, size);
  const auto memory = lookup<PhysicalMemory>(handle);
  require(offset % kDevicePage == 0, ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
  require(memory->context == range.reservation->context && fits(offset, size, memory->size) && !range.mapped_bytes());
  map_again(memory->pages.data() + offset, size, pointer);
  range.reservation->device = &memory->device;
  range.set_access(access);
}

void zeVirtualMemUnmap(ze_context_handle_t context, const void* pointer, size_t size) {
  const ReservedRange range(context, pointer, size);
  require(range.mapped_bytes() == size);
  constexpr int kFlags = MAP_ANONYMOUS | MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED;
  require(mmap(const_cast<void*>(pointer), size, PROT_NONE, kFlags, -1, 0) != MAP_FAILED,
          ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  auto& mapped = range.reservation->mapped;
  mapped.erase(mapped.lower_bound(range.start), mapped.lower_bound(range.end));
}

void zeVirtualMemSetAccessAttribute(ze_context_handle_t context, const void* pointer, size_t size,
                                    ze_memory_access_attribute_t access) {
  const ReservedRange range(context, pointer, size);
  require(range.mapped_bytes() == size);
  range.set_access(access);
}

void zeVirtualMemGetAccessAttribute(ze_context_handle_t context, const void* pointer, size_t size,
                                    ze_memory_access_attribute_t* access, size_t* same_for) {
  const ReservedRange range(context, pointer, size);
  *access = range.access_at(range.start);
  *same_for = 0;
  while (*same_for < size && range.access_at(range.start + *same_for) == *access) *same_for += kDevicePage;
}

}  // namespace calrun::ze_test
