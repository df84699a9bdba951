#include "daemon/supervisor/service.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "daemon/common/programs.h"
#include "daemon/supervisor/processes.h"
#include "protocol/log.h"

namespace calrun::supervisor {
namespace {

using namespace std::chrono_literals;

// Idle workers stay so that the next client finds the driver warm, but each holds a context.
constexpr size_t kMostIdleWorkers = 4;
constexpr auto kGreetingTime = 60s;

ino_t inode_of(const std::string& path) {
  struct stat facts {};
  return lstat(path.c_str(), &facts) == 0 ? facts.st_ino : 0;
}

}  // namespace

Service::Service(EventLoop& loop, Descriptor listener, std::string socket_path, Handler ended)
    : loop_(loop),
      socket_path_(std::move(socket_path)),
      socket_inode_(inode_of(socket_path_)),
      ended_(std::move(ended)),
      accept_retry_(loop) {
  fcntl(listener.get(), F_SETFL, O_NONBLOCK);
  listener_.emplace(loop, std::move(listener));
  listener_->when_readable([this] { accept_peers(); });
  log::info("listening at {}", socket_path_);
}

Service::~Service() {
  stop_listening();
  for (const Peer& peer : peers_) {
    if (peer.worker != nullptr) send_text(peer.socket.get(), MessageKind::kRefused, "it was stopped");
  }
}

void Service::hold_for(pid_t process, const std::string& workload) {
  holders_.emplace(
      loop_, [this] { mute(); }, [this] { end_if_unneeded(); });
  holders_->add(process, workload);
}

void Service::accept_peers() {
  if (!listener_) return;
  while (Descriptor connection{accept4(listener_->get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    const auto peer = peers_.emplace(peers_.end(), loop_, std::move(connection));
    peer->socket.when_readable([this, peer] { greet(peer); });
    peer->patience.after(kGreetingTime, [this, peer] { dismiss(peer, "no request came"); });
  }
  if (errno == EAGAIN) return listener_->when_readable([this] { accept_peers(); });
  log::warning("cannot accept a client, and will try again: {}", describe_errno());
  accept_retry_.after(1s, [this] { accept_peers(); });
}

void Service::greet(PeerPosition peer) {
  peer->patience = Timer(loop_);
  try {
    peer->pid = check_peer(peer->socket.get());
    const std::optional<Message> request = receive_message(peer->socket.get());
    if (!request) return dismiss(peer);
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
      if (!listener_) return dismiss(peer);
      // A process in another pid namespace cannot be watched.
      if (holders_ && peer->pid != 0) holders_->add(peer->pid, request.text());
      send_message(socket, MessageKind::kAccepted);
      return dismiss(peer);
    case MessageKind::kStatus:
      if (!send_text(socket, MessageKind::kAccepted, status())) throw_errno("cannot send the status");
      return dismiss(peer);
    case MessageKind::kQuit:
      stop_listening();
      send_text(socket, MessageKind::kAccepted, std::to_string(getpid()));
      return end_if_unneeded();
    default:
      throw ProtocolError("unknown request");
  }
}

void Service::admit(PeerPosition peer, Hello hello) {
  reap_workers();
  retire_idle_workers();
  const auto found = std::find_if(workers_.begin(), workers_.end(), [&](const WorkerProcess& worker) {
    return worker.key() == hello && !worker.counters().is_spent;
  });
  if (found == workers_.end()) {
    workers_.emplace_front(loop_, std::move(hello));
  } else {
    workers_.splice(workers_.begin(), workers_, found);
  }
  peer->worker = &workers_.front();
  peer->worker->adopt(peer->socket.get(), peer->pid);
  peer->socket.when_hung_up([this, peer] { dismiss(peer); });
  // A forked child can keep the socket open after the client has died.
  if (peer->pid != 0) peer->process.emplace(loop_, peer->pid, [this, peer] { dismiss(peer); });
  log::debug("process {} goes to worker {}", peer->pid, peer->worker->pid());
}

void Service::dismiss(PeerPosition peer, const std::string& reason) {
  if (!reason.empty()) send_text(peer->socket.get(), MessageKind::kRefused, reason);
  // Closing would not do: the worker has the socket too, and learns this way that the client has gone.
  shutdown(peer->socket.get(), SHUT_RDWR);
  peers_.erase(peer);
  retire_idle_workers();
  end_if_unneeded();
}

void Service::reap_workers() {
  for (auto worker = workers_.begin(); worker != workers_.end();) {
    const std::optional<std::string> cause = worker->reap();
    if (!cause) {
      ++worker;
      continue;
    }
    log::info("{}", *cause);
    std::erase_if(peers_, [&](const Peer& peer) {
      if (peer.worker == &*worker) send_text(peer.socket.get(), MessageKind::kRefused, *cause);
      return peer.worker == &*worker;
    });
    worker = workers_.erase(worker);
  }
  end_if_unneeded();
}

bool Service::has_clients(const WorkerProcess& worker) const {
  return std::any_of(peers_.begin(), peers_.end(), [&](const Peer& peer) { return peer.worker == &worker; });
}

void Service::retire_idle_workers() {
  size_t idle = 0;
  workers_.remove_if([&](const WorkerProcess& worker) {
    return !has_clients(worker) && (worker.counters().is_spent || ++idle > kMostIdleWorkers);
  });
}

// Whoever reads the starter's stderr waits until every writer has closed it.
void Service::mute() {
  discard_stream(STDERR_FILENO);
  for (WorkerProcess& worker : workers_) worker.mute();
}

void Service::stop_listening() {
  if (listener_ && inode_of(socket_path_) == socket_inode_) unlink(socket_path_.c_str());
  listener_.reset();
}

void Service::end_if_unneeded() {
  const bool wanted = listener_ && (!holders_ || !holders_->empty());
  if (wanted || std::any_of(peers_.begin(), peers_.end(), [](const Peer& peer) { return peer.worker; })) return;
  stop_listening();
  ended_();
}

std::string Service::status() const {
  using nlohmann::json;
  json workers = json::array();
  for (const WorkerProcess& worker : workers_) {
    json clients = json::array();
    for (const Peer& peer : peers_) {
      if (peer.worker == &worker) clients.push_back({{"pid", peer.pid}, {"command", command_of(peer.pid)}});
    }
    workers.push_back({{"pid", worker.pid()},
                       {"api", name_of(worker.key().api)},
                       {"group", worker.key().group},
                       {"driver_settings", worker.key().driver_settings},
                       {"contexts_created", worker.counters().contexts_created.load()},
                       {"sessions", worker.counters().sessions.load()},
                       {"clients", clients}});
  }
  const json status = {{"pid", getpid()}, {"socket", socket_path_}, {"version", kRelease}, {"workers", workers}};
  return status.dump(-1, ' ', true, json::error_handler_t::replace);
}

}  // namespace calrun::supervisor
