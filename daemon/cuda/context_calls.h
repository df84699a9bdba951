#pragma once

#include "daemon/cuda/context.h"

namespace calrun::worker::cuda {

// Lets the real context reach its peer. That is never undone, because another client may rely on it.
CUresult reach_peer(const Context& context, CUcontext real_peer, unsigned flags = 0);

}  // namespace calrun::worker::cuda
