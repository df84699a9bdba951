#pragma once

#include "shim/opencl/objects.h"

namespace calrun::shim::opencl {

// Whether the driver would withhold its kernels' argument information, had calrun not asked for that.
bool hides_argument_info(const _cl_program& program);

}  // namespace calrun::shim::opencl
