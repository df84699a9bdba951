#pragma once

#include <string>
#include <vector>

#include "generated/level_zero/driver.h"
#include "generated/level_zero/ops.h"
#include "protocol/level_zero/descriptor.h"
#include "protocol/level_zero/wire_types.h"

namespace calrun::worker::level_zero {

using namespace calrun::level_zero;

// The system's loader, which is loaded on first use. Without one, every function fails as not supported.
const Driver& driver();

// A vendor's function goes past the loader, which may have put handles of its own in place of the driver's.
enum class HandleType : uint32_t { kDriver, kDevice, kContext };
void* drivers_own(HandleType type, void* handle);
template <class Handle>
Handle drivers_own(HandleType type, Handle handle) {
  return static_cast<Handle>(drivers_own(type, static_cast<void*>(handle)));
}

// Throws the driver's failure if it has no function of that name.
void* vendors_function(ze_driver_handle_t of_driver, const char* name);
#define CALRUN_VENDORS(of_driver, name) reinterpret_cast<decltype(&::name)>(vendors_function(of_driver, #name))

}  // namespace calrun::worker::level_zero
