#include "daemon/cuda/backend.h"

#include "daemon/cuda/client.h"

namespace calrun::worker::cuda {
namespace {

class CudaBackend : public Backend {
 public:
  CudaBackend(WorkerCounters& counters, PrintDesk& print_desk) : machine_(counters, print_desk) {}

  Api api() const override { return Api::kCuda; }
  std::unique_ptr<ApiSession> open(std::shared_ptr<ClientLink> link) override {
    return std::make_unique<Client>(machine_, std::move(link));
  }

 private:
  Machine machine_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(WorkerCounters& counters, PrintDesk& print_desk) {
  return std::make_unique<CudaBackend>(counters, print_desk);
}

}  // namespace calrun::worker::cuda
