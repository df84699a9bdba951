#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

namespace calrun::shim::opencl {

// Storage for the objects behind handles. It is never freed, and a released object is replaced by a blank one, so a
// stale handle is an error and not a wild read. Objects are reused oldest first and late, to keep it so for long.
template <class Object>
class ObjectPool {
 public:
  Object* take() {
    const std::lock_guard lock(mutex_);
    if (waiting_ <= kQuarantine) return &slots_.emplace_back();
    --waiting_;
    return std::exchange(oldest_, oldest_->next);
  }

  void give_back(Object* object) {
    auto* slot = static_cast<Slot*>(object);
    // Outside the lock: the destructor may give back other objects.
    std::destroy_at(slot);
    std::construct_at(slot);
    const std::lock_guard lock(mutex_);
    (waiting_++ == 0 ? oldest_ : newest_->next) = slot;
    newest_ = slot;
  }

  // Safe for any pointer, and slow.
  bool owns(const void* pointer) {
    const std::lock_guard lock(mutex_);
    return std::any_of(slots_.begin(), slots_.end(), [&](const Slot& slot) { return &slot == pointer; });
  }

 private:
  static constexpr size_t kQuarantine = 64;

  struct Slot : Object {
    Slot* next = nullptr;
  };

  std::mutex mutex_;
  std::deque<Slot> slots_;
  Slot* oldest_ = nullptr;
  Slot* newest_ = nullptr;
  size_t waiting_ = 0;
};

}  // namespace calrun::shim::opencl
