#include "daemon/level_zero/movable_allocation.h"

#include "generated/level_zero/handlers.h"
#include "generated/level_zero/ops.h"
#include "protocol/base/rounding.h"

namespace calrun::worker::level_zero {
namespace {

template <class Append>
ze_result_t run_on_own_list(ze_context_handle_t context, ze_device_handle_t device, const Append& append) {
  auto description = tagged<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  description.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
  ze_command_list_handle_t list = nullptr;
  if (const ze_result_t status = driver().zeCommandListCreateImmediate(context, device, &description, &list))
    return status;
  const ze_result_t status = append(list);
  driver().zeCommandListDestroy(list);
  return status;
}

}  // namespace

bool clear_memory(ze_context_handle_t context, ze_device_handle_t device, void* start, size_t size) {
  const uint8_t zero = 0;
  return run_on_own_list(context, device, [&](auto* list) {
           return driver().zeCommandListAppendMemoryFill(list, start, &zero, 1, size, nullptr, 0, nullptr);
         }) == ZE_RESULT_SUCCESS;
}

std::shared_ptr<MovableMemory> MovableAllocation::make(Client& client, ze_context_handle_t real_context,
                                                       ze_device_handle_t device, size_t size, size_t alignment) {
  auto properties = tagged<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  size_t unit = 0;
  // What the driver would reject is left to it.
  if (driver().zeDeviceGetProperties(device, &properties) != ZE_RESULT_SUCCESS || size > properties.maxMemAllocSize ||
      driver().zeVirtualMemQueryPageSize(real_context, device, size, &unit) != ZE_RESULT_SUCCESS || unit == 0 ||
      alignment > unit || std::popcount(alignment) > 1)
    return nullptr;
  auto made = std::make_unique<MovableAllocation>(client, real_context, device, rounded_up(size, unit));
  try {
    made->map();
  } catch (const Failure& failure) {
    if (client.is_want_of_memory(failure.status)) throw;
    return nullptr;
  }
  return {made.release(),
          [&reaper = client.driver_state.reaper](MovableMemory* freed) { reaper.add([freed] { delete freed; }); }};
}

MovableAllocation::~MovableAllocation() {
  unmap();
  if (start != 0) driver().zeVirtualMemFree(context_, at(0), size);
}

void MovableAllocation::map() {
  if (start == 0) start = number_of(ask<void*>(driver().zeVirtualMemReserve, context_, nullptr, size));
  auto description = tagged<ze_physical_mem_desc_t>(ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
  description.size = size;
  auto* physical = ask<ze_physical_mem_handle_t>(driver().zePhysicalMemCreate, context_, device_, &description);
  if (const ze_result_t status =
          driver().zeVirtualMemMap(context_, at(0), size, physical, 0, ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE)) {
    driver().zePhysicalMemDestroy(context_, physical);
    throw Failure(status);
  }
  physical_ = physical;
  for (ze_device_handle_t user : resident_on) check(driver().zeContextMakeMemoryResident(context_, user, at(0), size));
}

void MovableAllocation::unmap() noexcept {
  if (physical_ == nullptr) return;
  if (state_.has_had_queue) clear_memory(context_, device_, at(0), size);
  for (ze_device_handle_t user : resident_on) driver().zeContextEvictMemory(context_, user, at(0), size);
  driver().zeVirtualMemUnmap(context_, at(0), size);
  driver().zePhysicalMemDestroy(context_, std::exchange(physical_, nullptr));
}

void MovableAllocation::copy(void* target, const void* source, size_t bytes) const {
  check(run_on_own_list(context_, device_, [&](auto* list) {
    return driver().zeCommandListAppendMemoryCopy(list, target, source, bytes, nullptr, 0, nullptr);
  }));
}

void before::zeContextMakeMemoryResident(Client& client, ze_device_handle_t device, void* start) {
  if (MovableAllocation* movable = movable_of(client.objects.range_at(number_of(start))))
    movable->resident_on.insert(device);
}

bool Client::needs_device(uint16_t op) const {
  switch (static_cast<Op>(op)) {
    case Op::kAwait:
    case Op::kQuery:
    case Op::zeMemFreeExt:
    case Op::zeDeviceGetProperties:
    case Op::zeDeviceGetMemoryProperties:
    case Op::zeDeviceGetStatus:
    case Op::zeContextGetStatus:
      return false;
    default:
      return true;
  }
}

Holdings Client::holdings() {
  // Intel's driver keeps pointers to the physical memory that a list's commands name.
  std::set<uint64_t> recorded;
  for (auto* handle : all<ze_command_list_handle_t>()) {
    if (get(handle).state) recorded.insert(list(handle)->movable_ranges.begin(), list(handle)->movable_ranges.end());
  }
  bool is_any_recorded = false;
  Holdings found = holdings_among_ranges(objects, [&](const Range& range) {
    is_any_recorded = is_any_recorded || recorded.contains(range.serial);
    return recorded.contains(range.serial);
  });
  if (is_any_recorded) found.staying.insert("allocations that a recorded command list names");
  if (!all<ze_image_handle_t>().empty()) found.staying.insert("images");
  return found;
}

// It does so for a kernel's arguments too.
void Client::note_restored() {
  for (auto* kernel : all<ze_kernel_handle_t>()) {
    if (!get(kernel).state) continue;
    for (const auto& [index, address] : state_of<MovableArguments>(kernel)) {
      if (objects.range_at(address) == nullptr) continue;
      // It would take the same address for no change.
      for (const uint64_t value : {uint64_t{0}, address})
        driver().zeKernelSetArgumentValue(kernel, index, sizeof value, &value);
    }
  }
}

}  // namespace calrun::worker::level_zero
