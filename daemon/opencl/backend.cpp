#include "daemon/opencl/backend.h"

#include "daemon/opencl/client.h"
#include "daemon/worker/simple_backend.h"
#include "generated/opencl/ops.h"

namespace calrun::worker::opencl {

std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk) {
  return std::make_unique<SimpleBackend<Api::kOpenCl, Platforms, Client, kOpNames>>(counters, print_desk);
}

}  // namespace calrun::worker::opencl
