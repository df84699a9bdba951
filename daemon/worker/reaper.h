#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace calrun::worker {

// To clear and free memory, or to unload code, may wait for every client's kernels. The reaper does that waiting on a
// thread of its own. Any thread may use it, and it is never destroyed.
class Reaper {
 public:
  Reaper();

  void add(std::function<void()> release);
  // Waits until all that was added before has been released. False if the time runs out.
  bool drain(std::chrono::milliseconds patience);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> releases_;
  uint64_t added_ = 0;
  uint64_t released_ = 0;
};

}  // namespace calrun::worker
