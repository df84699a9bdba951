#pragma once

// Extension functions are each platform's own. Those in driver() find the platform from their arguments.

#include "daemon/opencl/driver.h"

namespace calrun::worker::opencl {

void route_extensions(Driver& functions);
// Call it for each platform, before any client is served.
void adopt_extensions_of(cl_platform_id platform, const std::vector<cl_device_id>& devices);
ExtensionForm form_of_extension_function(cl_platform_id platform, const std::string& name);

}  // namespace calrun::worker::opencl
