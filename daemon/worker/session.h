#pragma once

#include <atomic>
#include <memory>

#include "daemon/worker/backend.h"
#include "daemon/worker/suspension.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/ring.h"

namespace calrun::worker {

// Serves one client: carries out its commands in order, on one thread that never blocks in the driver.
class Session {
 public:
  // What the supervisor sends for a client. It has files if its worker has died.
  struct Arrival {
    std::shared_ptr<Descriptor> supervisor;
    Descriptor socket;
    CopyFiles files;
  };

  // Creates the shared memory and welcomes the client with it, or goes on with what the client has.
  Session(Arrival arrival, ClientRecord& record, Backend& backend, WorkerState& worker);

  int socket() const { return socket_.get(); }
  // Returns when the client has gone or has broken the protocol, having released all that it owned.
  void run();
  // For whichever thread finds the socket readable. False if the session is over, and then run() returns.
  bool check_socket();

 private:
  Session(Descriptor memory, Arrival&& arrival, ClientRecord& record, Backend& backend, WorkerState& worker);
  void take_over();
  void take_news();

  void serve();
  void stop();
  void drop(const std::string& reason);
  void note_wait(WaitReport report_untrusted);
  void hold_back();
  Descriptor take_segment();
  void await_commands();
  void take(const RingConsumer::Command& command);
  void execute(Api api, Request& request);
  void execute_apart(Api api, Request& request);
  static void explain(Request& request, std::string_view why);
  int32_t dispatch(Api api, Request& request);
  ApiSession& api_session();
  int32_t execute_core(CoreOp op, Request& request);

  Descriptor socket_;
  ClientRecord& record_;
  pid_t client_;
  Backend& backend_;
  std::shared_ptr<ClientLink> link_;
  RingConsumer ring_;
  Segments segments_;
  Writer out_;
  uint32_t commands_ = 0;
  Spinner spinner_;
  // For the spin after an early call.
  Spinner early_spinner_;
  Clock::time_point last_poll_;
  std::optional<Tenant> tenant_;
  std::shared_ptr<Descriptor> supervisor_;
  std::shared_ptr<Descriptor> memory_file_;
  CopyFiles inherited_;
  std::shared_ptr<Neighbours::Member> member_;
  std::unique_ptr<ApiSession> api_;
  // It comes and goes with the API's session.
  std::optional<Suspension> suspension_;
  std::shared_ptr<void> placement_;
  std::atomic<bool> stopped_{false};
  std::mutex socket_mutex_;
  // A client sends one at a time, and then the command that takes it.
  std::optional<Descriptor> arrived_segment_;
};

}  // namespace calrun::worker
