#include "tests/cuda/driver/lanes.h"

#include <thread>

namespace calrun::test_driver {

void await(const Marks& marks) {
  for (const Mark& mark : marks) {
    while (!reached(mark)) sleep_on(mark->changed);
  }
}

Mark Lane::push(Marks after, Work work) {
  if (!running_) {
    std::thread([self = shared_from_this()] { self->run(); }).detach();
    running_ = true;
  }
  tail_ = std::make_shared<Milestone>();
  tasks_.push_back({std::move(after), std::move(work), tail_});
  changed_.notify_one();
  return tail_;
}

void Lane::close() {
  closed_ = true;
  changed_.notify_one();
}

void Lane::run() {
  const std::lock_guard lock(process().lock);
  while (!tasks_.empty() || !closed_) {
    if (tasks_.empty()) {
      sleep_on(changed_);
      continue;
    }
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    await(task.after);
    if (task.work) task.work();
    task.end->reached = true;
    task.end->time = std::chrono::steady_clock::now();
    task.end->changed.notify_all();
  }
  running_ = false;
}

}  // namespace calrun::test_driver
