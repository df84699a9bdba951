#pragma once

#include "protocol/policy/suspension.h"
#include "shim/cuda/entry.h"

namespace calrun::shim::cuda {

class DirectProcess;

// Suspends a direct process by the driver's checkpoint calls. A thread of its own listens for orders and idleness.
//
// While the process is suspended, the driver holds its calls and tells nobody. So in one that resumes by itself, every
// call passes a gate first.
class Checkpoints final : private policy::Suspension {
 public:
  // Once the driver has started.
  explicit Checkpoints(DirectProcess& process);

  void enter();
  void leave() { --calls_inside_; }

  // Runs an allocation, for which an oversubscriber has others yield. `bytes` is 0 if a pool may have them already.
  CUresult allocate(const policy::SharedDevice& device, size_t bytes, const std::function<CUresult()>& call);

 private:
  std::string move_out(Timeout patience) override;
  bool move_in() override;
  bool pause(Timeout time) override;
  void remark(const std::string& line) override;

  void listen();
  void close_gate(Timeout patience);
  // Runs `action` as the only thread that moves memory, and as if this one were in no call.
  template <class Action>
  auto outside_call(const Action& action);

  DirectProcess& process_;
  std::mutex mutex_;
  bool is_ending_ = false;
  std::atomic<bool> is_gate_closed_{false};
  std::atomic<uint32_t> calls_inside_{0};
  std::atomic<bool> has_been_called_{false};
  std::vector<policy::Tenant::Charge> on_host_;
};

}  // namespace calrun::shim::cuda
