#pragma once

#include <list>
#include <optional>

#include "daemon/supervisor/helpers.h"
#include "daemon/supervisor/worker_process.h"

namespace calrun::supervisor {

// Whoever is connected to the service's socket.
struct Peer {
  Peer(EventLoop& loop, Descriptor connection) : socket(loop, std::move(connection)), patience(loop) {}

  bool is_client() const { return hello.has_value(); }
  bool is_direct() const { return hello && hello->client_policy.route == Route::kDirect; }
  // For a worker, or for MPS.
  bool is_waiting() const { return is_client() && worker == nullptr && !slot; }

  DescriptorWatch socket;
  Timer patience;
  // 0 for a process in another pid namespace.
  pid_t pid = 0;
  // When its request came.
  std::optional<Clock::time_point> arrival;
  std::optional<Hello> hello;
  // Null for a direct client, and while a client waits for one.
  WorkerProcess* worker = nullptr;
  WorkerProcess::SlotIndex slot_index = 0;
  // While it waits for a worker in place of one that has died.
  std::optional<WorkerProcess::Survivor> survivor;
  // These two are a direct client's. It keeps them when it is evicted, for as long as it could still use them.
  Slots::Slot slot;
  std::shared_ptr<MpsDaemon> mps;
  std::optional<ProcessWatch> process;
  // It waits until what this process held has been released.
  std::optional<pid_t> evicted;
};

using Peers = std::list<Peer>;

}  // namespace calrun::supervisor
