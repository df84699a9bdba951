#include "daemon/supervisor/helpers.h"

#include <sys/resource.h>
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
    return own.contains(variable.first) || variable.first == "LD_LIBRARY_PATH" ||
           is_applied_per_client(variable.first, descriptor_of(key.api));
  });
  for (const auto& [name, value] : key.driver_settings) environment[name] = value;
  environment[kInsideWorkerVariable] = "1";
  return environment;
}

ProcessTraits within_reach(ProcessTraits wanted) {
  rlimit stack{};
  getrlimit(RLIMIT_STACK, &stack);
  // The worker's own threads need this much.
  constexpr uint64_t kLeastStack = uint64_t{1} << 20;
  wanted.stack_limit = std::min<uint64_t>(std::max(wanted.stack_limit, kLeastStack), stack.rlim_max);
  // A worker that may follows its clients' niceness by itself.
  static const bool workers_follow = may_become_less_nice();
  const int64_t own = getpriority(PRIO_PROCESS, 0);
  wanted.niceness = workers_follow ? own : std::max(wanted.niceness, own);
  return wanted;
}

pid_t spawn(std::vector<std::string> command, const Environment& environment, const std::vector<int>& descriptors,
            ProcessTraits traits) {
  const std::string program = command.front() = program_directory() + "/" + command.front();
  if (access(program.c_str(), X_OK) != 0) throw_errno("cannot run " + program);
  const StringArray arguments(std::move(command));
  const StringArray variables(environment);
  // posix_spawn can set neither trait.
  const pid_t child = fork();
  if (child < 0) throw_errno("cannot run " + program);
  if (child > 0) return child;
  rlimit stack{};
  getrlimit(RLIMIT_STACK, &stack);
  stack.rlim_cur = traits.stack_limit;
  setrlimit(RLIMIT_STACK, &stack);
  setpriority(PRIO_PROCESS, 0, static_cast<int>(traits.niceness));
  // The supervisor holds the numbers that these go to, so none overwrites another. Its others close on exec.
  for (int number = kInheritedSocket; const int descriptor : descriptors) dup2(descriptor, number++);
  execve(program.c_str(), arguments.get(), variables.get());
  _exit(EXIT_FAILURE);
}

void Helpers::start(std::vector<std::string> command, const Environment& environment, int socket, Handler ended,
                    ProcessTraits traits) {
  running_.emplace(spawn(std::move(command), environment, {socket}, traits), std::move(ended));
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
