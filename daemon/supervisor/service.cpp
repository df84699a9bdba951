#include "daemon/supervisor/service.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "daemon/supervisor/orders.h"
#include "daemon/supervisor/processes.h"
#include "daemon/supervisor/status.h"
#include "protocol/base/log.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/programs.h"

namespace calrun::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr auto kGreetingTime = 60s;
constexpr const char* kDraining = "it has been told to quit, and only lets its present clients finish";

// Enough descriptors stay for workers, and for the status to be asked for.
size_t most_clients() {
  constexpr rlim_t kSpare = 64;
  constexpr rlim_t kForEachClient = 3;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<size_t>((files.rlim_cur - std::min(files.rlim_cur, kSpare)) / kForEachClient, 1, limits::kClients);
}

// It may be larger than a packet.
void send_as_file(int socket, const std::string& contents) {
  const Descriptor file = create_sealed_file("calrun-status", contents.size());
  contents.copy(reinterpret_cast<char*>(SharedMemory(file).bytes().data()), contents.size());
  if (!send_message(socket, MessageKind::kAccepted, {}, file.get())) throw_errno("cannot send the status");
}

ino_t inode_of(const std::string& path) {
  struct stat facts {};
  return lstat(path.c_str(), &facts) == 0 ? facts.st_ino : 0;
}

}  // namespace

Service::Service(EventLoop& loop, ErrorRelay& errors, Descriptor listener, std::string socket_path, Handler ended)
    : loop_(loop),
      socket_path_(std::move(socket_path)),
      socket_inode_(inode_of(socket_path_)),
      most_clients_(most_clients()),
      ended_(std::move(ended)),
      errors_(errors),
      next_review_(loop),
      workers_(loop, slots_,
               {[this] { review_soon(); },
                [this](const WorkerProcess& worker, WorkerProcess::SlotIndex slot_index, const std::string& reason) {
                  dismiss_if([&](const Peer& peer) { return peer.worker == &worker && peer.slot_index == slot_index; },
                             reason);
                }}) {
  for (Descriptor& socket : std::array{std::move(listener), listen_at_alias(socket_path_)}) {
    if (!socket) continue;
    fcntl(socket.get(), F_SETFL, O_NONBLOCK);
    Listener& added = listeners_.emplace_back(Listener{{loop, std::move(socket)}, Timer(loop)});
    added.socket.when_readable([this, &added] { accept_peers(added); });
  }
  log::info("listening at {}", socket_path_);
}

Service::~Service() {
  stop_listening();
  for (const Peer& peer : peers_) {
    if (peer.is_client()) send_text(peer.socket.get(), MessageKind::kRefused, "it was stopped");
  }
}

void Service::hold_for(pid_t process, const std::string& workload) {
  holders_.emplace(
      loop_, [this] { errors_.let_go(); }, [this] { end_if_unneeded(); });
  holders_->add(process, workload);
}

void Service::end_when_idle_for(std::chrono::seconds time) {
  idle_time_ = time;
  holders_.emplace(
      loop_, [] {}, [this] { end_if_unneeded(); });
  end_if_unneeded();
}

void Service::accept_peers(Listener& listener) {
  const auto again = [this, &listener] { accept_peers(listener); };
  // A few at a time, so that a flood of connections holds up nothing else.
  for (int accepted = 0; accepted < 64; ++accepted) {
    Descriptor connection(accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (connection) {
      welcome(std::move(connection));
      continue;
    }
    if (errno == EAGAIN) return listener.socket.when_readable(again);
    const std::string cause = describe_errno();
    const auto silent = std::find_if(peers_.begin(), peers_.end(), [](const Peer& peer) {
      return !peer.arrival && !wait_readable(peer.socket.get(), Timeout::zero());
    });
    if (silent == peers_.end()) {
      log::info("cannot accept a client, and will try again: {}", cause);
      return listener.retry.after(20ms, again);
    }
    dismiss(silent, "no request came");
    if (listeners_.empty()) return;
  }
  listener.retry.after({}, again);
}

void Service::welcome(Descriptor connection) {
  const pid_t pid = peer_of(connection.get());
  const auto earlier = std::count_if(peers_.begin(), peers_.end(), [&](const Peer& peer) { return peer.pid == pid; });
  if (pid != 0 && static_cast<size_t>(earlier) >= limits::kConnectionsOfAProcess) {
    send_text(connection.get(), MessageKind::kRefused, "this process has too many connections to it");
    return;
  }
  const auto peer = peers_.emplace(peers_.end(), loop_, std::move(connection));
  peer->pid = pid;
  peer->socket.when_readable([this, peer] { greet(peer); });
  peer->patience.after(kGreetingTime, [this, peer] { dismiss(peer, "no request came"); });
}

void Service::greet(PeerPosition peer) {
  peer->patience = Timer(loop_);
  peer->arrival = Clock::now();
  try {
    check_peer(peer->socket.get());
    const std::optional<Message> request = receive_message(peer->socket.get());
    if (!request) return dismiss(peer);
    peer->socket.when_hung_up([this, peer] { note_hang_up(peer); });
    answer(peer, *request);
  } catch (const std::exception& error) {
    log::warning("refused process {}: {}", peer->pid, error.what());
    dismiss(peer, error.what());
  }
}

void Service::answer(PeerPosition peer, const Message& request) {
  const int socket = peer->socket.get();
  switch (request.kind) {
    case MessageKind::kHello:
      return admit(peer, Hello::decode(request.payload));
    case MessageKind::kHold:
      // Without an answer, the launcher starts a new service.
      if (listeners_.empty()) return dismiss(peer);
      if (is_draining_) throw Error(kDraining);
      // A process in another pid namespace cannot be watched.
      if (holders_ && peer->pid != 0) holders_->add(peer->pid, request.text());
      idleness_.reset();
      send_message(socket, MessageKind::kAccepted);
      return dismiss(peer);
    case MessageKind::kStatus:
      send_as_file(socket, describe_service(socket_path_, slots_.page(), workers_.all(), peers_));
      return dismiss(peer);
    case MessageKind::kQuit: {
      const bool is_forced = Reader(request.payload).get<uint8_t>() != 0;
      // It goes on listening, so that an operator can see and evict the clients that it waits for.
      is_draining_ = true;
      send_message(socket, MessageKind::kAccepted);
      return is_forced ? ended_() : end_if_unneeded();
    }
    case MessageKind::kEvict:
      return evict(peer, Reader(request.payload).get<pid_t>());
    case MessageKind::kUsage: {
      Writer usage;
      usage.put(slots_.memory_of(request.text()));
      usage.put(slots_.changes_of(request.text()));
      send_message(socket, MessageKind::kAccepted, usage.bytes());
      return dismiss(peer);
    }
    case MessageKind::kSuspend:
    case MessageKind::kResume:
      return pass_on(peer, {Reader(request.payload).get<pid_t>(), request.kind == MessageKind::kSuspend});
    case MessageKind::kSet:
      return change_policy(peer, Reader(request.payload));
    case MessageKind::kProbe:
      return probe(peer, Reader(request.payload));
    case MessageKind::kSelfTest:
      return self_tests_.ask(socket, Reader(request.payload));
    default:
      throw ProtocolError("unknown request");
  }
}

void Service::admit(PeerPosition peer, Hello hello) {
  if (is_draining_) throw Error(kDraining);
  if (static_cast<size_t>(std::count_if(peers_.begin(), peers_.end(), std::mem_fn(&Peer::is_client))) >=
      most_clients_) {
    throw Error(text("it has {} clients, which is its limit{}", most_clients_,
                     most_clients_ < limits::kClients ? " for want of descriptors (ulimit -Hn)" : ""));
  }
  hello.key.traits = within_reach(hello.key.traits);
  peer->hello = std::move(hello);
  idleness_.reset();
  // A forked child can keep the socket open after the client has died.
  if (peer->pid != 0) peer->process.emplace(loop_, peer->pid, [this, peer] { dismiss(peer); });
  reap_children();
  place(peer);
}

void Service::place(PeerPosition peer) {
  try {
    if (peer->is_direct()) return welcome_direct(peer);
    WorkerProcess* worker = workers_.choose(peer->hello->key, *peer->arrival);
    if (worker == nullptr) return;
    peer->slot_index =
        worker->adopt(peer->socket.get(), peer->pid, *peer->hello, std::exchange(peer->survivor, std::nullopt));
    peer->worker = worker;
    log::debug("process {} goes to worker {}", peer->pid, worker->pid());
  } catch (const Error& error) {
    log::warning("refused process {}: {}", peer->pid, error.what());
    dismiss(peer, error.what());
  }
}

void Service::welcome_direct(PeerPosition peer) {
  if (peer->hello->wants_mps && !peer->mps && !(peer->mps = mps_.lock())) {
    const Environment environment = environment_for(peer->hello->key);
    mps_ = peer->mps = std::make_shared<MpsDaemon>(loop_, helpers_, environment, [this] { review_soon(); });
  }
  if (peer->mps && !peer->mps->is_known()) return;
  peer->slot = slots_.take(peer->pid, *peer->hello, 0);
  Writer welcome;
  welcome.put(slots_.page().slot_of(*peer->slot));
  welcome.put_array(peer->mps ? peer->mps->pipe_directory : "");
  welcome.put_array(peer->mps ? peer->mps->problem : "");
  if (!send_message(peer->socket.get(), MessageKind::kAccepted, welcome.bytes(), slots_.file().get()))
    return dismiss(peer, text("it cannot share memory with this process: {}", describe_errno()));
  log::debug("process {} goes direct", peer->pid);
}

// The probe answers on the asker's socket.
void Service::probe(PeerPosition asker, Reader request) {
  const ApiDescriptor& api = descriptor_of(request.get<Api>());
  const std::string driver(request.get_text());
  const char* task = request.get<uint8_t>() != 0 ? "report-room" : "report";
  const Environment environment = environment_for({api.id, {}, get_variables(request)});
  const auto socket = std::make_shared<Descriptor>(fcntl(asker->socket.get(), F_DUPFD_CLOEXEC, 0));
  helpers_.start({"calrun-probe", std::string(api.name), task, driver}, environment, socket->get(),
                 [socket] { shutdown(socket->get(), SHUT_RDWR); });
}

// A daemon may close every descriptor. If it is direct it goes on, and still writes to its slot.
void Service::note_hang_up(PeerPosition peer) {
  if (!peer->slot || peer->pid == 0 || !maps_policy_page(peer->pid)) dismiss(peer);
}

void Service::evict(PeerPosition asker, pid_t client) {
  const auto is_meant = [&](const Peer& peer) { return peer.is_client() && peer.pid == client; };
  const bool is_known = client != 0 && std::any_of(peers_.begin(), peers_.end(), is_meant);
  if (!is_known) return dismiss(asker, text("process {} is no client of it; calrun --status lists them", client));
  for (Peer& peer : peers_) {
    if (!is_meant(peer) || !peer.slot) continue;
    peer.slot->is_evicted = true;
    peer.slot->account = 0;
    peer.hello.reset();
  }
  dismiss_if(is_meant, "this process was evicted with calrun --kill");
  asker->evicted = client;
  review_soon();
}

void Service::report_eviction(PeerPosition asker) {
  std::string warning;
  for (const WorkerProcess& worker : workers_.all()) {
    if (!worker.oldest_departure(asker->evicted)) continue;
    if (worker.is_stopping() || !Workers::is_stuck(worker, asker->evicted)) return;
    warning = text("the work of process {} does not end, so its memory stays until worker {} ends with its last client",
                   *asker->evicted, worker.pid());
  }
  send_text(asker->socket.get(), MessageKind::kAccepted, warning);
  dismiss(asker);
}

void Service::pass_on(PeerPosition asker, Order order) {
  try {
    give_order(order, slots_.page(), peers_);
  } catch (const Error& error) {
    return dismiss(asker, error.what());
  }
  send_message(asker->socket.get(), MessageKind::kAccepted);
  report_order(asker, order);
}

void Service::report_order(PeerPosition asker, Order order) {
  try {
    const std::optional<std::string> remark = outcome_of(order, slots_.page(), peers_);
    if (!remark) return asker->patience.after(5ms, [this, asker, order] { report_order(asker, order); });
    send_text(asker->socket.get(), MessageKind::kAccepted, *remark);
    dismiss(asker);
  } catch (const Error& error) {
    dismiss(asker, error.what());
  }
}

void Service::change_policy(PeerPosition asker, Reader request) {
  const auto process = request.get<pid_t>();
  const auto client = std::ranges::find_if(
      peers_, [&](const Peer& peer) { return peer.is_client() && peer.pid == process && process != 0; });
  // A job's script is no client, but is what users know of it.
  const std::string workload = client != peers_.end() ? client->hello->workload : workload_of_process(process);
  if (workload.empty())
    return dismiss(
        asker, text("process {} is no client of it, nor part of a calrun command; calrun --status lists the clients",
                    process));
  slots_.change_policy(workload, request.get<PolicyChange>());
  send_message(asker->socket.get(), MessageKind::kAccepted);
  dismiss(asker);
}

void Service::dismiss(PeerPosition peer, const std::string& reason) {
  if (!reason.empty()) send_text(peer->socket.get(), MessageKind::kRefused, reason);
  // Closing would not do: the worker has the socket too, and learns this way that the client has gone.
  shutdown(peer->socket.get(), SHUT_RDWR);
  if (peer->worker != nullptr) peer->worker->note_departure(peer->slot_index);
  peers_.erase(peer);
  review_soon();
}

template <class Condition>
size_t Service::dismiss_if(const Condition& condition, const std::string& reason) {
  const size_t before = peers_.size();
  for (auto peer = peers_.begin(); peer != peers_.end();) {
    if (const auto present = peer++; condition(*present)) dismiss(present, reason);
  }
  return before - peers_.size();
}

void Service::reap_children() {
  helpers_.reap();
  workers_.reap([&](WorkerProcess& worker, const std::string& cause) {
    log::info("{}", cause);
    for (Peer& peer : peers_) {
      if (peer.worker == &worker && (peer.survivor = worker.take_survivor(peer.slot_index))) peer.worker = nullptr;
    }
    dismiss_if([&](const Peer& peer) { return peer.worker == &worker; }, cause);
  });
  review_soon();
}

void Service::review_soon() {
  if (!std::exchange(is_review_due_, true)) next_review_.after({}, [this] { review(); });
}

void Service::review() {
  is_review_due_ = false;
  for (auto next = peers_.begin(); next != peers_.end();) {
    if (const auto peer = next++; peer->is_waiting()) place(peer);
  }
  workers_.retire_unwanted();
  for (auto next = peers_.begin(); next != peers_.end();) {
    if (const auto peer = next++; peer->evicted) report_eviction(peer);
  }
  end_if_unneeded();
  if (workers_.has_departures() && !is_review_due_) next_review_.after(100ms, [this] { review(); });
}

void Service::stop_listening() {
  if (!listeners_.empty() && inode_of(socket_path_) == socket_inode_) unlink(socket_path_.c_str());
  listeners_.clear();
}

void Service::end_if_unneeded() {
  const bool is_wanted = !is_draining_ && (!holders_ || !holders_->empty());
  const auto is_served = [](const Peer& peer) { return peer.is_client() || peer.evicted; };
  if (is_wanted || std::any_of(peers_.begin(), peers_.end(), is_served)) return idleness_.reset();
  const auto end = [this] {
    stop_listening();
    ended_();
  };
  if (is_draining_ || idle_time_.count() == 0) return end();
  if (!idleness_) idleness_.emplace(loop_).after(idle_time_, end);
}

}  // namespace calrun::supervisor
