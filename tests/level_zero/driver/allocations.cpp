// Device, host and shared allocations, and their residency.

#include <sys/mman.h>
#include <unistd.h>

#include <fcntl.h>
#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

// ZEX_HOST_MEM_ALLOC_FLAG_USE_HOST_PTR of Intel's driver.
constexpr uint32_t kUseHostPointer = 1U << 30;
constexpr uint32_t kHostFlags = 0xf;

void check_request(size_t size, const void* chain) {
  const auto* relaxed =
      chained<ze_relaxed_allocation_limits_exp_desc_t>(chain, ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC);
  require(size <= kLargestAllocation || (relaxed && relaxed->flags), ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
}

void* hand_out(const std::shared_ptr<Allocation>& allocation) {
  count_objects(1);
  return allocation->base;
}

void* adopt(const std::shared_ptr<Context>& context, Origin origin, void* memory, size_t size) {
  const size_t lead = reinterpret_cast<uintptr_t>(memory) % kHostPage;
  // This fails if any of the pages is not mapped.
  require(memory && msync(static_cast<std::byte*>(memory) - lead, lead + size, MS_ASYNC) == 0);
  return hand_out(new_allocation(context, nullptr, ZE_MEMORY_TYPE_HOST, origin, size, 0, memory));
}

void take_back(Allocation& allocation) {
  remove_allocation(allocation);
  count_objects(-1);
}

std::shared_ptr<Allocation> allocation_to_free(const Context& context, const void* pointer) {
  auto allocation = require_allocation(context, pointer, 0);
  require(allocation->base == pointer && (allocation->origin == Origin::kAllocated ||
                                          allocation->origin == Origin::kExternal || allocation->is_callers()));
  return allocation;
}

bool awaits_work(const Allocation& allocation) {
  return std::ranges::any_of(allocation.context->engines, [&](Engine* engine) { return engine->uses(allocation); });
}

}  // namespace

void finish_deferred_frees(Context& context) {
  std::erase_if(context.deferred_frees, [](const auto& allocation) { return !awaits_work(*allocation); });
}

void zeMemAllocDevice(ze_context_handle_t handle, const ze_device_mem_alloc_desc_t* desc, size_t size, size_t alignment,
                      ze_device_handle_t device, void** out) {
  const auto context = lookup<Context>(handle);
  check_request(size, desc->pNext);
  require(desc->ordinal == 0);
  if (const auto* link =
          chained<ze_external_memory_import_fd_t>(desc->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD)) {
    *out = open_file(context, device, link->fd, Origin::kExternal);
    return;
  }
  const auto allocation =
      new_allocation(context, &context->device(device), ZE_MEMORY_TYPE_DEVICE, Origin::kAllocated, size, alignment);
  // Programs must not count on zeroes.
  const Window window({{allocation}});
  memset(allocation->base, 0xa5, std::min(size, kDevicePage));
  *out = hand_out(allocation);
}

void zeMemAllocShared(ze_context_handle_t handle, const ze_device_mem_alloc_desc_t* device_desc,
                      const ze_host_mem_alloc_desc_t* host_desc, size_t size, size_t alignment,
                      ze_device_handle_t device, void** out) {
  const auto context = lookup<Context>(handle);
  check_request(size, device_desc->pNext ? device_desc->pNext : host_desc->pNext);
  *out = hand_out(new_allocation(context, device ? &context->device(device) : nullptr, ZE_MEMORY_TYPE_SHARED,
                                 Origin::kAllocated, size, alignment));
}

void zeMemAllocHost(ze_context_handle_t handle, const ze_host_mem_alloc_desc_t* desc, size_t size, size_t alignment,
                    void** out) {
  const auto context = lookup<Context>(handle);
  require(!(desc->flags & ~(kHostFlags | kUseHostPointer)), ZE_RESULT_ERROR_INVALID_ENUMERATION);
  check_request(size, desc->pNext);
  const auto* link = chained<SystemMemoryLink>(desc->pNext, SystemMemoryLink::kType);
  if (link && SystemMemoryLink::offered()) {
    require((reinterpret_cast<uintptr_t>(link->memory) | link->size) % kHostPage == 0 && size <= link->size);
    *out = adopt(context, Origin::kImported, link->memory, link->size);
  } else if (desc->flags & kUseHostPointer) {
    *out = adopt(context, Origin::kAdopted, *out, size);
  } else {
    *out = hand_out(new_allocation(context, nullptr, ZE_MEMORY_TYPE_HOST, Origin::kAllocated, size, alignment));
  }
}

void zeMemFree(ze_context_handle_t handle, void* pointer) {
  take_back(*allocation_to_free(*lookup<Context>(handle), pointer));
}

void zeMemFreeExt(ze_context_handle_t handle, const ze_memory_free_ext_desc_t* desc, void* pointer) {
  const auto context = lookup<Context>(handle);
  const auto allocation = allocation_to_free(*context, pointer);
  take_back(*allocation);
  if (desc->freePolicy && awaits_work(*allocation)) context->deferred_frees.push_back(allocation);
  if (desc->freePolicy & ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE) {
    wait_until(context->progress, kForever, [&] { return !awaits_work(*allocation); });
  }
}

void zeMemGetAllocProperties(ze_context_handle_t handle, const void* pointer, ze_memory_allocation_properties_t* out,
                             ze_device_handle_t* device) {
  const auto allocation = find_allocation(*lookup<Context>(handle), pointer);
  cleared(out).type = ZE_MEMORY_TYPE_UNKNOWN;
  if (device) *device = allocation && allocation->device ? allocation->device->handle() : nullptr;
  if (!allocation || (allocation->origin == Origin::kReserved && allocation->mapped.empty())) return;
  out->type = allocation->origin == Origin::kImported ? static_cast<ze_memory_type_t>(SystemMemoryLink::kMemoryType)
                                                      : allocation->type;
  out->id = allocation->id;
  if (auto* link = chained<ze_external_memory_export_fd_t>(out->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD))
    link->fd = fcntl(file_of(*allocation), F_DUPFD_CLOEXEC, 0);
  out->pageSize = allocation->origin == Origin::kReserved ? kDevicePage : kHostPage;
}

void zeMemGetAddressRange(ze_context_handle_t handle, const void* pointer, void** base, size_t* size) {
  const auto allocation = require_allocation(*lookup<Context>(handle), pointer, 0);
  if (base) *base = allocation->base;
  if (size) *size = allocation->size;
}

void zeMemCloseIpcHandle(ze_context_handle_t handle, const void* pointer) {
  const auto allocation = require_allocation(*lookup<Context>(handle), pointer, 0);
  require(allocation->base == pointer && allocation->origin == Origin::kOpened);
  take_back(*allocation);
}

void zeContextMakeMemoryResident(ze_context_handle_t handle, ze_device_handle_t device, void* pointer, size_t size) {
  const auto context = lookup<Context>(handle);
  context->device(device);
  context->resident.insert(require_allocation(*context, pointer, size).get());
}

void zeContextEvictMemory(ze_context_handle_t handle, ze_device_handle_t device, void* pointer, size_t size) {
  const auto context = lookup<Context>(handle);
  context->device(device);
  context->resident.erase(require_allocation(*context, pointer, size).get());
}

}  // namespace calrun::ze_test
