#include "daemon/supervisor/worker_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "daemon/common/programs.h"
#include "daemon/common/suspects.h"
#include "protocol/log.h"

namespace calrun::supervisor {
namespace {

Environment worker_environment(const WorkerKey& key) {
  Environment environment = current_environment();
  const Environment own = driver_settings(environment, read_settings(environment).driver_variables, key.api);
  std::erase_if(environment, [&](const auto& variable) {
    return own.contains(variable.first) || is_applied_per_client(variable.first, key.api);
  });
  for (const auto& [name, value] : key.driver_settings) environment[name] = value;
  environment[kInsideWorkerVariable] = "1";
  return environment;
}

pid_t spawn_worker(const WorkerKey& key, const Descriptor& control, const Descriptor& counters,
                   const Descriptor& accounts) {
  const std::string program = program_directory() + "/calrun-worker";
  const StringArray arguments(std::vector{program, std::string(name_of(key.api))});
  const StringArray environment(worker_environment(key));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // The supervisor's listener and event loop hold the numbers that these go to, so none overwrites another.
  posix_spawn_file_actions_adddup2(&actions, control.get(), kInheritedSocket);
  posix_spawn_file_actions_adddup2(&actions, counters.get(), kInheritedCounters);
  posix_spawn_file_actions_adddup2(&actions, accounts.get(), kInheritedAccounts);
  posix_spawn_file_actions_addclosefrom_np(&actions, kInheritedAccounts + 1);
  pid_t worker = 0;
  const int error = posix_spawn(&worker, program.c_str(), &actions, nullptr, arguments.get(), environment.get());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_errno("cannot run " + program, error);
  return worker;
}

}  // namespace

WorkerProcess::WorkerProcess(EventLoop& loop, WorkerKey key, Workloads& workloads, Listener listener)
    : key_(std::move(key)), workloads_(workloads), listener_(std::move(listener)) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot start a worker");
  const Descriptor theirs(ends[1]);
  control_ = std::make_unique<DescriptorWatch>(loop, Descriptor(ends[0]));
  const Descriptor counters = create_sealed_file("calrun-counters", sizeof(WorkerCounters));
  counters_ = std::make_unique<SharedMemory>(counters);
  pid_ = spawn_worker(key_, theirs, counters, workloads.file());
  log::info("started worker {}", pid_);
  control_->when_readable([this] { listen(); });
}

WorkerProcess::~WorkerProcess() {
  if (!reaped_) kill(pid_, SIGKILL);
  while (!reaped_ && waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
  // A workload may go on in other workers.
  for (const auto& [seat, occupant] : seats_) occupant.account->memory -= counters().clients.at(seat).memory.get();
}

WorkerProcess::Seat WorkerProcess::adopt(int client_socket, pid_t client, const Hello& hello) {
  auto account = workloads_.account_of(hello.workload);
  Descriptor copy(fcntl(client_socket, F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot pass the client to its worker");
  Seat seat = 0;
  for (auto taken = seats_.begin(); taken != seats_.end() && taken->first == seat; ++taken) ++seat;
  auto& page = counters_->as<WorkerCounters>();
  ClientRecord& record = *std::construct_at(&page.clients.at(seat));
  record.pid = client;
  record.account = account->index;
  record.terms = hello.terms;
  page.seats = std::max<uint32_t>(page.seats, seat + 1);
  seats_.emplace(seat, Occupant{client, std::move(account)});
  ++clients_;
  send({MessageKind::kAdopt, seat, std::move(copy)});
  return seat;
}

void WorkerProcess::note_departure(Seat seat) {
  --clients_;
  seats_.at(seat).departure = Clock::now();
  if (seats_.at(seat).is_released) seats_.erase(seat);
}

std::optional<Clock::time_point> WorkerProcess::oldest_departure(std::optional<pid_t> client) const {
  std::optional<Clock::time_point> oldest;
  if (seats_.size() == clients_) return oldest;
  for (const auto& [seat, occupant] : seats_) {
    if (!occupant.departure || (client && occupant.pid != *client)) continue;
    oldest = std::min(*occupant.departure, oldest.value_or(Clock::time_point::max()));
  }
  return oldest;
}

void WorkerProcess::listen() {
  while (wait_readable(control_->get(), Timeout::zero())) {
    const std::optional<Message> message = receive_message(control_->get());
    // It has ended, and its clients hear of that when it is reaped.
    if (!message) return;
    Reader fields(message->payload);
    const auto occupant = seats_.find(fields.get<Seat>());
    if (occupant == seats_.end()) continue;
    if (message->kind == MessageKind::kRefused) {
      listener_.refused(*this, occupant->first, std::string(fields.get_text()));
      continue;
    }
    occupant->second.is_released = true;
    if (occupant->second.departure) seats_.erase(occupant);
    listener_.released();
  }
  control_->when_readable([this] { listen(); });
}

void WorkerProcess::mute() { send({MessageKind::kMute, 0, {}}); }

void WorkerProcess::stop() {
  is_stopping_ = true;
  kill(pid_, SIGKILL);
}

std::optional<std::string> WorkerProcess::reap() {
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  reaped_ = true;
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const bool is_from_outside = signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  const std::string suspects = is_from_outside ? "" : record_fault(counters_->as<WorkerCounters>(), Fault::kOfProcess);
  if (signal != 0) return text("worker {} died of signal {} ({}){}", pid_, signal, strsignal(signal), suspects);
  return text("worker {} exited with status {}{}", pid_, WEXITSTATUS(status), suspects);
}

void WorkerProcess::send(Outgoing message) {
  outbox_.push_back(std::move(message));
  if (outbox_.size() == 1) flush();
}

void WorkerProcess::flush() {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    const Outgoing& next = outbox_.front();
    // After any other error the worker is gone, and its clients hear of that when it is reaped.
    if (!send_message(control_->get(), next.kind, bytes_of(next.seat), next.attachment.get()) && errno == EAGAIN) {
      return control_->when_writable([this] { flush(); });
    }
  }
}

}  // namespace calrun::supervisor
