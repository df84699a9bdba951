#pragma once

#include <deque>

#include "daemon/supervisor/watch.h"
#include "protocol/control.h"
#include "protocol/shared_memory.h"

namespace calrun::supervisor {

// The supervisor's hold on one worker. Destroying it kills the worker.
class WorkerProcess {
 public:
  // Starts the worker with the client's driver settings in place of the service's own.
  WorkerProcess(EventLoop& loop, Hello key);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  const Hello& key() const { return key_; }
  pid_t pid() const { return pid_; }
  const WorkerCounters& counters() const { return counters_->as<WorkerCounters>(); }

  void adopt(int client_socket, pid_t client);
  void mute();
  // If the worker has ended: how, in words.
  std::optional<std::string> reap();

 private:
  struct Outgoing {
    MessageKind kind;
    int64_t client;
    Descriptor attachment;
  };

  void send(Outgoing message);
  void flush();

  Hello key_;
  pid_t pid_ = 0;
  bool reaped_ = false;
  std::unique_ptr<SharedMemory> counters_;
  std::unique_ptr<DescriptorWatch> control_;
  // Hundreds of clients can arrive before a new worker reads its socket.
  std::deque<Outgoing> outbox_;
};

}  // namespace calrun::supervisor
