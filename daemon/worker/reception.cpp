#include "daemon/worker/reception.h"

#include <malloc.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <map>

#include "daemon/worker/session.h"
#include "protocol/base/log.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/programs.h"

namespace calrun::worker {
namespace {

// The supervisor holds back new clients until it has this, so it must not be lost.
void report_release(const Descriptor& supervisor, uint64_t slot) {
  send_surely(supervisor.get(), MessageKind::kReleased, bytes_of(slot));
}

// That takes a while, and a short job has left little.
void trim_heap_after(Clock::time_point session_start) {
  if (Clock::now() - session_start > std::chrono::milliseconds(250)) malloc_trim(0);
}

class Reception {
 public:
  Reception(Descriptor supervisor, Backend& backend, WorkerState& worker)
      : supervisor_(std::make_shared<Descriptor>(std::move(supervisor))), backend_(backend), worker_(worker) {
    watch(supervisor_->get());
  }

  void run() {
    while (has_supervisor_ || !sessions_.empty()) {
      epoll_event event{};
      const int ready = epoll_wait(events_.get(), &event, 1, -1);
      if (ready < 0 && errno != EINTR) throw_errno("cannot watch the clients");
      if (ready <= 0) continue;
      if (event.data.fd == supervisor_->get()) {
        obey_supervisor();
      } else if (!sessions_.at(event.data.fd)->check_socket()) {
        unwatch(event.data.fd);
        sessions_.erase(event.data.fd);
      }
    }
  }

 private:
  void watch(int socket) {
    epoll_event event{EPOLLIN | EPOLLRDHUP, {.fd = socket}};
    if (epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket, &event) != 0) throw_errno("cannot watch a socket");
  }
  void unwatch(int socket) { epoll_ctl(events_.get(), EPOLL_CTL_DEL, socket, nullptr); }

  void obey_supervisor() {
    std::optional<Message> message = receive_message(supervisor_->get());
    if (!message) {
      unwatch(supervisor_->get());
      has_supervisor_ = false;
      worker_.neighbours.lose_supervisor();
    } else if (message->kind == MessageKind::kCopyFile) {
      files_.emplace(Reader(message->payload).get<std::array<uint64_t, 2>>()[1], std::move(message->attachment));
    } else if (message->kind == MessageKind::kAdopt) {
      adopt(Reader(message->payload).get<uint64_t>(), std::move(message->attachment));
    }
  }

  void adopt(uint64_t slot, Descriptor socket) {
    ClientRecord& record = worker_.registry.page.clients.at(slot);
    CopyFiles files = std::exchange(files_, {});
    try {
      if (!socket) throw Error("the worker has run out of descriptors");
      auto session = std::make_shared<Session>(Session::Arrival{supervisor_, std::move(socket), std::move(files)},
                                               record, backend_, worker_);
      watch(session->socket());
      sessions_.emplace(session->socket(), session);
      run_in_background([session, slot, supervisor = supervisor_]() mutable {
        const Clock::time_point start = Clock::now();
        std::exchange(session, nullptr)->run();
        report_release(*supervisor, slot);
        trim_heap_after(start);
      });
    } catch (const std::exception& error) {
      log::error("cannot serve process {}: {}", record.pid.load(), error.what());
      // The supervisor passes this on: the socket may never have arrived here.
      Writer refusal;
      refusal.put(slot);
      refusal.put_array(std::string_view(error.what()));
      send_message(supervisor_->get(), MessageKind::kRefused, refusal.bytes());
      report_release(*supervisor_, slot);
    }
  }

  Descriptor events_{epoll_create1(EPOLL_CLOEXEC)};
  std::shared_ptr<Descriptor> supervisor_;
  bool has_supervisor_ = true;
  // For the next client that it sends.
  CopyFiles files_;
  Backend& backend_;
  WorkerState& worker_;
  std::map<int, std::shared_ptr<Session>> sessions_;
};

}  // namespace

void receive_clients(Descriptor supervisor, Backend& backend, WorkerState& worker) {
  Reception(std::move(supervisor), backend, worker).run();
}

}  // namespace calrun::worker
