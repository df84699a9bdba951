#include "daemon/common/start_lock.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "protocol/endpoint.h"
#include "protocol/error.h"
#include "protocol/log.h"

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

void remove_dead_sockets(const std::string& own_socket) {
  const std::filesystem::path directory = std::filesystem::path(own_socket).parent_path();
  if (directory.filename() != text("calrun-{}", geteuid())) return;
  // To this host, another's socket in a shared directory looks dead.
  const std::string suffix = "." + host_name();
  try {
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
      const std::string name = entry.path().filename();
      const bool is_on_demand = name.starts_with("run-") || name.starts_with("shared-");
      if (!is_on_demand || name.substr(std::min(name.find('.'), name.size())) != suffix || entry.path() == own_socket)
        continue;
      if (is_listened_at(entry.path())) continue;
      const StartLock lock(entry.path());
      if (!is_listened_at(entry.path())) unlink(entry.path().c_str());
    }
  } catch (const std::exception& error) {
    log::debug("dead sockets may stay: {}", error.what());
  }
}

}  // namespace calrun
