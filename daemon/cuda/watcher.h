#pragma once

#include <deque>
#include <functional>
#include <map>

#include "daemon/cuda/context.h"
#include "protocol/waiting.h"

namespace calrun::worker::cuda {

// Learns of one client's completions by asking the driver about events. A host callback would be slower, and would
// not come after a fault. For the session's thread only.
class Watcher {
 public:
  using Action = std::function<void(CUresult status)>;

  // Events of one lane complete in order. An urgent action runs after those of all other events that came before it.
  void watch(const void* lane, Event event, bool is_urgent, Action action);
  void poll();
  bool is_watching(const void* lane) const { return lanes_.contains(lane); }
  Timeout poll_period() const;

 private:
  struct Watch {
    Event event;
    bool is_urgent;
    Action action;
    CUresult status = CUDA_ERROR_NOT_READY;
  };

  bool collect(std::vector<Watch>& finished);

  std::map<const void*, std::deque<Watch>> lanes_;
  size_t watches_ = 0;
  size_t urgent_ = 0;
  Clock::time_point last_change_;
};

}  // namespace calrun::worker::cuda
