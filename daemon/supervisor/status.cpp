#include "daemon/supervisor/status.h"

#include <nlohmann/json.hpp>

#include "daemon/supervisor/processes.h"
#include "daemon/supervisor/workers.h"

namespace calrun::supervisor {
namespace {

using nlohmann::json;

json describe(const WorkerProcess& worker, const Peers& peers) {
  json clients = json::array();
  for (const Peer& peer : peers) {
    if (peer.worker == &worker) clients.push_back({{"pid", peer.pid}, {"command", command_of(peer.pid)}});
  }
  return {{"pid", worker.pid()},
          {"api", name_of(worker.key().api)},
          {"group", worker.key().group},
          {"driver_settings", worker.key().driver_settings},
          {"state", worker.counters().is_spent  ? "faulted"
                    : Workers::is_stuck(worker) ? "stuck"
                                                : "serving"},
          {"contexts_created", worker.counters().contexts_created.load()},
          {"sessions", worker.sessions()},
          {"clients", clients}};
}

}  // namespace

std::string describe_service(const std::string& socket_path, const std::list<WorkerProcess>& workers,
                             const Peers& peers) {
  json described = json::array();
  for (const WorkerProcess& worker : workers) {
    if (!worker.is_stopping()) described.push_back(describe(worker, peers));
  }
  const json status = {{"pid", getpid()}, {"socket", socket_path}, {"version", kRelease}, {"workers", described}};
  return status.dump(-1, ' ', true, json::error_handler_t::replace);
}

}  // namespace calrun::supervisor
