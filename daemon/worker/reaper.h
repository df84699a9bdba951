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
  struct Job {
    std::function<void()> release;
    // Starts what `release` waits for. Those of several jobs run first, so that their waits overlap.
    std::function<void()> begin = {};
    // It waits for no client's kernels, and so goes ahead of those that may.
    bool is_quick = false;
  };

  Reaper();

  void add(Job job);
  void add(std::function<void()> release) { add(Job{std::move(release)}); }
  // Waits until all that was added before has been released. False if the time runs out.
  bool drain(std::chrono::milliseconds patience);

 private:
  struct Line {
    std::deque<Job> jobs;
    uint64_t added = 0;
    uint64_t released = 0;
  };

  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  Line quick_;
  Line slow_;
};

}  // namespace calrun::worker
