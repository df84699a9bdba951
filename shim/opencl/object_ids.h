#pragma once

#include <mutex>
#include <vector>

#include "protocol/base/error.h"
#include "protocol/base/limits.h"
#include "protocol/base/text.h"
#include "protocol/opencl/messages.h"

namespace calrun::shim::opencl {

using calrun::opencl::ObjectId;

// The shim gives new objects their ids, so creating one needs no reply.
class ObjectIds {
 public:
  ObjectId take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) {
      if (made_ == limits::kObjects)
        throw Error(text("this process has {} objects, which is the limit", limits::kObjects));
      // With this room, give_back never allocates.
      if (free_.capacity() <= made_) free_.reserve(2 * size_t{made_} + 1);
      return {++made_, 1};
    }
    const ObjectId used = free_.back();
    free_.pop_back();
    return {used.index, used.generation + 1};
  }

  // Only after the object's release is in the ring.
  void give_back(ObjectId id) {
    const std::lock_guard lock(mutex_);
    free_.push_back(id);
  }

 private:
  std::mutex mutex_;
  uint32_t made_ = 0;
  std::vector<ObjectId> free_;
};

}  // namespace calrun::shim::opencl
