#include "daemon/supervisor/helpers.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "protocol/base/error.h"
#include "protocol/base/text.h"
#include "protocol/config/settings.h"
#include "protocol/ipc/programs.h"

namespace calrun::supervisor {

Environment environment_for(const WorkerKey& key) {
  Environment environment = current_environment();
  const Environment own =
      driver_settings(environment, read_settings(environment).driver_variables, descriptor_of(key.api));
  std::erase_if(environment, [&](const auto& variable) {
    return own.contains(variable.first) || is_applied_per_client(variable.first, descriptor_of(key.api));
  });
  for (const auto& [name, value] : key.driver_settings) environment[name] = value;
  environment[kInsideWorkerVariable] = "1";
  return environment;
}

pid_t spawn(std::vector<std::string> command, const Environment& environment, const std::vector<int>& descriptors) {
  const std::string program = command.front() = program_directory() + "/" + command.front();
  const StringArray arguments(std::move(command));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // The supervisor's listener and event loop hold the numbers that these go to, so none overwrites another.
  int number = kInheritedSocket;
  for (const int descriptor : descriptors) posix_spawn_file_actions_adddup2(&actions, descriptor, number++);
  posix_spawn_file_actions_addclosefrom_np(&actions, number);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.get(), StringArray(environment).get());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_errno("cannot run " + program, error);
  return child;
}

void Helpers::start(std::vector<std::string> command, const Environment& environment, int socket, Handler ended) {
  running_.emplace(spawn(std::move(command), environment, {socket}), std::move(ended));
}

void Helpers::reap() {
  std::erase_if(running_, [](const auto& helper) {
    if (waitpid(helper.first, nullptr, WNOHANG) == 0) return false;
    if (helper.second) helper.second();
    return true;
  });
}

MpsDaemon::MpsDaemon(EventLoop& loop, Helpers& helpers, const Environment& environment, const Handler& known)
    : patience_(loop) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot start MPS");
  const Descriptor theirs(ends[1]);
  keeper_.emplace(loop, Descriptor(ends[0]));
  helpers.start({"calrun-mps"}, environment, theirs.get());
  keeper_->when_readable([this, known] {
    std::array<char, 1024> line{};
    recv(keeper_->get(), line.data(), line.size() - 1, MSG_DONTWAIT);
    if (is_known()) return;
    const std::string_view answer = trim(line.data());
    (answer.starts_with('/') ? pipe_directory : problem) = answer.empty() ? "its keeper has ended" : answer;
    known();
  });
  // Well within what a client waits for its answer.
  patience_.after(std::chrono::seconds(10), [this, known] {
    if (is_known()) return;
    problem = "its daemon does not answer";
    known();
  });
}

}  // namespace calrun::supervisor
