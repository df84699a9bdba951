// The functions that programs look up in Intel's driver.

#include "protocol/level_zero/intel.h"

#include "tests/level_zero/driver/calls.h"
#include "tests/level_zero/driver/commands.h"

namespace calrun::ze_test {
namespace {

struct ImportedPointers : std::map<const std::byte*, size_t> {
  iterator holding(const void* address) {
    auto after = upper_bound(static_cast<const std::byte*>(address));
    require(after != begin() && std::prev(after)->first + std::prev(after)->second > address);
    return --after;
  }
};

void give_version(ze_driver_handle_t handle, char* room, size_t* size) {
  lookup<Driver>(handle);
  const std::string_view version = "1.10.33276+4";
  *size == 0 ? *size = version.size() : version.copy(room, *size);
}

void create_counter(ze_context_handle_t context, ze_device_handle_t device, const zex_counter_based_event_desc_t* desc,
                    ze_event_handle_t* out) {
  constexpr uint32_t kHostVisible = 4;
  constexpr uint32_t kTimestamps = 16;
  const auto pool = std::make_shared<EventPool>();
  pool->context = lookup<Context>(context);
  pool->context->device(device);
  pool->flags = (desc->flags & kHostVisible ? ZE_EVENT_POOL_FLAG_HOST_VISIBLE : 0) |
                (desc->flags & kTimestamps ? ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP : 0);
  pool->is_counter_based = true;
  pool->capacity = 1;
  *out = create_event(pool, {ZE_STRUCTURE_TYPE_EVENT_DESC, nullptr, 0, desc->signalScope, desc->waitScope});
}

void import_pointer(ze_driver_handle_t handle, void* start, size_t size) {
  lookup<Driver>(handle);
  require(start && size);
  the<ImportedPointers>().emplace(static_cast<std::byte*>(start), size);
}

void release_pointer(ze_driver_handle_t handle, void* pointer) {
  lookup<Driver>(handle);
  the<ImportedPointers>().erase(the<ImportedPointers>().holding(pointer));
}

void find_base(ze_driver_handle_t handle, void* pointer, void** out) {
  lookup<Driver>(handle);
  const std::byte* base = the<ImportedPointers>().holding(pointer)->first;
  if (out) *out = const_cast<std::byte*>(base);
}

void get_parts(ze_context_handle_t context, const void* pointer, uint32_t* count, ze_ipc_mem_handle_t* out) {
  if (wanted(count, out, 1)) ze_test::zeMemGetIpcHandle(context, pointer, out);
}

void open_parts(ze_context_handle_t context, ze_device_handle_t device, uint32_t count, ze_ipc_mem_handle_t* handles,
                ze_ipc_memory_flags_t flags, void** out) {
  require(count == 1);
  ze_test::zeMemOpenIpcHandle(context, device, *handles, flags, out);
}

template <auto kFunction, typename... Parameters>
void* entry_to(void (* /*types*/)(Parameters...)) {
  return reinterpret_cast<void*>(+[](Parameters... arguments) {
    try {
      const Call call("zex");
      kFunction(arguments...);
      return ZE_RESULT_SUCCESS;
    } catch (...) {
      return current_failure();
    }
  });
}

template <auto kFunction>
void* const kEntry = entry_to<kFunction>(kFunction);

}  // namespace

void zeDriverGetExtensionFunctionAddress(ze_driver_handle_t handle, const char* name, void** out) {
  const std::map<std::string_view, void*> functions = {{"zeIntelGetDriverVersionString", kEntry<give_version>},
                                                       {"zexCounterBasedEventCreate2", kEntry<create_counter>},
                                                       {"zexDriverImportExternalPointer", kEntry<import_pointer>},
                                                       {"zexDriverReleaseImportedPointer", kEntry<release_pointer>},
                                                       {"zexDriverGetHostPointerBaseAddress", kEntry<find_base>},
                                                       {"zexMemGetIpcHandles", kEntry<get_parts>},
                                                       {"zexMemOpenIpcHandles", kEntry<open_parts>}};
  require(lookup<Driver>(handle)->identity.is_card() && functions.contains(name));
  *out = functions.at(name);
}

}  // namespace calrun::ze_test
