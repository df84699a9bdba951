#include "protocol/ipc/endpoint.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/utsname.h>

#include <filesystem>

#include "protocol/base/error.h"
#include "protocol/base/text.h"
#include "protocol/ipc/control.h"

namespace calrun {
namespace {

bool make_private_directory(const std::string& path) {
  mkdir(path.c_str(), S_IRWXU);
  struct stat facts {};
  return lstat(path.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode) && facts.st_uid == geteuid() &&
         (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0 && access(path.c_str(), W_OK) == 0;
}

class Address {
 public:
  explicit Address(std::string path) {
    // A socket address holds 107 bytes. A longer path is reached through a descriptor of its directory.
    if (path.size() >= sizeof address_.sun_path) {
      const std::filesystem::path whole = path;
      directory_ = Descriptor(open(whole.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
      path = text("/proc/self/fd/{}/{}", directory_.get(), whole.filename().string());
      if (path.size() >= sizeof address_.sun_path) throw Error(text("the file name of {} is too long", whole.string()));
    }
    address_.sun_family = AF_UNIX;
    path.copy(static_cast<char*>(address_.sun_path), path.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  Descriptor directory_;
  sockaddr_un address_{};
};

Descriptor new_socket() {
  Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!made) throw_errno("cannot create a socket");
  return made;
}

// A name that needs no file. Another mount namespace may have another socket at the same path.
std::string alias_of(const std::string& path) {
  struct stat mounts {};
  stat("/proc/self/ns/mnt", &mounts);
  return '\0' + text("calrun-{}-{}-{:016x}", geteuid(), mounts.st_ino, std::hash<std::string>()(path));
}

Descriptor connect_by(const std::string& name, const std::string& path) {
  const Address address(name);
  Descriptor socket = new_socket();
  // Bounds the wait when the service is stopped and its backlog is full.
  const timeval patience{15, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  while (connect(socket.get(), address.get(), sizeof(sockaddr_un)) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED) return {};
    if (errno != EINTR) throw_errno("cannot connect to the service at " + path);
  }
  return socket;
}

// Any user can take such a name.
Descriptor connect_to_alias(const std::string& path) {
  Descriptor socket = connect_by(alias_of(path), path);
  return socket && is_same_user(socket.get()) ? std::move(socket) : Descriptor();
}

}  // namespace

std::string host_name() {
  constexpr size_t kLongest = 48;
  utsname system{};
  uname(&system);
  std::string name = static_cast<char*>(system.nodename);
  if (name.size() <= kLongest) return name;
  // Long names may differ only in their ends.
  return text("{}-{:016x}", name.substr(0, kLongest - 17), std::hash<std::string>()(name));
}

std::string runtime_socket_path(const Environment& environment, const std::string& name) {
  for (const std::string_view base :
       {value_of(environment, "XDG_RUNTIME_DIR"), value_of(environment, "TMPDIR"), std::string_view("/tmp")}) {
    const std::string directory = text("{}/calrun-{}", base, geteuid());
    std::string path = text("{}/{}.{}", directory, name, host_name());
    if (base.starts_with('/') && (make_private_directory(directory) || connect_to_alias(path))) return path;
  }
  throw Error(text("/tmp/calrun-{} is not a private directory of this user; set TMPDIR to a writable one", geteuid()));
}

std::string service_socket_path(const Environment& environment, const std::string& configured) {
  if (configured.empty()) return runtime_socket_path(environment, "user");
  return std::filesystem::absolute(configured).string();
}

Descriptor connect_to(const std::string& path) {
  Descriptor socket = connect_by(path, path);
  return socket ? std::move(socket) : connect_to_alias(path);
}

Descriptor listen_at_alias(const std::string& path) {
  try {
    return listen_at(alias_of(path));
  } catch (const Error&) {
    // The path itself still works.
    return {};
  }
}

bool is_listened_at(const std::string& path) {
  const Descriptor socket = new_socket();
  fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  return connect(socket.get(), Address(path).get(), sizeof(sockaddr_un)) == 0 || errno != ECONNREFUSED;
}

Descriptor listen_at(const std::string& path) {
  const Address address(path);
  Descriptor socket = new_socket();
  // The file takes this mode when it is bound.
  fchmod(socket.get(), S_IRUSR | S_IWUSR);
  if (bind(socket.get(), address.get(), sizeof(sockaddr_un)) != 0 || listen(socket.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen at " + path);
  }
  return socket;
}

}  // namespace calrun
