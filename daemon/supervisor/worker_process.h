#pragma once

#include <deque>
#include <map>

#include "daemon/supervisor/client_copy.h"
#include "daemon/supervisor/slots.h"
#include "daemon/supervisor/watch.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/shared_memory.h"
#include "protocol/ipc/worker_page.h"

namespace calrun::supervisor {

// The supervisor's hold on one worker. Destroying it kills the worker.
class WorkerProcess {
 public:
  // The index of a client's slot. It is taken until the client has gone and the worker has released what it owned.
  using SlotIndex = uint64_t;

  struct Listener {
    Handler released;
    std::function<void(const WorkerProcess& worker, SlotIndex slot_index, const std::string& reason)> refused;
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
  size_t sessions() const { return occupants_.size(); }

  // What is left of a client whose worker has died.
  struct Survivor {
    Slots::Slot slot;
    ClientCopy copy;
  };
  SlotIndex adopt(int client_socket, pid_t client, const Hello& hello, std::optional<Survivor> survivor);
  bool has_sound_copy(SlotIndex slot_index) const {
    return occupants_.at(slot_index).copy.state() == CopyState::kSound;
  }
  // Once it has been reaped. Nothing if the client cannot be rebuilt.
  std::optional<Survivor> take_survivor(SlotIndex slot_index);
  // By its clients, and by those that have gone but are not yet released.
  uint64_t memory_held_on(size_t device) const;
  void note_departure(SlotIndex slot_index);
  // When the first of the clients went whose work or objects are still here. All clients', or one process's.
  std::optional<Clock::time_point> oldest_departure(std::optional<pid_t> client = std::nullopt) const;

  // Whether a client that went that long ago may still have a kernel running.
  bool has_orphaned_work_for(Clock::duration time) const;
  // Whether it keeps other workers off a device.
  bool has_exclusive_device() const;
  // Under a limit on CPU time, clients' work must not add up to it. So they come one by one, and only until a tenth is
  // used.
  bool has_cpu_time_for_another() const;
  // Kills it without waiting: a process that is inside a driver can take long to end.
  void stop();
  bool is_stopping() const { return is_stopping_; }
  // If the worker has ended: how, in words.
  std::optional<std::string> reap();

 private:
  struct Outgoing {
    SlotIndex slot_index;
    std::shared_ptr<Descriptor> attachment;
    // For kCopyFile, and else it is kAdopt.
    std::optional<uint64_t> file{};
  };
  struct Occupant {
    pid_t pid;
    Slots::Slot slot;
    std::optional<Clock::time_point> departure{};
    bool is_released = false;
    ClientCopy copy{};
  };

  void send(Outgoing message);
  void flush();
  void listen();
  // False once the worker has ended.
  bool take_messages();

  WorkerKey key_;
  Slots& slots_;
  Listener listener_;
  pid_t pid_ = 0;
  bool is_stopping_ = false;
  bool reaped_ = false;
  bool was_killed_ = false;
  std::unique_ptr<SharedMemory> counters_;
  std::unique_ptr<DescriptorWatch> control_;
  // Hundreds of clients can arrive before a new worker reads its socket.
  std::deque<Outgoing> outbox_;
  std::map<SlotIndex, Occupant> occupants_;
  size_t clients_ = 0;
};

}  // namespace calrun::supervisor
