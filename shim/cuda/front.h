#pragma once

// The front stands in as libcuda.so.1. It has no constructors and needs only libc, so it costs next to nothing in
// programs that never use CUDA. The first call loads the shim proper.

#include <cstddef>

#include "generated/cuda/table.h"
#include "shim/core/shim_loader.h"

namespace calrun::shim::cuda {

// Null if the shim cannot be loaded, which has then been said once.
inline const FunctionTable* dispatch_table() { return shim_table<FunctionTable>("calrun_cuda_table"); }

// Calls the function of that name in NVML.
using AskNvml = int (*)(const char* name, void* device, void* memory);

template <class Result>
Result unavailable(std::nullptr_t /*no_error_parameter*/) {
  return CUDA_ERROR_NO_DEVICE;
}

}  // namespace calrun::shim::cuda
