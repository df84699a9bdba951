#pragma once

#include <list>
#include <optional>
#include <string>

#include "daemon/supervisor/holders.h"
#include "daemon/supervisor/watch.h"
#include "daemon/supervisor/worker_process.h"

namespace calrun::supervisor {

// Owns the socket: greets whoever connects, hands clients to workers, and decides when the service ends.
class Service {
 public:
  // `ended` is called when there is nothing more to do. The owner then destroys the service, which ends its workers.
  Service(EventLoop& loop, Descriptor listener, std::string socket_path, Handler ended);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  // Makes this an on-demand service, which ends after its holders and clients.
  void hold_for(pid_t process, const std::string& workload);
  void reap_workers();

 private:
  struct Peer {
    Peer(EventLoop& loop, Descriptor connection) : socket(loop, std::move(connection)), patience(loop) {}
    DescriptorWatch socket;
    Timer patience;
    pid_t pid = 0;
    // Set once the peer is a client.
    WorkerProcess* worker = nullptr;
    std::optional<ProcessWatch> process;
  };
  using PeerPosition = std::list<Peer>::iterator;

  void accept_peers();
  void greet(PeerPosition peer);
  void answer(PeerPosition peer, const Message& request);
  void admit(PeerPosition peer, Hello hello);
  void dismiss(PeerPosition peer, const std::string& reason = {});
  bool has_clients(const WorkerProcess& worker) const;
  void retire_idle_workers();
  void mute();
  void stop_listening();
  void end_if_unneeded();
  std::string status() const;

  EventLoop& loop_;
  std::string socket_path_;
  ino_t socket_inode_;
  Handler ended_;
  std::optional<DescriptorWatch> listener_;
  Timer accept_retry_;
  std::optional<Holders> holders_;
  // Before the workers, so that `calrun -q` sees its socket close only when they have gone.
  std::list<Peer> peers_;
  // The most recently used comes first.
  std::list<WorkerProcess> workers_;
};

}  // namespace calrun::supervisor
