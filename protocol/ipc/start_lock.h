#pragma once

#include <string>
#include <vector>

#include "protocol/base/descriptor.h"

namespace calrun {

// Lets one process at a time decide whether to start a service at a socket, or to remove the socket of a dead one. The
// file exists only while it is held. Boost's file_lock cannot tell whether the file that it locked has been unlinked.
class StartLock {
 public:
  explicit StartLock(const std::string& socket_path);
  StartLock(const StartLock&) = delete;
  StartLock& operator=(const StartLock&) = delete;
  ~StartLock() { unlink(path_.c_str()); }

 private:
  std::string path_;
  Descriptor file_;
};

// This host's, whether their services live or not.
std::vector<std::string> on_demand_sockets_beside(const std::string& socket);
// A service that gets SIGKILL leaves its socket. This removes those of on-demand services that lie beside `own_socket`.
void remove_dead_sockets(const std::string& own_socket);

}  // namespace calrun
