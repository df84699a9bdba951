#include "daemon/supervisor/status.h"

#include <nlohmann/json.hpp>

#include "daemon/supervisor/workers.h"
#include "protocol/base/files.h"

namespace calrun::supervisor {
namespace {

using nlohmann::json;
using policy::text_in;

std::string_view state_of(const WorkerProcess& worker) {
  return worker.counters().is_poisoned ? "faulted" : Workers::is_stuck(worker) ? "stuck" : "serving";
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
    if (own.traits.stack_limit != theirs.traits.stack_limit) reasons.insert("stack_limit");
    if (own.traits.niceness != theirs.traits.niceness) reasons.insert("niceness");
    Environment differing;
    std::set_symmetric_difference(own.driver_settings.begin(), own.driver_settings.end(),
                                  theirs.driver_settings.begin(), theirs.driver_settings.end(),
                                  std::inserter(differing, differing.end()));
    for (const auto& [name, value] : differing) reasons.insert(name);
  }
  return reasons;
}

// `held` and `cached` take a device's index in the page.
template <class Held, class Cached>
json describe_devices(const policy::Page& page, const policy::DeviceList& list, const Held& held,
                      const Cached& cached) {
  json devices = json::array();
  for (const size_t listed : list.get()) {
    const size_t index = listed % page.devices.size();
    const policy::DeviceRecord& device = page.devices[index];
    devices.push_back({{"index", devices.size()},
                       {"name", text_in(device.name)},
                       {"compute_mode", text_in(device.compute_mode)},
                       {"memory_total", device.total_memory},
                       {"memory_held", held(index)},
                       {"memory_cached", cached(index)}});
  }
  return devices;
}

json describe_client(policy::Page& page, const Peer& peer, const policy::DeviceList& list) {
  const policy::ClientRecord& record = peer.slot ? *peer.slot : page.clients.at(peer.slot_index);
  const ClientPolicy& client_policy = peer.hello->client_policy;
  json devices = json::array();
  for (size_t position = 0; const size_t index : list.get()) {
    if ((record.devices >> index % page.devices.size() & 1) != 0) devices.push_back(position);
    ++position;
  }
  // Shared clients tell only of waits that are this long.
  constexpr int64_t kLongMilliseconds = 250;
  const int64_t since = record.waiting_since;
  const int64_t waited = since != 0 ? policy::coarse_milliseconds() - since : 0;
  const bool is_waiting = waited >= kLongMilliseconds;
  const std::string awaited = text_in(record.awaited);
  const uint64_t owned = record.memory;
  const uint64_t suspended = record.suspended_memory();
  return {{"pid", peer.pid},
          {"session", page.slot_of(record)},
          {"command", command_of(peer.pid)},
          {"route", kRouteNames.at(static_cast<size_t>(client_policy.route))},
          {"route_reason", peer.hello->reason},
          {"rank", client_policy.rank >= 0 ? json(client_policy.rank) : json()},
          {"group", peer.hello->key.group},
          {"priority", kPriorityNames.at(static_cast<size_t>(record.priority()))},
          {"devices", devices},
          {"memory", owned - std::min(owned, suspended)},
          {"suspended", record.residence.state != policy::Residence::kResident},
          {"host_memory", std::max(suspended, record.residence.host_memory.load())},
          {"survives_worker", peer.worker != nullptr && peer.worker->has_sound_copy(peer.slot_index)},
          {"device_seconds", static_cast<double>(record.device_time.total()) / 1e6},
          {"compute_limit", record.compute_limit() != 0 ? json(record.compute_limit()) : json()},
          {"workload", peer.hello->workload},
          {"workload_memory", page.memory_of_workload(record.account)},
          {"memory_limit", record.memory_limit() != 0 ? json(record.memory_limit()) : json()},
          {"launches", record.launches.get()},
          {"bytes_moved", record.bytes_moved.get()},
          {"waits", record.waits.get()},
          {"waiting_for", is_waiting ? json(awaited.empty() ? "the device" : awaited) : json()},
          {"waiting_seconds", is_waiting ? json(static_cast<double>(waited) / 1000) : json()},
          {"program_cache_hits", record.program_cache_hits.get()},
          {"memory_cache_hits", record.memory_cache_hits.get()}};
}

json describe(policy::Page& page, const WorkerProcess& worker, const std::list<WorkerProcess>& all,
              const Peers& peers) {
  const WorkerCounters& counters = worker.counters();
  json clients = json::array();
  for (const Peer& peer : peers) {
    if (peer.worker == &worker) clients.push_back(describe_client(page, peer, counters.devices));
  }
  const auto held = [&](size_t device) { return worker.memory_held_on(device); };
  const auto cached = [&](size_t device) { return counters.cached_memory[device].load(); };
  return {{"pid", worker.pid()},
          {"api", descriptor_of(worker.key().api).name},
          {"route", "shared"},
          {"group", worker.key().group},
          {"driver_settings", worker.key().driver_settings},
          {"separate_by", reasons_for(worker, all)},
          {"state", state_of(worker)},
          {"contexts_created", counters.contexts_created.load()},
          {"sessions", worker.sessions()},
          {"devices", describe_devices(page, counters.devices, held, cached)},
          {"clients", clients}};
}

// It has the driver, so it is listed as its own worker, and whatever reads the workers' clients sees it too.
json describe_direct(policy::Page& page, const Peer& peer) {
  const policy::ClientRecord& record = *peer.slot;
  const WorkerKey& key = peer.hello->key;
  const auto held = [&](size_t device) { return record.resident_on(device); };
  return {{"pid", peer.pid},
          {"api", descriptor_of(key.api).name},
          {"route", "direct"},
          {"group", key.group},
          {"driver_settings", key.driver_settings},
          {"separate_by", json::array({"route"})},
          {"state", "serving"},
          {"contexts_created", record.contexts_created.get()},
          {"sessions", 1},
          {"devices", describe_devices(page, record.known_devices, held, [](size_t /*device*/) { return 0; })},
          {"clients", json::array({describe_client(page, peer, record.known_devices)})}};
}

}  // namespace

std::string describe_service(const std::string& socket_path, policy::Page& page,
                             const std::list<WorkerProcess>& workers, const Peers& peers) {
  json described = json::array();
  for (const WorkerProcess& worker : workers) {
    if (!worker.is_stopping()) described.push_back(describe(page, worker, workers, peers));
  }
  for (const Peer& peer : peers) {
    if (peer.is_client() && peer.slot) described.push_back(describe_direct(page, peer));
  }
  const json status = {{"pid", getpid()}, {"socket", socket_path}, {"version", kRelease}, {"workers", described}};
  return status.dump(-1, ' ', true, json::error_handler_t::replace);
}

}  // namespace calrun::supervisor
