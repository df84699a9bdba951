#pragma once

#include "protocol/cuda/api.h"

namespace calrun::shim::cuda {

// They have gone with their context.
void forget_events_of(CUcontext context);

}  // namespace calrun::shim::cuda
