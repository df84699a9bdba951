#pragma once

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {

// A hold whose end has the reaper call `release`.
std::shared_ptr<void> released_later(DriverState& driver_state, RealContext context, std::function<void()> release);

// Has `enqueue` put work on a stream of the worker's own, and waits for that. Any thread may call these.
CUresult run_on_own_stream(CUcontext context, const std::function<CUresult(CUstream)>& enqueue);
bool clear_memory(CUcontext context, CUdeviceptr start, size_t size);

// For the reaper: the driver may give their memory to another client.
void clear_and_destroy(CUarray array);
void clear_and_destroy(CUmipmappedArray array);

}  // namespace calrun::worker::cuda
