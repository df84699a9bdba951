#include "tests/support/inner_service.h"

#include <sys/socket.h>

#include <future>

#include "daemon/worker/reception.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/endpoint.h"

namespace calrun::test {

InnerService::InnerService(worker::Backend& backend, WorkerCounters& counters)
    : api_(backend.api), worker_(counters, page_.as<policy::Page>(), size_t{1} << 20) {
  std::string pattern = std::filesystem::temp_directory_path() / "calrun-test-XXXXXX";
  std::array<int, 2> ends{};
  if (mkdtemp(pattern.data()) == nullptr || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot start a service");
  directory_ = pattern;
  listener_ = listen_at(directory_ / "socket");
  control_ = Descriptor(ends[0]);
  reception_ = std::thread(worker::receive_clients, Descriptor(ends[1]), std::ref(backend), std::ref(worker_));
}

InnerService::~InnerService() {
  control_ = {};
  reception_.join();
  std::filesystem::remove_all(directory_);
}

std::unique_ptr<shim::Connection> InnerService::connect() {
  const auto passed_on = std::async(std::launch::async, [this] {
    const Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    wait_readable(client.get(), kForever);
    const Hello hello = Hello::decode(receive_message(client.get()).value().payload);
    policy::Page& page = worker_.registry.page;
    page.slots = std::min<size_t>(occupants_ + 1, limits::kClients);
    page.clients.at(occupants_ % limits::kClients).client_policy = hello.client_policy;
    page.clients.at(occupants_ % limits::kClients).account = 1;
    send_message(control_.get(), MessageKind::kAdopt, bytes_of(occupants_++ % limits::kClients), client.get());
  });
  const Environment environment = {{kSocketVariable, directory_ / "socket"}};
  return std::make_unique<shim::Connection>(api_, read_settings(environment), environment);
}

bool InnerService::await_release(Timeout patience) {
  return wait_readable(control_.get(), patience) &&
         receive_message(control_.get()).value().kind == MessageKind::kReleased;
}

}  // namespace calrun::test
