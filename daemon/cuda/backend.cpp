#include "daemon/cuda/backend.h"

#include "daemon/cuda/client.h"
#include "daemon/worker/simple_backend.h"
#include "generated/cuda/ops.h"

namespace calrun::worker::cuda {

std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk) {
  return std::make_unique<SimpleBackend<Api::kCuda, Machine, Client, kOpNames>>(counters, print_desk);
}

}  // namespace calrun::worker::cuda
