#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "shim/core/runtime_options.h"

namespace calrun::shim {

// Runs the application's callbacks as the streamCallbacks options say. Its threads start on first use.
class CallbackPool {
 public:
  static CallbackPool& get();

  // In the mode with a single thread, that is the caller's. `numa_nodes` has a bit for each that is known to be in use.
  void run(std::function<void()> callback, uint64_t numa_nodes);
  // For an application's thread that waits: runs one callback, if one is due and no thread of the pool has taken it.
  bool help();

 private:
  struct Layout {
    uint32_t threads = 0;
    // 0 if they are not bound.
    uint64_t nodes = 0;
    bool operator==(const Layout&) const = default;
  };

  void start_threads(Layout layout);
  void work(uint64_t generation);
  void run_next(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> due_;
  Layout layout_;
  // Threads of an earlier one end.
  uint64_t generation_ = 0;
};

}  // namespace calrun::shim
