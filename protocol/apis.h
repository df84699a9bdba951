#pragma once

#include "protocol/cuda/descriptor.h"
#include "protocol/level_zero/descriptor.h"
#include "protocol/opencl/descriptor.h"

namespace calrun {

// The slowest to start comes last.
inline constexpr std::array kApis = {&cuda::kDescriptor, &level_zero::kDescriptor, &opencl::kDescriptor};

}  // namespace calrun
