#pragma once

#include <filesystem>
#include <thread>

#include "daemon/worker/backend.h"
#include "shim/core/connection.h"

namespace calrun::test {

// A worker's real reception and sessions inside this process, where a sanitizer sees both ends. It stands in for the
// supervisor, and passes on whoever connects.
class InnerService {
 public:
  InnerService(worker::Backend& backend, WorkerCounters& counters);
  InnerService(const InnerService&) = delete;
  InnerService& operator=(const InnerService&) = delete;
  // Its connections must have been closed.
  ~InnerService();

  worker::WorkerState& state() { return worker_; }

  std::unique_ptr<shim::Connection> connect();
  // Whether one more session has ended and released everything.
  bool await_release(Timeout patience = std::chrono::seconds(60));

 private:
  const BuiltApi& api_;
  SharedMemory page_{create_sealed_file("test", sizeof(policy::Page))};
  worker::WorkerState worker_;
  std::filesystem::path directory_;
  Descriptor listener_;
  Descriptor control_;
  uint64_t occupants_ = 0;
  std::thread reception_;
};

}  // namespace calrun::test
