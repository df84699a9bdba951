#include "daemon/supervisor/status.h"

#include <nlohmann/json.hpp>

#include "daemon/supervisor/workers.h"
#include "protocol/files.h"

namespace calrun::supervisor {
namespace {

using nlohmann::json;

std::string_view state_of(const WorkerProcess& worker) {
  return worker.counters().is_spent ? "faulted" : Workers::is_stuck(worker) ? "stuck" : "serving";
}

// What of its key differs from that of some other worker of its API.
std::set<std::string> reasons_for(const WorkerProcess& worker, const std::list<WorkerProcess>& all) {
  std::set<std::string> reasons;
  const WorkerKey& own = worker.key();
  for (const WorkerProcess& other : all) {
    if (&other == &worker || other.is_stopping()) continue;
    const WorkerKey& theirs = other.key();
    if (own.api != theirs.api || own == theirs) {
      reasons.insert(own == theirs ? "state" : "api");
      continue;
    }
    if (own.group != theirs.group) reasons.insert("group");
    Environment differing;
    std::set_symmetric_difference(own.driver_settings.begin(), own.driver_settings.end(),
                                  theirs.driver_settings.begin(), theirs.driver_settings.end(),
                                  std::inserter(differing, differing.end()));
    for (const auto& [name, value] : differing) reasons.insert(name);
  }
  return reasons;
}

template <size_t Size>
std::string text_in(const std::array<char, Size>& letters) {
  return {letters.data(), strnlen(letters.data(), Size)};
}

json describe_devices(const WorkerCounters& counters) {
  json devices = json::array();
  for (size_t index = 0; index < std::min<size_t>(counters.known_devices, counters.devices.size()); ++index) {
    const DeviceRecord& device = counters.devices.at(index);
    devices.push_back({{"index", index},
                       {"name", text_in(device.name)},
                       {"compute_mode", text_in(device.compute_mode)},
                       {"memory_total", device.total_memory},
                       {"memory_held", device.held_memory.load()},
                       {"memory_cached", device.cached_memory.load()}});
  }
  return devices;
}

json describe_client(const Peer& peer) {
  const ClientRecord& record = peer.worker->counters().clients.at(peer.seat);
  const Terms& terms = peer.hello->terms;
  json devices = json::array();
  for (size_t index = 0; index < peer.worker->counters().devices.size(); ++index) {
    if ((record.devices.get() >> index & 1) != 0) devices.push_back(index);
  }
  return {{"pid", peer.pid},
          {"session", peer.seat},
          {"command", command_of(peer.pid)},
          {"rank", terms.rank >= 0 ? json(terms.rank) : json()},
          {"group", peer.hello->key.group},
          {"priority", kPriorityNames.at(static_cast<size_t>(terms.priority))},
          {"devices", devices},
          {"memory", record.memory.get()},
          {"workload", peer.hello->workload},
          {"workload_memory", peer.worker->memory_of_workload(peer.seat)},
          {"memory_limit", record.memory_limit.get() != 0 ? json(record.memory_limit.get()) : json()},
          {"launches", record.launches.get()},
          {"bytes_moved", record.bytes_moved.get()},
          {"waits", record.waits.get()},
          {"program_cache_hits", record.program_cache_hits.get()},
          {"memory_cache_hits", record.memory_cache_hits.get()}};
}

json describe(const WorkerProcess& worker, const std::list<WorkerProcess>& all, const Peers& peers) {
  json clients = json::array();
  for (const Peer& peer : peers) {
    if (peer.worker == &worker) clients.push_back(describe_client(peer));
  }
  return {{"pid", worker.pid()},
          {"api", name_of(worker.key().api)},
          {"group", worker.key().group},
          {"driver_settings", worker.key().driver_settings},
          {"separate_by", reasons_for(worker, all)},
          {"state", state_of(worker)},
          {"contexts_created", worker.counters().contexts_created.load()},
          {"sessions", worker.sessions()},
          {"devices", describe_devices(worker.counters())},
          {"clients", clients}};
}

}  // namespace

std::string describe_service(const std::string& socket_path, const std::list<WorkerProcess>& workers,
                             const Peers& peers) {
  json described = json::array();
  for (const WorkerProcess& worker : workers) {
    if (!worker.is_stopping()) described.push_back(describe(worker, workers, peers));
  }
  const json status = {{"pid", getpid()}, {"socket", socket_path}, {"version", kRelease}, {"workers", described}};
  return status.dump(-1, ' ', true, json::error_handler_t::replace);
}

}  // namespace calrun::supervisor
