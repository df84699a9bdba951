#pragma once

#include "daemon/worker/backend.h"
#include "daemon/worker/print_desk.h"

namespace calrun::worker {

// For an API whose clients share a `Machine`, which is made for the first of them.
template <Api Served, class Machine, class Client, const auto& CommandNames>
class SimpleBackend : public Backend {
 public:
  SimpleBackend(WorkerCounters& counters, PrintDesk& print_desk) : counters_(counters), print_desk_(print_desk) {}

  Api api() const override { return Served; }
  std::unique_ptr<ApiSession> open(std::shared_ptr<ClientLink> link, Tenant& tenant) override {
    const std::lock_guard lock(mutex_);
    if (!machine_) machine_.emplace(counters_, print_desk_);
    return std::make_unique<Client>(*machine_, std::move(link), tenant);
  }
  const char* name_of_command(uint16_t op) const override { return op < CommandNames.size() ? CommandNames[op] : ""; }

 private:
  WorkerCounters& counters_;
  PrintDesk& print_desk_;
  std::mutex mutex_;
  std::optional<Machine> machine_;
};

}  // namespace calrun::worker
