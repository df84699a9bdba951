#pragma once

#include <string>

#include "protocol/config/environment.h"

namespace calrun::cli {

struct ServiceStart {
  std::string socket_path;
  std::string library_directory;
  Environment environment;
};

// Makes sure that a service listens at the socket, and stays while this process or any other of `workload` lives.
// It does not wait for a new service to come up: connections queue on the socket until it has.
void hold_service(const ServiceStart& start, const std::string& workload);

// Turns this process into the supervisor of a service that runs until it is told to quit, or has been idle for that
// long, if it is not 0. It takes over a socket that systemd passes.
[[noreturn]] void become_service(ServiceStart start, int idle_seconds);

}  // namespace calrun::cli
