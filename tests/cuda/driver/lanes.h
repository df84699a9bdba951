#pragma once

#include <chrono>
#include <deque>

#include "tests/cuda/driver/core.h"

namespace calrun::test_driver {

struct Milestone {
  bool reached = false;
  std::chrono::steady_clock::time_point time;
  std::condition_variable changed;
};

// The end of one task. A null mark counts as reached.
using Mark = std::shared_ptr<Milestone>;
using Marks = std::vector<Mark>;
// Runs with the lock held.
using Work = std::function<void()>;

inline bool reached(const Mark& mark) { return !mark || mark->reached; }
void await(const Marks& marks);

// A thread that runs tasks in order. It starts with the first task, and ends when it is closed and has run them all.
class Lane : public std::enable_shared_from_this<Lane> {
 public:
  Mark push(Marks after, Work work);
  void close();

  const Mark& tail() const { return tail_; }

 private:
  struct Task {
    Marks after;
    Work work;
    Mark end;
  };

  void run();

  std::deque<Task> tasks_;
  std::condition_variable changed_;
  Mark tail_;
  bool running_ = false;
  bool closed_ = false;
};

}  // namespace calrun::test_driver
