// calrun-worker, started by the supervisor: the worker's core together with the API that it is to serve.

#include <malloc.h>

#include "daemon/common/programs.h"
#include "daemon/opencl/backend.h"
#include "daemon/worker/own_addresses.h"
#include "daemon/worker/reception.h"
#include "daemon/worker_malloc.h"
#include "protocol/log.h"

#ifdef CALRUN_NVTX
#include "daemon/worker/nvtx_ranges.h"
#endif
#ifdef CALRUN_CUDA
#include "daemon/cuda/backend.h"
#endif
#ifdef CALRUN_LEVEL_ZERO
#include "daemon/level_zero/backend.h"
#endif

namespace calrun::worker {
namespace {

std::unique_ptr<Backend> backend_named(std::string_view api, WorkerCounters& counters, PrintDesk& print_desk) {
  if (api == name_of(Api::kOpenCl)) return opencl::make_backend(counters, print_desk);
#ifdef CALRUN_CUDA
  if (api == name_of(Api::kCuda)) return cuda::make_backend(counters, print_desk);
#endif
#ifdef CALRUN_LEVEL_ZERO
  if (api == name_of(Api::kLevelZero)) return level_zero::make_backend(counters, print_desk);
#endif
  throw Error(text("this build does not serve the API '{}'", api));
}

}  // namespace
}  // namespace calrun::worker

int main(int count, char** arguments) {
  using namespace calrun;
#ifdef CALRUN_LEVEL_ZERO
  if (count > 1 && arguments[1] == worker::level_zero::kCountDevices) _exit(worker::level_zero::count_devices());
#endif
  worker::move_away_from_clients_addresses();
  // Left to itself, glibc raises this after each large free, and would keep hundreds of megabytes of former clients'.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  // No real driver of the other APIs has been measured with it.
  if (count > 1 && arguments[1] == name_of(Api::kOpenCl)) worker::reuse_small_blocks();
  // Every way out is _exit: sessions may still be inside a driver, whose destructors must not run under them.
  std::unique_ptr<SharedMemory> counters;
  std::unique_ptr<SharedMemory> policy_page;
  std::unique_ptr<worker::Site> site;
  std::unique_ptr<worker::PrintDesk> print_desk;
  std::unique_ptr<worker::Backend> backend;
  try {
    const Settings settings = read_settings(current_environment());
    log::configure(settings, "worker");
    counters = std::make_unique<SharedMemory>(Descriptor(kInheritedCounters), sizeof(WorkerCounters));
    policy_page = std::make_unique<SharedMemory>(Descriptor(kInheritedPolicy), policy::kBytesBeforeSlots);
    site = std::make_unique<worker::Site>(counters->as<WorkerCounters>(), policy_page->as<policy::Page>(),
                                          settings.memory_cache.bytes);
#ifdef CALRUN_NVTX
    site->mark_command = worker::open_nvtx_range;
#endif
    print_desk = std::make_unique<worker::PrintDesk>();
    backend = worker::backend_named(count > 1 ? arguments[1] : "", counters->as<WorkerCounters>(), *print_desk);
    // Drivers run linkers and the like.
    fcntl(kInheritedSocket, F_SETFD, FD_CLOEXEC);
    worker::receive_clients(Descriptor(kInheritedSocket), *backend, *site);
  } catch (const std::exception& error) {
    log::critical("{}", error.what());
    _exit(EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}
