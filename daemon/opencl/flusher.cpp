#include "daemon/opencl/flusher.h"

namespace calrun::worker::opencl {

bool Flusher::may_block(const Queue& queue) {
  std::erase_if(running_,
                [](const auto& each) { return each.second.wait_for(Timeout::zero()) == std::future_status::ready; });
  // A flush that is blocked may hold up those of other queues.
  return !running_.empty() || (user_events_.may_block(queue) && platforms_.has_blocking_flush(queue));
}

cl_int Flusher::flush(const std::shared_ptr<const Queue>& queue) {
  if (!may_block(*queue)) return driver().clFlush(queue->owned.get());
  postponed_.try_emplace(queue, Clock::now());
  return CL_SUCCESS;
}

void Flusher::poll() {
  std::erase_if(postponed_, [&](const auto& each) {
    const auto& [queue, since] = each;
    if (!may_block(*queue)) {
      driver().clFlush(queue->owned.get());
      return true;
    }
    if (running_.contains(queue) || Clock::now() - since < std::chrono::milliseconds(20)) return false;
    running_[queue] = std::async(std::launch::async, driver().clFlush, queue->owned.get());
    return true;
  });
}

void Flusher::finish() {
  for (const auto& [queue, since] : std::exchange(postponed_, {})) {
    if (const auto found = running_.find(queue); found != running_.end()) found->second.wait();
    running_[queue] = std::async(std::launch::async, driver().clFlush, queue->owned.get());
  }
  running_.clear();
}

}  // namespace calrun::worker::opencl
