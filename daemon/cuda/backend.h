#pragma once

#include "daemon/worker/backend.h"
#include "daemon/worker/print_desk.h"

namespace calrun::worker::cuda {

std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk);

}  // namespace calrun::worker::cuda
