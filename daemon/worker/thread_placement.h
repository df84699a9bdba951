#pragma once

#include <sched.h>

#include <list>
#include <memory>
#include <mutex>

#include "protocol/policy/page.h"

namespace calrun::worker {

// Keeps the worker's threads on the cores that its clients may use, and as nice as the least nice of them. Any thread
// may use it.
class ThreadPlacement {
 public:
  ThreadPlacement();
  // The client counts for as long as the result lives.
  std::shared_ptr<void> admit(const policy::ClientRecord& client);
  size_t clients();

 private:
  struct Place {
    cpu_set_t cores{};
    int niceness = 0;
  };

  void apply();

  Place first_;
  // Otherwise all its clients are equally nice.
  const bool may_renice_;
  std::mutex mutex_;
  Place present_;
  std::list<Place> wanted_;
};

}  // namespace calrun::worker
