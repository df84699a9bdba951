#pragma once

#include <atomic>
#include <memory>

#include "daemon/worker/backend.h"
#include "protocol/ring.h"

namespace calrun::worker {

// Serves one client: carries out its commands in order, on one thread that never waits for the device.
class Session {
 public:
  // Creates the shared memory and welcomes the client with it.
  Session(Descriptor socket, pid_t client, Backend& backend);

  int socket() const { return socket_.get(); }
  // Returns after stop(), or when the client breaks the protocol, having released all that the client owned.
  void run();
  void stop();

 private:
  Session(Descriptor socket, pid_t client, Backend& backend, const Descriptor& memory);

  void await_commands();
  void execute(const RingConsumer::Command& command);
  int32_t dispatch(const CommandHeader& header, Request& request);
  int32_t execute_core(CoreOp op, Request& request);

  Descriptor socket_;
  pid_t client_;
  Backend& backend_;
  std::shared_ptr<ClientLink> link_;
  RingConsumer ring_;
  Segments segments_;
  Writer out_;
  Spinner spinner_;
  std::unique_ptr<ApiSession> api_;
  std::atomic<bool> stopped_{false};
};

}  // namespace calrun::worker
