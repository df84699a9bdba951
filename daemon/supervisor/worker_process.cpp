#include "daemon/supervisor/worker_process.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "daemon/common/suspects.h"
#include "daemon/supervisor/helpers.h"
#include "protocol/log.h"

namespace calrun::supervisor {

WorkerProcess::WorkerProcess(EventLoop& loop, WorkerKey key, Slots& slots, Listener listener)
    : key_(std::move(key)), slots_(slots), listener_(std::move(listener)) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot start a worker");
  const Descriptor theirs(ends[1]);
  control_ = std::make_unique<DescriptorWatch>(loop, Descriptor(ends[0]));
  const Descriptor counters = create_sealed_file("calrun-counters", sizeof(WorkerCounters));
  counters_ = std::make_unique<SharedMemory>(counters);
  pid_ = spawn({"calrun-worker", std::string(name_of(key_.api))}, environment_for(key_),
               {theirs.get(), counters.get(), slots.file().get()});
  log::info("started worker {}", pid_);
  control_->when_readable([this] { listen(); });
}

WorkerProcess::~WorkerProcess() {
  if (!reaped_) kill(pid_, SIGKILL);
  while (!reaped_ && waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

WorkerProcess::Seat WorkerProcess::adopt(int client_socket, pid_t client, const Hello& hello) {
  Descriptor copy(fcntl(client_socket, F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot pass the client to its worker");
  Slots::Slot slot = slots_.take(client, hello, pid_);
  const Seat seat = slots_.page().slot_of(*slot);
  seats_.emplace(seat, Occupant{client, std::move(slot)});
  ++clients_;
  send({MessageKind::kAdopt, seat, std::move(copy)});
  return seat;
}

uint64_t WorkerProcess::memory_held_on(size_t device) const {
  uint64_t sum = 0;
  for (const auto& [seat, occupant] : seats_) sum += occupant.slot->memory_on.at(device);
  return sum;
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
  const std::string suspects =
      is_from_outside ? "" : record_fault(counters_->as<WorkerCounters>(), slots_.page(), pid_, Fault::kOfProcess);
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
