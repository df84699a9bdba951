// calrun-worker, started by the supervisor: the worker's core together with the API that it is to serve.

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "daemon/worker/own_addresses.h"
#include "daemon/worker/reception.h"
#include "generated/built_apis.h"
#include "protocol/base/log.h"
#include "protocol/ipc/programs.h"
#include "protocol/ipc/shared_memory.h"
#ifdef CALRUN_NVTX
#include "daemon/worker/nvtx_ranges.h"
#endif

namespace calrun::worker {

// Each is called before the worker has threads, so it may set its driver's variables.
#define CALRUN_DECLARE(api) \
  namespace api {           \
  Backend make_backend();   \
  }
CALRUN_FOR_EACH_BUILT_API(CALRUN_DECLARE)

namespace {

Backend backend_named(std::string_view name) {
#define CALRUN_CHOOSE(api) \
  if (name == calrun::api::kDescriptor.name) return api::make_backend();
  CALRUN_FOR_EACH_BUILT_API(CALRUN_CHOOSE)
  throw Error(text("this build does not serve the API '{}'", name));
}

}  // namespace
}  // namespace calrun::worker

int main(int count, char** arguments) {
  using namespace calrun;
  worker::move_away_from_clients_addresses();
  // Left to itself, glibc raises this after each large free, and would keep hundreds of megabytes of former clients'.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);

  // Every way out is _exit: sessions may still be inside a driver, whose destructors must not run under them.
  std::optional<SharedMemory> counters;
  std::optional<SharedMemory> policy_page;
  std::optional<worker::WorkerState> state;
  std::optional<worker::Backend> backend;
  try {
    const Settings settings = read_settings(current_environment());
    log::configure(settings, "worker");
    backend.emplace(worker::backend_named(count > 1 ? arguments[1] : ""));
    counters.emplace(Descriptor(kInheritedCounters), sizeof(WorkerCounters));
    policy_page.emplace(Descriptor(kInheritedPolicy), policy::kBytesBeforeSlots);
    state.emplace(counters->as<WorkerCounters>(), policy_page->as<policy::Page>(), settings.memory_cache.bytes);
#ifdef CALRUN_NVTX
    state->mark_command = worker::open_nvtx_range;
#endif
    state->output_router.take_over_stdout();
    // Drivers run linkers and the like.
    fcntl(kInheritedSocket, F_SETFD, FD_CLOEXEC);
    worker::receive_clients(Descriptor(kInheritedSocket), *backend, *state);
  } catch (const std::exception& error) {
    log::critical("{}", error.what());
    _exit(EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}
