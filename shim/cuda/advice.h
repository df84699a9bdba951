#pragma once

#include "protocol/cuda/api.h"

namespace calrun::shim::cuda {

// For managed memory that has just been allocated.
void forget_advice(CUdeviceptr start, size_t size);

}  // namespace calrun::shim::cuda
