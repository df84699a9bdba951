#pragma once

// Where a service listens, and how to reach it.

#include <string>

#include "protocol/base/descriptor.h"
#include "protocol/config/environment.h"

namespace calrun {

// As it appears in the names of sockets.
std::string host_name();

// The socket called `name` in this user's private directory, which is created if need be. The host's name is part of
// the path, because the nodes of a cluster may share the directory.
std::string runtime_socket_path(const Environment& environment, const std::string& name);

// CAL_LISTENER_SOCKET_PATH, given as `configured`, or else the per-user service's socket.
std::string service_socket_path(const Environment& environment, const std::string& configured);

// Both take paths of any length. connect_to returns no descriptor if nothing listens there.
Descriptor connect_to(const std::string& path);
Descriptor listen_at(const std::string& path);
// A second socket, which connect_to finds after a logout or a cleaner has removed the first. It may be none.
Descriptor listen_at_alias(const std::string& path);
// False only for a socket whose service has ended. It never waits.
bool is_listened_at(const std::string& path);

}  // namespace calrun
