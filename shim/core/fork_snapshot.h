#pragma once

// No child inherits a segment, so none can write to its parent's. Where the application has pointers into one, a child
// of fork() finds a private copy instead, as it would of any other memory.

#include <list>
#include <mutex>

#include "shim/core/pages.h"

namespace calrun::shim {

// While one lives, the segments' pages among these are copied for each child.
class ForkSnapshot {
 public:
  explicit ForkSnapshot(std::span<std::byte> bytes);
  ForkSnapshot(const ForkSnapshot&) = delete;
  ForkSnapshot& operator=(const ForkSnapshot&) = delete;
  ~ForkSnapshot();

  // For replacing the application's pages.
  static std::unique_lock<std::mutex> hold_back_forks();

 private:
  std::list<Pages>::iterator entry_;
};

}  // namespace calrun::shim
