#pragma once

// A capability is advertised only if it works through the service.

#include <string>
#include <vector>

#include "protocol/opencl/api.h"

namespace calrun::shim::opencl {

// The driver's list, without the extensions that calrun does not forward or does not know.
std::string forwarded_extensions(const std::string& list);
std::vector<cl_name_version> forwarded_extensions(std::vector<cl_name_version> list);

}  // namespace calrun::shim::opencl
