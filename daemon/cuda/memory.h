#pragma once

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// A hold whose end has the reaper call `release`.
std::shared_ptr<void> released_later(DriverState& driver_state, RealContext context, std::function<void()> release);

}  // namespace calrun::worker::cuda
