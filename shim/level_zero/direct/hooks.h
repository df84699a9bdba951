#pragma once

// The hooks that protocol/level_zero/spec.toml names. Each makes the loader's call, and may throw a Failure in its
// place.

#include "protocol/level_zero/image_layout.h"
#include "shim/direct/client.h"
#include "shim/level_zero/entry.h"

namespace calrun::shim::level_zero::hook {

using Call = VendorCall<ze_result_t>;

// process.cpp
ze_result_t start(Call call);
ze_result_t list_drivers(Call call, uint32_t* count, ze_driver_handle_t* drivers);
ze_result_t list_devices(Call call, ze_driver_handle_t driver, uint32_t* count, ze_device_handle_t* devices);
ze_result_t describe_device(Call call, ze_device_properties_t* properties);
ze_result_t describe_memories(Call call, uint32_t* count, ze_device_memory_properties_t* memories);
ze_result_t report_memory(Call call, zes_mem_state_t* state);
ze_result_t create_context(Call call);
ze_result_t destroy_context(Call call, ze_context_handle_t context);

// memory_hooks.cpp
ze_result_t allocate(Call call, ze_context_handle_t context, ze_device_handle_t device, size_t size, void** start);
ze_result_t allocate(Call call, ze_context_handle_t context, ze_device_handle_t device,
                     const ze_image_desc_t* description, ze_image_handle_t* image);
ze_result_t allocate(Call call, ze_context_handle_t context, ze_device_handle_t device,
                     const ze_physical_mem_desc_t* description, ze_physical_mem_handle_t* memory);
ze_result_t free(Call call, const void* start);
ze_result_t destroy(Call call, const void* object);

// work_hooks.cpp
ze_result_t create_queue(Call call, ze_device_handle_t device, ze_command_queue_handle_t* queue);
ze_result_t create_list(Call call, ze_device_handle_t device, ze_command_list_handle_t* list,
                        ze_context_handle_t context_if_immediate = nullptr);
ze_result_t reset_list(Call call, ze_command_list_handle_t list);
ze_result_t destroy_lane(Call call, const void* queue_or_list);
ze_result_t launch(Call call, ze_command_list_handle_t list, ze_kernel_handle_t kernel = nullptr);
ze_result_t copy(Call call, ze_command_list_handle_t list, size_t bytes);
inline ze_result_t copy(Call call, ze_command_list_handle_t list, const ze_copy_region_t* region) {
  return copy(call, list, region != nullptr ? bytes_in(region) : 0);
}
ze_result_t execute(Call call, ze_command_queue_handle_t queue, uint32_t count, ze_command_list_handle_t* lists);
ze_result_t wait(Call call, uint64_t nanoseconds);

}  // namespace calrun::shim::level_zero::hook
