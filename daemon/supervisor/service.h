#pragma once

#include <optional>
#include <string>

#include "daemon/supervisor/error_relay.h"
#include "daemon/supervisor/holders.h"
#include "daemon/supervisor/orders.h"
#include "daemon/supervisor/peer.h"
#include "daemon/supervisor/self_tests.h"
#include "daemon/supervisor/workers.h"

namespace calrun::supervisor {

// Owns the socket: greets whoever connects, hands clients to workers, and decides when the service ends.
class Service {
 public:
  // `ended` is called when there is nothing more to do. The owner then destroys the service, which ends its workers.
  Service(EventLoop& loop, ErrorRelay& errors, Descriptor listener, std::string socket_path, Handler ended);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  // Makes this an on-demand service, which ends after its holders and clients.
  void hold_for(pid_t process, const std::string& workload);
  // Makes it end once it has had neither holders nor clients for that long.
  void end_when_idle_for(std::chrono::seconds time);
  // For a socket that systemd has made, and goes on listening at.
  void leave_socket() { socket_inode_.reset(); }
  void reap_children();

 private:
  using PeerPosition = Peers::iterator;

  struct Listener {
    DescriptorWatch socket;
    Timer retry;
  };

  void accept_peers(Listener& listener);
  void welcome(Descriptor connection);
  void greet(PeerPosition peer);
  void answer(PeerPosition peer, const Message& request);
  void admit(PeerPosition peer, Hello hello);
  void place(PeerPosition peer);
  void welcome_direct(PeerPosition peer);
  void probe(PeerPosition asker, Reader request);
  void note_hang_up(PeerPosition peer);
  void evict(PeerPosition asker, pid_t client);
  void report_eviction(PeerPosition asker);
  void pass_on(PeerPosition asker, Order order);
  void report_order(PeerPosition asker, Order order);
  void change_policy(PeerPosition asker, Reader request);
  void dismiss(PeerPosition peer, const std::string& reason = {});
  template <class Condition>
  size_t dismiss_if(const Condition& condition, const std::string& reason);
  // Sees to all that waits for a worker to release a client, or to give up on that.
  void review();
  void review_soon();
  void stop_listening();
  void end_if_unneeded();

  EventLoop& loop_;
  std::string socket_path_;
  std::optional<ino_t> socket_inode_;
  size_t most_clients_;
  Handler ended_;
  ErrorRelay& errors_;
  std::list<Listener> listeners_;
  Timer next_review_;
  std::chrono::seconds idle_time_{0};
  std::optional<Timer> idleness_;
  bool is_review_due_ = false;
  bool is_draining_ = false;
  std::optional<Holders> holders_;
  Slots slots_;
  Helpers helpers_;
  SelfTests self_tests_{loop_, helpers_, socket_path_};
  std::weak_ptr<MpsDaemon> mps_;
  // Before the workers, so that `calrun -q` sees its socket close only when they have gone.
  Peers peers_;
  Workers workers_;
};

}  // namespace calrun::supervisor
