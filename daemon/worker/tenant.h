#pragma once

#include "daemon/worker/memory_cache.h"
#include "daemon/worker/neighbours.h"
#include "daemon/worker/output_router.h"
#include "daemon/worker/thread_placement.h"
#include "protocol/policy/fault_attribution.h"
#include "protocol/policy/suspension.h"

namespace calrun::worker {

// What a worker's clients share, whatever the API.
struct WorkerState {
  WorkerState(WorkerCounters& its_counters, policy::Page& page, size_t cache_bytes)
      : counters(its_counters), registry(page, counters.devices), cache(cache_bytes, counters), neighbours(page) {}

  // Takes the worker out of service: its context will never work again. Returns who may be at fault.
  std::string note_fault() { return attribute_fault(counters, registry.page, getpid(), Fault::kOfDevice); }

  WorkerCounters& counters;
  policy::DeviceRegistry registry;
  MemoryCache cache;
  OutputRouter output_router;
  ThreadPlacement placement;
  Neighbours neighbours;
  // One client at a time is copied for its survival.
  std::mutex copying;
  // For a profiler, if the build asks for that. It is called before each command, and what it returns is held until
  // after.
  std::shared_ptr<void> (*mark_command)(pid_t client, const char* command) = nullptr;
};

// A tenant on the shared route, which also has the worker's memory cache. For the session's thread only.
class Tenant : public policy::Tenant {
 public:
  Tenant(WorkerState& its_worker, ClientRecord& its_record, SessionLayout& layout)
      : policy::Tenant(its_worker.registry, its_record), worker(its_worker), layout_(layout) {}
  ~Tenant() override { worker.cache.hand_over(this); }

  std::optional<MemoryCache::Piece> take_cached(const MemoryCache::Class& kind);
  void cache(const MemoryCache::Class& kind, MemoryCache::Piece piece) {
    worker.cache.keep(kind, std::move(piece), this);
  }

  WorkerState& worker;
  // The session's, from before the first command.
  policy::Suspension* suspension = nullptr;

 private:
  void on_first_use(SharedDevice& device) override;

  SessionLayout& layout_;
};

}  // namespace calrun::worker
