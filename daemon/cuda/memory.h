#pragma once

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// A hold whose end has the reaper call `release`.
std::shared_ptr<void> released_later(DriverState& driver_state, RealContext context, std::function<void()> release);

// For the reaper: the driver may give their memory to another client.
void clear_and_destroy(CUarray array);
void clear_and_destroy(CUmipmappedArray array);

}  // namespace calrun::worker::cuda
