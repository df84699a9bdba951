#include "daemon/cli/observer.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/cli/call_reports.h"
#include "daemon/cli/signals.h"
#include "protocol/base/log.h"
#include "protocol/config/job.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/endpoint.h"

namespace calrun::cli {
namespace {

void collect_logs(const Descriptor& listener, CallLogs& logs) {
  while (wait_readable(listener.get(), Timeout::zero())) {
    const Descriptor sender(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!sender) return;
    try {
      check_peer(sender.get());
      wait_readable(sender.get(), std::chrono::seconds(5));
      if (const auto message = receive_message(sender.get())) logs.emplace_back(message->attachment, sizeof(CallLog));
    } catch (const std::exception& error) {
      log::warning("the calls of process {} are left out: {}", peer_of(sender.get()), error.what());
    }
  }
}

// Returns its status.
int await_child(pid_t child, const CaughtSignals& signals, const std::array<Descriptor, 2>& listeners, CallLogs& logs) {
  for (int status = 0;;) {
    const bool has_ended = waitpid(child, &status, WNOHANG) != 0;
    for (const Descriptor& listener : listeners) collect_logs(listener, logs);
    if (has_ended) return status;
    std::array<pollfd, 3> watched{
        {{listeners[0].get(), POLLIN, 0}, {listeners[1].get(), POLLIN, 0}, {signals.descriptor(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    // Those from the terminal have reached the child too.
    const signalfd_siginfo signal = signals.take();
    const bool is_from_a_process = signal.ssi_code <= SI_USER && static_cast<pid_t>(signal.ssi_pid) != child;
    if (signal.ssi_signo != 0 && signal.ssi_signo != SIGCHLD && is_from_a_process)
      kill(child, static_cast<int>(signal.ssi_signo));
  }
}

[[noreturn]] void end_like(int status) {
  if (WIFSIGNALED(status)) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    signal(WTERMSIG(status), SIG_DFL);
    CaughtSignals::obey(WTERMSIG(status));
  }
  _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

}  // namespace

void observe_child(const CommandLine& line, const std::string& workload, Environment& environment) {
  std::optional<TraceFile> trace;
  if (!line.trace_file.empty())
    trace.emplace(line.trace_file, line.identity_in(environment), names_job_step(environment));
  const std::string path = runtime_socket_path(environment, "run-calls-" + workload);
  const std::array listeners = {listen_at(path), listen_at_alias(path)};
  const CaughtSignals signals({SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU});
  // If it were ignored, the child's status would be lost.
  const sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) {
    unlink(path.c_str());
    throw_errno("cannot start the command");
  }
  if (child == 0) {
    signal(SIGCHLD, inherited);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    environment[kCallLogVariable] = path;
    environment.erase(kTraceVariable);
    if (trace) environment[kTraceVariable] = "1";
    return;
  }

  CallLogs logs;
  const int status = await_child(child, signals, listeners, logs);
  unlink(path.c_str());
  if (line.summary) fputs((line.json ? summarise_as_json(logs) : summarise(logs)).c_str(), stderr);
  try {
    if (trace) trace->write(logs);
  } catch (const std::exception& error) {
    // The command's own failure says more.
    if (status == 0) throw;
    log::critical("{}", error.what());
  }
  end_like(status);
}

}  // namespace calrun::cli
