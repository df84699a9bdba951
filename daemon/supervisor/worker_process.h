#pragma once

#include <deque>
#include <map>

#include "daemon/supervisor/slots.h"
#include "daemon/supervisor/watch.h"
#include "protocol/control.h"
#include "protocol/shared_memory.h"
#include "protocol/worker_page.h"

namespace calrun::supervisor {

// The supervisor's hold on one worker. Destroying it kills the worker.
class WorkerProcess {
 public:
  // The index of a client's slot. It is taken until the client has gone and the worker has released what it owned.
  using Seat = uint64_t;

  struct Listener {
    Handler released;
    std::function<void(const WorkerProcess& worker, Seat seat, const std::string& reason)> refused;
  };

  // Starts the worker with the client's driver settings in place of the service's own.
  WorkerProcess(EventLoop& loop, WorkerKey key, Slots& slots, Listener listener);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  const WorkerKey& key() const { return key_; }
  pid_t pid() const { return pid_; }
  const WorkerCounters& counters() const { return counters_->as<WorkerCounters>(); }
  size_t clients() const { return clients_; }
  size_t sessions() const { return seats_.size(); }

  Seat adopt(int client_socket, pid_t client, const Hello& hello);
  // By its clients, and by those that have gone but are not yet released.
  uint64_t memory_held_on(size_t device) const;
  void note_departure(Seat seat);
  // When the first of the clients went whose work or objects are still here. All clients', or one process's.
  std::optional<Clock::time_point> oldest_departure(std::optional<pid_t> client = std::nullopt) const;

  void mute();
  // Kills it without waiting: a process that is inside a driver can take long to end.
  void stop();
  bool is_stopping() const { return is_stopping_; }
  // If the worker has ended: how, in words.
  std::optional<std::string> reap();

 private:
  struct Outgoing {
    MessageKind kind;
    Seat seat;
    Descriptor attachment;
  };
  struct Occupant {
    pid_t pid;
    Slots::Slot slot;
    std::optional<Clock::time_point> departure{};
    bool is_released = false;
  };

  void send(Outgoing message);
  void flush();
  void listen();

  WorkerKey key_;
  Slots& slots_;
  Listener listener_;
  pid_t pid_ = 0;
  bool is_stopping_ = false;
  bool reaped_ = false;
  std::unique_ptr<SharedMemory> counters_;
  std::unique_ptr<DescriptorWatch> control_;
  // Hundreds of clients can arrive before a new worker reads its socket.
  std::deque<Outgoing> outbox_;
  std::map<Seat, Occupant> seats_;
  size_t clients_ = 0;
};

}  // namespace calrun::supervisor
