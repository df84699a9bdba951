#pragma once

// The front is the library that is preloaded and registered as an ICD. It has no constructors and needs only libc, so
// it costs next to nothing in programs that never use OpenCL. The first call loads the shim proper.

#include "protocol/opencl/result.h"
#include "shim/core/shim_loader.h"

namespace calrun::shim::opencl {

// Null if the shim cannot be loaded, which has then been said once.
inline const cl_icd_dispatch* dispatch_table() { return shim_table<cl_icd_dispatch>("calrun_opencl_table"); }

template <class Result>
Result unavailable(cl_int* errcode_ret) {
  return calrun::opencl::failed<Result>(CL_PLATFORM_NOT_FOUND_KHR, errcode_ret);
}

}  // namespace calrun::shim::opencl
