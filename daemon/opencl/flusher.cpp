#include "daemon/opencl/flusher.h"

namespace calrun::worker::opencl {

bool Flusher::may_block(const Queue& queue) {
  std::erase_if(running_,
                [](const auto& each) { return each.second.wait_for(Timeout::zero()) == std::future_status::ready; });
  // A flush that is blocked may hold up those of other queues.
  return !running_.empty() || (user_events_.may_block(queue) && driver_state_.has_blocking_flush(queue));
}

cl_int Flusher::flush(const std::shared_ptr<const Queue>& queue, const Owned<cl_event>& awaited) {
  if (!may_block(*queue)) return driver().clFlush(queue->owned.get());
  const Owned<cl_event> event = queue->lane == 0 ? awaited : Owned<cl_event>();
  postponed_.try_emplace({queue, event.get()}, Postponed{event, Clock::now()});
  return CL_SUCCESS;
}

void Flusher::poll() {
  constexpr size_t kMostThreads = 64;
  std::erase_if(postponed_, [&](const auto& each) {
    const auto& [key, postponed] = each;
    cl_command_queue queue = key.first->owned.get();
    if (!may_block(*key.first)) {
      driver().clFlush(queue);
      return true;
    }
    if (running_.contains(key) || running_.size() >= kMostThreads || (key.first->lane == 0 && !postponed.awaited) ||
        Clock::now() - postponed.since < std::chrono::milliseconds(20))
      return false;
    running_[key] = std::async(std::launch::async, [queue, awaited = postponed.awaited] {
      cl_event event = awaited.get();
      return event != nullptr ? driver().clWaitForEvents(1, &event) : driver().clFlush(queue);
    });
    // It may not be blocked after all, and a driver that works inside these calls is seldom safe beside others.
    if (running_.size() == 1) running_[key].wait_for(std::chrono::milliseconds(250));
    return true;
  });
}

void Flusher::finish() {
  for (const auto& [key, postponed] : std::exchange(postponed_, {})) driver().clFlush(key.first->owned.get());
  running_.clear();
}

}  // namespace calrun::worker::opencl
