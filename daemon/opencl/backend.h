#pragma once

#include "daemon/worker/backend.h"

namespace calrun::worker::opencl {

std::unique_ptr<Backend> make_backend(WorkerCounters& counters);

}  // namespace calrun::worker::opencl
