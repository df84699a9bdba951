#pragma once

#include "daemon/worker/backend.h"

namespace calrun::worker {

// Starts a session for each client that the supervisor sends, and stops it when its client goes.
// Returns when the supervisor and the last client have both gone.
void receive_clients(Descriptor supervisor, Backend& backend, WorkerState& worker);

}  // namespace calrun::worker
