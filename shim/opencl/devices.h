#pragma once

#include <vector>

#include "protocol/opencl/api.h"

namespace calrun::shim::opencl {

// A null platform is the loader's default. Throws CL_DEVICE_NOT_FOUND rather than return none.
std::vector<cl_device_id> devices_of(cl_platform_id platform, cl_device_type type);

}  // namespace calrun::shim::opencl
