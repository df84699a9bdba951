#pragma once

#include <mutex>
#include <vector>

#include "protocol/commands.h"
#include "protocol/error.h"
#include "protocol/limits.h"
#include "protocol/text.h"

namespace calrun::shim {

// The shim names new objects itself, so creating one needs no reply.
class Names {
 public:
  Name take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) {
      if (made_ == limits::kObjects)
        throw Error(text("this process has {} objects, which is the limit", limits::kObjects));
      // With this room, give_back never allocates.
      if (free_.capacity() <= made_) free_.reserve(2 * size_t{made_} + 1);
      return {++made_, 1};
    }
    const Name used = free_.back();
    free_.pop_back();
    return {used.index, used.generation + 1};
  }

  // Only after the object's release is in the ring.
  void give_back(Name name) {
    const std::lock_guard lock(mutex_);
    free_.push_back(name);
  }

 private:
  std::mutex mutex_;
  uint32_t made_ = 0;
  std::vector<Name> free_;
};

}  // namespace calrun::shim
