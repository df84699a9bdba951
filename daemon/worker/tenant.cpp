#include "daemon/worker/tenant.h"

#include "protocol/base/files.h"
#include "protocol/base/log.h"

namespace calrun::worker {
namespace {

uint64_t numa_bit_of(const std::string& bus_id) {
  if (bus_id.empty()) return 0;
  const std::string node = read_file(text("/sys/bus/pci/devices/{}/numa_node", lower_case(bus_id))).value_or("");
  const uint64_t number = parse_unsigned(trim(node)).value_or(UINT64_MAX);
  return number < 64 ? uint64_t{1} << number : 0;
}

}  // namespace

void Tenant::on_first_use(SharedDevice& device) {
  layout_.numa_nodes |= numa_bit_of(device.facts.bus_id);
  if (!device.has_been_used.test_and_set() && log::enabled(Verbosity::kInfo)) {
    log::info("worker {} uses {}: compute mode {}, {} of {} free", getpid(), device.facts.name,
              device.facts.compute_mode, describe_bytes(device.free_memory().value_or(0)),
              describe_bytes(device.facts.total_memory));
  }
}

std::optional<MemoryCache::Piece> Tenant::take_cached(const MemoryCache::Class& kind) {
  // After a fault, the driver is to say so.
  if (!worker.cache.wants(kind.size) || worker.counters.is_poisoned) return std::nullopt;
  std::optional<MemoryCache::Piece> piece = worker.cache.take(kind, this);
  if (piece) record.memory_cache_hits.add();
  return piece;
}

}  // namespace calrun::worker
