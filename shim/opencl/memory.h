#pragma once

#include "shim/opencl/objects.h"

namespace calrun::shim::opencl {

// Made on first use: most objects need none.
MemoryRemains& remains_of(_cl_mem& memory);

}  // namespace calrun::shim::opencl
