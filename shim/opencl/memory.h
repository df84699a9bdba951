#pragma once

#include "shim/opencl/objects.h"

namespace calrun::shim::opencl {

inline constexpr cl_mem_flags kHostAccessFlags = CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;

// Made on first use: most objects need none.
MemoryRemains& remains_of(_cl_mem& memory);

}  // namespace calrun::shim::opencl
