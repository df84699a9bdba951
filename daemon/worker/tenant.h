#pragma once

#include "daemon/worker/memory_cache.h"

namespace calrun::worker {

// What a worker's clients share, whatever the API.
struct Site {
  Site(WorkerCounters& its_counters, Accounts& all_accounts, size_t cache_bytes)
      : counters(its_counters), accounts(all_accounts), roster(counters, accounts), cache(cache_bytes) {}

  WorkerCounters& counters;
  Accounts& accounts;
  Roster roster;
  MemoryCache cache;
  // For a profiler, if the build asks for that. It is called before each command, and what it returns is held until
  // after.
  std::shared_ptr<void> (*mark_command)(pid_t client, const char* command) = nullptr;
};

// A client as operators see and limit it: its devices, memory, turns and figures. For the session's thread only.
class Tenant {
 public:
  // Device memory that counts for the client and its workload while any copy lives. None may outlive the tenant.
  using Charge = std::shared_ptr<void>;

  Tenant(Site& its_site, ClientRecord& its_record, SessionLayout& layout)
      : site(its_site),
        record(its_record),
        turns(record),
        layout_(layout),
        account_(site.accounts.at(record.account)) {}
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  ~Tenant();

  // Those of `visible` that its terms give it. Throws Unmet.
  std::vector<SharedDevice*> admit(std::vector<SharedDevice*> visible);
  SharedDevice& use(SharedDevice& device);

  // Throws `out_of_memory` as a Failure if that would take the workload past its limit.
  Charge charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory);
  // What memory queries are to say in place of these.
  uint64_t total_within_limit(uint64_t total) const { return std::min(total, limit_); }
  uint64_t free_within_limit(uint64_t free) const { return std::min(free, limit_ - std::min(limit_, account_.load())); }

  std::optional<MemoryCache::Piece> take_cached(const MemoryCache::Class& kind);
  void cache(const MemoryCache::Class& kind, MemoryCache::Piece piece) {
    site.cache.keep(kind, std::move(piece), this);
  }

  Site& site;
  ClientRecord& record;
  Turns turns;

 private:
  bool try_to_book(uint64_t bytes);

  SessionLayout& layout_;
  std::atomic<uint64_t>& account_;
  uint64_t limit_ = UINT64_MAX;
  // So that a program which asks for a device again is given the same.
  std::vector<SharedDevice*> asked_;
  std::vector<SharedDevice*> admitted_;
};

}  // namespace calrun::worker
