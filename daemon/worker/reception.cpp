#include "daemon/worker/reception.h"

#include <poll.h>
#include <sys/socket.h>

#include "daemon/common/programs.h"
#include "daemon/worker/session.h"
#include "protocol/control.h"
#include "protocol/log.h"

namespace calrun::worker {
namespace {

std::shared_ptr<Session> start_session(const Message& adoption, Backend& backend, WorkerCounters& counters) {
  const int socket = adoption.attachment.get();
  const auto client = static_cast<pid_t>(Reader(adoption.payload).get<int64_t>());
  ++counters.sessions;
  try {
    Descriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
    if (!copy) throw Error("the worker has run out of descriptors");
    auto session = std::make_shared<Session>(std::move(copy), client, backend);
    run_in_background([session, &counters]() mutable {
      session->run();
      session.reset();
      --counters.sessions;
    });
    return session;
  } catch (const std::exception& error) {
    --counters.sessions;
    log::error("cannot serve process {}: {}", client, error.what());
    send_text(socket, MessageKind::kRefused, error.what());
    shutdown(socket, SHUT_RDWR);
    return nullptr;
  }
}

}  // namespace

void receive_clients(Descriptor supervisor, Backend& backend, WorkerCounters& counters) {
  std::vector<std::shared_ptr<Session>> sessions;
  while (supervisor || !sessions.empty()) {
    std::vector<pollfd> watched;
    watched.reserve(sessions.size() + 1);
    for (const auto& session : sessions) watched.push_back({session->socket(), POLLRDHUP, 0});
    watched.push_back({supervisor.get(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) throw_errno("cannot watch the clients");

    for (size_t i = 0; i < sessions.size(); ++i) {
      if (watched[i].revents != 0) std::exchange(sessions[i], nullptr)->stop();
    }
    if (watched.back().revents != 0) {
      const std::optional<Message> message = receive_message(supervisor.get());
      if (!message) {
        supervisor = {};
      } else if (message->kind == MessageKind::kAdopt) {
        sessions.push_back(start_session(*message, backend, counters));
      } else if (message->kind == MessageKind::kMute) {
        discard_stream(STDERR_FILENO);
      }
    }
    std::erase(sessions, nullptr);
  }
}

}  // namespace calrun::worker
