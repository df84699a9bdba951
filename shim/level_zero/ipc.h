#pragma once

#include "protocol/level_zero/api.h"

// Memory and events that other processes can open. Their descriptors are real ones of this process.

namespace calrun::shim::level_zero {

// The descriptor is the application's to close.
int export_memory(ze_context_handle_t context, const void* address, ze_external_memory_type_flags_t type);
void* import_memory(ze_context_handle_t context, ze_device_handle_t device, const ze_external_memory_import_fd_t& link,
                    size_t size);

// Closes the descriptors of its handles, as the driver does. Call it before the allocation or pool ends, when no other
// can have its address yet.
void close_exports_of(const void* owner);

}  // namespace calrun::shim::level_zero
