#include "daemon/supervisor/worker_process.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "daemon/supervisor/helpers.h"
#include "protocol/base/log.h"
#include "protocol/policy/fault_attribution.h"

namespace calrun::supervisor {

WorkerProcess::WorkerProcess(EventLoop& loop, WorkerKey key, Slots& slots, Listener listener)
    : key_(std::move(key)), slots_(slots), listener_(std::move(listener)) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot start a worker");
  const Descriptor theirs(ends[1]);
  control_ = std::make_unique<DescriptorWatch>(loop, Descriptor(ends[0]));
  const Descriptor counters = create_sealed_file("calrun-counters", sizeof(WorkerCounters));
  counters_ = std::make_unique<SharedMemory>(counters);
  pid_ = spawn({"calrun-worker", std::string(descriptor_of(key_.api).name)}, environment_for(key_),
               {theirs.get(), counters.get(), slots.file().get()}, key_.traits);
  log::info("started worker {}", pid_);
  control_->when_readable([this] { listen(); });
}

WorkerProcess::~WorkerProcess() {
  if (!reaped_) kill(pid_, SIGKILL);
  while (!reaped_ && waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

WorkerProcess::SlotIndex WorkerProcess::adopt(int client_socket, pid_t client, const Hello& hello,
                                              std::optional<Survivor> survivor) {
  Descriptor copy(fcntl(client_socket, F_DUPFD_CLOEXEC, 0));
  if (!copy) throw_errno("cannot pass the client to its worker");
  Slots::Slot slot = slots_.take(client, hello, pid_);
  const SlotIndex slot_index = slots_.page().slot_of(*slot);
  Occupant& occupant = occupants_.emplace(slot_index, Occupant{client, std::move(slot)}).first->second;
  if (survivor) {
    const policy::ClientRecord& former = *survivor->slot;
    occupant.slot->residence.is_held = former.residence.is_held.load();
    occupant.slot->device_time.ended = former.device_time.ended.load();
    occupant.copy = std::move(survivor->copy);
    for (const auto& [file, descriptor] : occupant.copy.files()) send({slot_index, descriptor, file});
  }
  ++clients_;
  send({slot_index, std::make_shared<Descriptor>(std::move(copy))});
  return slot_index;
}

std::optional<WorkerProcess::Survivor> WorkerProcess::take_survivor(SlotIndex slot_index) {
  constexpr int kMostFailedWorkers = 3;
  Occupant& occupant = occupants_.at(slot_index);
  // A wild kernel may have written anywhere long before it faulted.
  if (occupant.copy.state() < (was_killed_ ? CopyState::kWhole : CopyState::kSound) ||
      ++occupant.copy.failed_workers > kMostFailedWorkers)
    return std::nullopt;
  occupant.slot->account = 0;
  return Survivor{occupant.slot, std::move(occupant.copy)};
}

uint64_t WorkerProcess::memory_held_on(size_t device) const {
  uint64_t sum = 0;
  for (const auto& [slot_index, occupant] : occupants_) sum += occupant.slot->resident_on(device);
  return sum;
}

void WorkerProcess::note_departure(SlotIndex slot_index) {
  --clients_;
  occupants_.at(slot_index).departure = Clock::now();
  if (occupants_.at(slot_index).is_released) occupants_.erase(slot_index);
}

std::optional<Clock::time_point> WorkerProcess::oldest_departure(std::optional<pid_t> client) const {
  std::optional<Clock::time_point> oldest;
  if (occupants_.size() == clients_) return oldest;
  for (const auto& [slot_index, occupant] : occupants_) {
    if (!occupant.departure || (client && occupant.pid != *client)) continue;
    oldest = std::min(*occupant.departure, oldest.value_or(Clock::time_point::max()));
  }
  return oldest;
}

bool WorkerProcess::has_orphaned_work_for(Clock::duration time) const {
  return occupants_.size() != clients_ && std::ranges::any_of(occupants_, [&](const auto& each) {
           const Occupant& occupant = each.second;
           return occupant.departure && Clock::now() - *occupant.departure >= time && occupant.slot->running > 0;
         });
}

bool WorkerProcess::has_exclusive_device() const {
  return std::ranges::any_of(counters().devices.get(), [&](size_t index) {
    return policy::text_in(slots_.page().devices.at(index % limits::kDevices).compute_mode) != "default";
  });
}

void WorkerProcess::listen() {
  if (take_messages()) control_->when_readable([this] { listen(); });
}

bool WorkerProcess::take_messages() {
  while (wait_readable(control_->get(), Timeout::zero())) {
    std::optional<Message> message = receive_message(control_->get());
    // It has ended, and its clients hear of that when it is reaped.
    if (!message) return false;
    Reader fields(message->payload);
    const auto occupant = occupants_.find(fields.get<SlotIndex>());
    if (occupant == occupants_.end()) continue;
    if (message->kind == MessageKind::kRefused) {
      listener_.refused(*this, occupant->first, std::string(fields.get_text()));
      continue;
    }
    if (message->kind == MessageKind::kCopyFile) {
      occupant->second.copy.add(fields.get<uint64_t>(), std::move(message->attachment));
      continue;
    }
    if (message->kind == MessageKind::kCopyState) {
      occupant->second.copy.set_state(fields.get<CopyState>());
      continue;
    }
    occupant->second.copy = {};
    occupant->second.is_released = true;
    if (occupant->second.departure) occupants_.erase(occupant);
    listener_.released();
  }
  return true;
}

bool WorkerProcess::has_cpu_time_for_another() const {
  rlimit limit{};
  getrlimit(RLIMIT_CPU, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return true;
  clockid_t clock{};
  timespec used{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &used);
  return clients_ == 0 && static_cast<rlim_t>(used.tv_sec * 10 + used.tv_nsec / 100'000'000) < limit.rlim_cur;
}

void WorkerProcess::stop() {
  is_stopping_ = true;
  kill(pid_, SIGKILL);
}

std::optional<std::string> WorkerProcess::reap() {
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) != pid_) return std::nullopt;
  reaped_ = true;
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  was_killed_ = signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  // Its last words may be that a copy is out of date.
  take_messages();
  const std::string attribution =
      was_killed_ ? "" : attribute_fault(counters_->as<WorkerCounters>(), slots_.page(), pid_, Fault::kOfProcess);
  if (signal != 0) return text("worker {} died of signal {} ({}){}", pid_, signal, strsignal(signal), attribution);
  return text("worker {} exited with status {}{}", pid_, WEXITSTATUS(status), attribution);
}

void WorkerProcess::send(Outgoing message) {
  outbox_.push_back(std::move(message));
  if (outbox_.size() == 1) flush();
}

void WorkerProcess::flush() {
  for (; !outbox_.empty(); outbox_.pop_front()) {
    const Outgoing& next = outbox_.front();
    // After any other error the worker is gone, and its clients hear of that when it is reaped.
    const std::array fields = {next.slot_index, next.file.value_or(0)};
    if (!send_message(control_->get(), next.file ? MessageKind::kCopyFile : MessageKind::kAdopt, bytes_of(fields),
                      next.attachment->get()) &&
        errno == EAGAIN) {
      return control_->when_writable([this] { flush(); });
    }
  }
}

}  // namespace calrun::supervisor
