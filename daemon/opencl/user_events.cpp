#include "daemon/opencl/user_events.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>
#include "daemon/opencl/pocl.h"
#include "protocol/opencl/info_readers.h"

namespace calrun::worker::opencl {
namespace {

// PoCL tells a command's dependants of its end a moment after every query shows that end, and nothing shows
// when it is through. To fail or release them meanwhile can crash it.
void outwait_pocl(const std::vector<Command>& commands) {
  if (commands.empty()) return;
  if (!is_pocl(
          info<cl_device_id>(driver().clGetCommandQueueInfo, commands.front().queue->owned.get(), CL_QUEUE_DEVICE)))
    return;
  const auto count_finished = [&] {
    return std::ranges::count_if(commands,
                                 [](const Command& command) { return status_of(command.event.get()) <= CL_COMPLETE; });
  };
  for (ptrdiff_t before = -1, now = count_finished(); now != before; now = count_finished()) {
    before = now;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

Owned<cl_event> UserEvents::create(cl_context context) {
  cl_int status = CL_SUCCESS;
  Owned<cl_event> event(driver().clCreateUserEvent(context, &status));
  require_success(status);
  unset_.emplace(event.get(), Unset{event, ++created_});
  unset_numbers_.insert(created_);
  return event;
}

void UserEvents::forget(cl_event event) {
  if (const auto node = unset_.extract(event)) unset_numbers_.erase(node.mapped().number);
}

void UserEvents::note_dependence(const Queue& queue, const Command& earlier) const {
  std::pair<uint64_t, uint64_t> added;
  if (const auto found = unset_.find(earlier.event.get()); found != unset_.end()) {
    added = {found->second.number, found->second.number};
  } else if (earlier.queue && may_block(*earlier.queue)) {
    added = earlier.queue->user_events;
  } else {
    return;
  }
  auto& [first, last] = queue.user_events;
  queue.user_events = may_block(queue) ? std::pair(std::min(first, added.first), std::max(last, added.second)) : added;
}

bool UserEvents::may_block(const Queue& queue) const {
  const auto found = unset_numbers_.lower_bound(queue.user_events.first);
  return found != unset_numbers_.end() && *found <= queue.user_events.second;
}

cl_int UserEvents::set(cl_event event, cl_int status) {
  const cl_int error = driver().clSetUserEventStatus(event, status);
  if (error != CL_SUCCESS) return error;
  any_failed_ = any_failed_ || status < 0;
  forget(event);
  if (unset_.empty() && !any_failed_) {
    sheltered_.clear();
    next_pruning_ = 0;
  }
  return CL_SUCCESS;
}

cl_event UserEvents::add_gate(uint64_t transfer, cl_context context) {
  cl_event gate = create(context).get();
  gates_[transfer].push_back(gate);
  return gate;
}

void UserEvents::open_gate(uint64_t transfer, cl_int status) {
  const auto found = gates_.find(transfer);
  if (found == gates_.end()) return;
  std::deque<cl_event>& gates = found->second;
  do {
    set(gates.front(), std::min(status, CL_COMPLETE));
    gates.pop_front();
  } while (status < 0 && !gates.empty());
  if (gates.empty()) gates_.erase(found);
}

void UserEvents::shelter(const Command& command) {
  if (sheltered_.size() > next_pruning_) {
    std::erase_if(sheltered_, [](const Command& old) { return status_of(old.event.get()) == CL_COMPLETE; });
    next_pruning_ = 2 * sheltered_.size() + 16;
  }
  sheltered_.push_back(command);
}

void UserEvents::abandon() {
  gates_.clear();
  if (unset_.empty()) return;
  outwait_pocl(sheltered_);
  any_failed_ = true;
  for (const auto& [event, unset] : unset_) driver().clSetUserEventStatus(event, kDeviceLost);
  unset_.clear();
  unset_numbers_.clear();
}

void UserEvents::await_sheltered() {
  if (sheltered_.empty()) return;
  std::set<cl_command_queue> queues;
  for (const Command& command : sheltered_) queues.insert(command.queue->owned.get());
  for (cl_command_queue queue : queues) driver().clFinish(queue);
  outwait_pocl(sheltered_);
  sheltered_.clear();
}

}  // namespace calrun::worker::opencl
