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

  // `step` queues one command by the schedule that it gets.
  void then(const std::function<void(const Schedule&)>& step);
  void then_copy(cl_mem from, cl_mem to);
  // Runs `work` on the callback thread, while the worker holds back what follows.
  void then_on_host(std::function<void()> work);
  // Blocks if the schedule says so, and gives the application an event of this type.
  cl_int finish(cl_command_type type);

 private:
  struct HostStep;

  Schedule whole_;
  Ref<_cl_event> first_;
  Ref<_cl_event> last_;
};

}  // namespace calrun::shim::opencl
