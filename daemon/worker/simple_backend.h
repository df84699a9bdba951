#pragma once

#include "daemon/worker/backend.h"
#include "daemon/worker/print_desk.h"

namespace calrun::worker {

// For an API whose clients share a `Machine` that loads the driver by itself.
template <Api Served, class Machine, class Client>
class SimpleBackend : public Backend {
 public:
  SimpleBackend(WorkerCounters& counters, PrintDesk& print_desk) : machine_(counters, print_desk) {}

  Api api() const override { return Served; }
  std::unique_ptr<ApiSession> open(std::shared_ptr<ClientLink> link) override {
    return std::make_unique<Client>(machine_, std::move(link));
  }

 private:
  Machine machine_;
};

}  // namespace calrun::worker
