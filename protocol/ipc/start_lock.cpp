#include "protocol/ipc/start_lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "protocol/base/error.h"
#include "protocol/base/log.h"
#include "protocol/ipc/endpoint.h"

namespace calrun {

StartLock::StartLock(const std::string& socket_path) : path_(socket_path + ".lock") {
  // On a remote node of an MPI job, the directory of an inherited socket path may not exist yet.
  mkdir(std::filesystem::path(socket_path).parent_path().c_str(), S_IRWXU);
  struct stat facts {};
  while (facts.st_nlink == 0) {
    file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
    if (!file_ || flock(file_.get(), LOCK_EX) != 0 || fstat(file_.get(), &facts) != 0) {
      throw_errno("cannot start a service at " + socket_path);
    }
  }
}

std::vector<std::string> on_demand_sockets_beside(const std::string& socket) {
  const std::filesystem::path directory = std::filesystem::path(socket).parent_path();
  std::vector<std::string> sockets;
  if (directory.filename() != text("calrun-{}", geteuid())) return sockets;
  // To this host, another's socket in a shared directory looks dead.
  const std::string suffix = "." + host_name();
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(directory, unreadable)) {
    const std::string name = entry.path().filename();
    const bool is_on_demand = name.starts_with("run-") || name.starts_with("shared-");
    if (is_on_demand && name.substr(std::min(name.find('.'), name.size())) == suffix && entry.path() != socket)
      sockets.push_back(entry.path());
  }
  return sockets;
}

void remove_dead_sockets(const std::string& own_socket) {
  try {
    for (const std::string& socket : on_demand_sockets_beside(own_socket)) {
      if (is_listened_at(socket)) continue;
      const StartLock lock(socket);
      if (!is_listened_at(socket)) unlink(socket.c_str());
    }
  } catch (const std::exception& error) {
    log::debug("dead sockets may stay: {}", error.what());
  }
}

}  // namespace calrun
