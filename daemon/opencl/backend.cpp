#include "daemon/opencl/backend.h"

#include <optional>

#include "daemon/opencl/client.h"

namespace calrun::worker::opencl {
namespace {

class OpenClBackend : public Backend {
 public:
  OpenClBackend(WorkerCounters& counters, PrintDesk& print_desk) : counters_(counters), print_desk_(print_desk) {}

  Api api() const override { return Api::kOpenCl; }

  std::unique_ptr<ApiSession> open(std::shared_ptr<ClientLink> link) override {
    const std::lock_guard lock(mutex_);
    if (!platforms_) platforms_.emplace(counters_);
    return std::make_unique<Client>(*platforms_, print_desk_, std::move(link));
  }

 private:
  WorkerCounters& counters_;
  PrintDesk& print_desk_;
  std::mutex mutex_;
  std::optional<Platforms> platforms_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk) {
  return std::make_unique<OpenClBackend>(counters, print_desk);
}

}  // namespace calrun::worker::opencl
