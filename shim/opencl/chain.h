#pragma once

#include <functional>

#include "shim/opencl/transfers.h"

namespace calrun::shim::opencl {

// Several commands that stand for one of the application's. Each waits for the one before, in any kind of queue.
class Chain {
 public:
  explicit Chain(const Schedule& whole) : whole_(whole) {}
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;
  // If the chain was left unfinished, what it queued fails.
  ~Chain();

  // `step` queues one command by the schedule that it gets.
  void then(const std::function<void(const Schedule&)>& step);
  void then_copy(cl_mem from, cl_mem to);
  // Runs `work` on the callback thread, while a user event holds back what follows. At most once in a chain.
  void then_on_host(std::function<void()> work);
  // Blocks if the schedule says so, and gives the application an event of this type.
  cl_int finish(cl_command_type type);

 private:
  struct HostStep;

  Schedule whole_;
  Ref<_cl_event> first_;
  Ref<_cl_event> last_;
  Ref<_cl_event> host_may_start_;
  HostStep* host_step_ = nullptr;
};

}  // namespace calrun::shim::opencl
