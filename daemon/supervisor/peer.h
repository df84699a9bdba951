#pragma once

#include <list>
#include <optional>

#include "daemon/supervisor/worker_process.h"

namespace calrun::supervisor {

// Whoever is connected to the service's socket.
struct Peer {
  Peer(EventLoop& loop, Descriptor connection) : socket(loop, std::move(connection)), patience(loop) {}

  bool is_client() const { return hello.has_value(); }

  DescriptorWatch socket;
  Timer patience;
  // 0 for a process in another pid namespace.
  pid_t pid = 0;
  // When its request came.
  std::optional<Clock::time_point> arrival;
  std::optional<Hello> hello;
  // Null while a client waits for one.
  WorkerProcess* worker = nullptr;
  WorkerProcess::Seat seat = 0;
  std::optional<ProcessWatch> process;
  // It waits until what this process held has been released.
  std::optional<pid_t> evicted;
};

using Peers = std::list<Peer>;

}  // namespace calrun::supervisor
