// calrun-worker, started by the supervisor: the worker's core together with the APIs that it serves.

#include "daemon/common/programs.h"
#include "daemon/opencl/backend.h"
#include "daemon/worker/reception.h"
#include "protocol/log.h"

int main() {
  using namespace calrun;
  // Every way out is _exit: sessions may still be inside a driver, whose destructors must not run under them.
  std::unique_ptr<SharedMemory> counters;
  std::unique_ptr<worker::PrintDesk> print_desk;
  worker::Backends backends;
  try {
    log::configure(read_settings(current_environment()), "worker");
    counters = std::make_unique<SharedMemory>(Descriptor(kInheritedCounters), sizeof(WorkerCounters));
    print_desk = std::make_unique<worker::PrintDesk>();
    backends[static_cast<size_t>(Api::kOpenCl)] =
        worker::opencl::make_backend(counters->as<WorkerCounters>(), *print_desk);
    // Drivers run linkers and the like.
    fcntl(kInheritedSocket, F_SETFD, FD_CLOEXEC);
    worker::receive_clients(Descriptor(kInheritedSocket), backends, counters->as<WorkerCounters>());
  } catch (const std::exception& error) {
    log::critical("{}", error.what());
    _exit(EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}
