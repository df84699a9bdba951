#pragma once

#include <sched.h>

#include <list>
#include <memory>
#include <mutex>

#include "protocol/policy/page.h"

namespace calrun::worker {

// Keeps the worker's threads on the cores that its clients may use, all of them together. Any thread may use it.
class CoreSet {
 public:
  CoreSet();
  // The client counts for as long as the result lives.
  std::shared_ptr<void> admit(const policy::ClientRecord& client);
  size_t clients();

 private:
  void apply();

  cpu_set_t all_{};
  std::mutex mutex_;
  cpu_set_t present_{};
  std::list<cpu_set_t> wanted_;
};

}  // namespace calrun::worker
