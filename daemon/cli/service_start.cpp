#include "daemon/cli/service_start.h"

#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <filesystem>
#include "protocol/base/log.h"
#include "protocol/config/shims.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/programs.h"
#include "protocol/ipc/start_lock.h"

namespace calrun::cli {
namespace {

// Exactly one of the two is set.
struct Claim {
  Descriptor connection;
  Descriptor listener;
};

Claim connect_or_listen(const std::string& path) {
  // Its directory may have gone.
  if (Descriptor connection = connect_to(path)) return {std::move(connection), {}};
  const StartLock lock(path);
  if (Descriptor connection = connect_to(path)) return {std::move(connection), {}};
  struct stat facts {};
  if (lstat(path.c_str(), &facts) == 0) {
    if (!S_ISSOCK(facts.st_mode)) throw Error(text("cannot start a service at {}: it exists and is no socket", path));
    unlink(path.c_str());
  }
  return {{}, listen_at(path)};
}

std::string supervisor_of(const ServiceStart& start) {
  std::string program = start.library_directory + "/calrun-supervisor";
  if (access(program.c_str(), X_OK) != 0) throw_errno("cannot run " + program);
  return program;
}

[[noreturn]] void exec_supervisor(const ServiceStart& start, int listener, std::vector<std::string> words) {
  Environment environment = without_shims(start.environment);
  // The service is no part of a workload, or an outer service would wait for it.
  environment.erase(kWorkloadVariable);
  dup2(listener, kInheritedSocket);
  fcntl(kInheritedSocket, F_SETFD, 0);
  // An inherited pipe would keep its reader waiting for as long as the service lives.
  for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int number = std::stoi(open.path().filename());
    if (number > kInheritedSocket) fcntl(number, F_SETFD, FD_CLOEXEC);
  }
  const StringArray arguments(std::move(words));
  execve(arguments.get()[0], arguments.get(), StringArray(environment).get());
  log::critical("cannot run {}: {}", arguments.get()[0], describe_errno());
  unlink(start.socket_path.c_str());
  _exit(EXIT_FAILURE);
}

// As sd_listen_fds(3) has it. Returns the path.
std::optional<std::string> take_activation_socket(Environment& environment) {
  if (value_of(environment, "LISTEN_PID") != std::to_string(getpid())) return std::nullopt;
  int type = 0;
  socklen_t size = sizeof type;
  getsockopt(kInheritedSocket, SOL_SOCKET, SO_TYPE, &type, &size);
  sockaddr_un address{};
  size = sizeof address - 1;
  getsockname(kInheritedSocket, reinterpret_cast<sockaddr*>(&address), &size);
  if (value_of(environment, "LISTEN_FDS") != "1" || type != SOCK_SEQPACKET || address.sun_family != AF_UNIX)
    throw Error("socket activation must pass one Unix socket, made with ListenSequentialPacket=");
  std::erase_if(environment, [](const auto& variable) { return variable.first.starts_with("LISTEN_"); });
  return static_cast<const char*>(address.sun_path);
}

// The supervisor is a grandchild in a session of its own. The command so has no child that it did not make, and
// signals from the terminal reach the command alone, which may want to go on using the device when it gets one.
void spawn_detached(const ServiceStart& start, const Descriptor& listener, std::vector<std::string> words) {
  const pid_t child = fork();
  if (child < 0) throw_errno("cannot start the service");
  if (child > 0) {
    waitpid(child, nullptr, 0);
    return;
  }
  setsid();
  const pid_t grandchild = fork();
  if (grandchild < 0) log::critical("cannot start the service: {}", describe_errno());
  if (grandchild != 0) _exit(EXIT_SUCCESS);
  discard_stream(STDIN_FILENO);
  discard_stream(STDOUT_FILENO);
  exec_supervisor(start, listener.get(), std::move(words));
}

}  // namespace

void hold_service(const ServiceStart& start, const std::string& workload) {
  const std::string supervisor = supervisor_of(start);
  Writer request;
  request.put_array(workload);
  // A service that hangs up was on its way out, and has already removed its socket.
  constexpr int kMostTries = 8;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const Claim claim = connect_or_listen(start.socket_path);
    if (claim.listener) {
      return spawn_detached(start, claim.listener,
                            {supervisor, start.socket_path, "held", std::to_string(getpid()), workload});
    }
    if (ask_service(claim.connection.get(), start.socket_path, MessageKind::kHold, request.bytes())) return;
  }
  throw Error(text("whatever listens at {} keeps hanging up; stop it or use another socket", start.socket_path));
}

void become_service(ServiceStart start, int idle_seconds) {
  const std::string supervisor = supervisor_of(start);
  const std::string idle = std::to_string(idle_seconds);
  if (const std::optional<std::string> path = take_activation_socket(start.environment)) {
    start.socket_path = *path;
    exec_supervisor(start, kInheritedSocket, {supervisor, *path, "persistent", idle, "lent"});
  }
  const Claim claim = connect_or_listen(start.socket_path);
  if (!claim.listener) throw Error(text("a service already runs at {}; `calrun -q` stops it", start.socket_path));
  exec_supervisor(start, claim.listener.get(), {supervisor, start.socket_path, "persistent", idle, "own"});
}

}  // namespace calrun::cli
