#pragma once

#include "daemon/supervisor/peer.h"

namespace calrun::supervisor {

// As JSON text. Its fields are a promise to users: docs/monitoring.md lists them.
std::string describe_service(const std::string& socket_path, policy::Page& page,
                             const std::list<WorkerProcess>& workers, const Peers& peers);

}  // namespace calrun::supervisor
