// calrun-supervisor SOCKET_PATH held PID WORKLOAD | persistent IDLE_SECONDS own|lent
// calrun starts it with the listening socket open.
// It loads no vendor driver, so nothing that a driver does can end it.

#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>

#include <cstring>
#include "daemon/supervisor/service.h"
#include "protocol/base/log.h"
#include "protocol/config/job.h"
#include "protocol/ipc/programs.h"
#include "protocol/ipc/start_lock.h"

namespace calrun::supervisor {
namespace {

// What was inherited from the user's command was meant for that command.
void shed_inherited_state() {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  signal(SIGPIPE, SIG_IGN);
  if (fcntl(STDERR_FILENO, F_GETFD) < 0) discard_stream(STDERR_FILENO);
  // The shared memory that would pass a limit on file sizes is refused, and a driver's cache can do without.
  signal(SIGXFSZ, SIG_IGN);
  for (const auto resource :
       {RLIMIT_NOFILE, RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_NPROC, RLIMIT_MEMLOCK, kMarkedLimit}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  cpu_set_t cores;
  std::memset(&cores, 0xff, sizeof cores);
  // The kernel narrows this to the job's cpuset.
  sched_setaffinity(0, sizeof cores, &cores);
  fcntl(kInheritedSocket, F_SETFD, FD_CLOEXEC);
  // Do not keep a file system busy.
  if (chdir("/") != 0) throw_errno("cannot change to /");
}

bool is_ignored(int signal_number) {
  struct sigaction action {};
  return sigaction(signal_number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void reap_on_signal(boost::asio::signal_set& child_ended, Service& service) {
  child_ended.async_wait([&](const boost::system::error_code& error, int) {
    if (error) return;
    service.reap_children();
    reap_on_signal(child_ended, service);
  });
}

void serve(const std::vector<std::string>& arguments) {
  if (arguments.size() != 4) throw Error("calrun-supervisor is started by calrun");
  shed_inherited_state();
  log::configure(read_settings(current_environment()), "supervisor");

  ErrorRelay errors;
  EventLoop loop(1);
  boost::asio::signal_set child_ended(loop, SIGCHLD);
  boost::asio::signal_set stop(loop, SIGTERM);
  for (const int signal_number : {SIGINT, SIGHUP}) {
    // As under nohup.
    if (!is_ignored(signal_number)) stop.add(signal_number);
  }
  Service service(loop, errors, Descriptor(kInheritedSocket), arguments[0], [&] { loop.stop(); });
  if (arguments[1] == "held") {
    service.hold_for(std::stoi(arguments[2]), arguments[3]);
  } else {
    if (arguments[3] == "lent") service.leave_socket();
    if (arguments[2] != "0") service.end_when_idle_for(std::chrono::seconds(std::stoi(arguments[2])));
  }
  reap_on_signal(child_ended, service);
  stop.async_wait([&](const boost::system::error_code&, int) { loop.stop(); });
  loop.run();
  remove_dead_sockets(arguments[0]);
}

}  // namespace
}  // namespace calrun::supervisor

int main(int count, char** arguments) {
  try {
    calrun::supervisor::serve({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    calrun::log::critical("{}", error.what());
    return 1;
  }
}
