#include "daemon/worker/tenant.h"

#include "protocol/log.h"

namespace calrun::worker {

Tenant::~Tenant() {
  site.cache.hand_over(this);
  site.roster.forget(record);
}

std::vector<SharedDevice*> Tenant::admit(std::vector<SharedDevice*> visible) {
  if (!admitted_.empty() && visible == asked_) return admitted_;
  admitted_ = site.roster.choose(record, visible);
  asked_ = std::move(visible);
  if (record.terms.memory_limit && !admitted_.empty()) {
    limit_ = record.terms.memory_limit.of(admitted_.front()->facts.total_memory);
    record.memory_limit.set(limit_);
  }
  return admitted_;
}

SharedDevice& Tenant::use(SharedDevice& device) {
  if ((record.devices.get() & device.bit) != 0) return device;
  record.devices.set(record.devices.get() | device.bit);
  layout_.numa_nodes |= device.node_bit;
  if (!device.has_been_used.test_and_set() && log::enabled(Verbosity::kInfo)) {
    log::info("worker {} uses {}: compute mode {}, {} of {} free", getpid(), device.facts.name,
              device.facts.compute_mode, describe_bytes(device.free_memory().value_or(0)),
              describe_bytes(device.facts.total_memory));
  }
  return device;
}

bool Tenant::try_to_book(uint64_t bytes) {
  uint64_t held = account_.load();
  do {
    if (record.terms.memory_limit && bytes > limit_ - std::min(limit_, held)) return false;
  } while (!account_.compare_exchange_weak(held, held + bytes));
  return true;
}

Tenant::Charge Tenant::charge(SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
  using namespace std::chrono_literals;
  // Another process of the workload may just have freed or ended, and its session be about to see that.
  const bool may_fit = bytes <= limit_ - std::min(limit_, record.memory.get());
  for (auto waited = 0ms; !try_to_book(bytes); waited += 1ms) {
    if (!may_fit || waited == 100ms) {
      log::info("process {} is refused {}: its workload holds {} of its limit of {}", record.pid.load(),
                describe_bytes(bytes), describe_bytes(account_), describe_bytes(limit_));
      throw Failure(out_of_memory);
    }
    std::this_thread::sleep_for(1ms);
  }
  record.memory.add(bytes);
  use(device).record.held_memory += bytes;
  return {this, [&device, bytes](Tenant* self) {
            device.record.held_memory -= bytes;
            self->record.memory.set(self->record.memory.get() - bytes);
            self->account_ -= bytes;
          }};
}

std::optional<MemoryCache::Piece> Tenant::take_cached(const MemoryCache::Class& kind) {
  // After a fault, the driver is to say so.
  if (!site.cache.wants(kind.size) || site.counters.is_spent) return std::nullopt;
  std::optional<MemoryCache::Piece> piece = site.cache.take(kind, this);
  if (piece) record.memory_cache_hits.add();
  return piece;
}

}  // namespace calrun::worker
