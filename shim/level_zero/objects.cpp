#include "shim/level_zero/objects.h"

#include "shim/core/recent.h"

namespace calrun::shim::level_zero {
namespace {

// Not a member: a forked child has a table of its own, and the finds of the thread that forked.
std::atomic<uint64_t> objects_version{0};

}  // namespace

Objects::Objects() { ++objects_version; }

Object& Objects::add(const void* handle) {
  // Declared first, so that one that it replaces is freed after the lock.
  auto object = std::make_unique<Object>();
  const std::lock_guard lock(mutex_);
  object->serial = ++made_;
  objects_[handle].swap(object);
  if (object) ++objects_version;
  return *objects_[handle];
}

Object* Objects::find(const void* handle) {
  thread_local Recent<Object*> recent;
  return recent.get(handle, objects_version, [&] {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    return found != objects_.end() ? found->second.get() : nullptr;
  });
}

Object& Objects::get(const void* handle) {
  require(handle != nullptr, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  Object* object = find(handle);
  require(object != nullptr);
  return *object;
}

void Objects::remove(const void* handle, uint64_t serial) {
  decltype(objects_)::node_type removed;
  const std::lock_guard lock(mutex_);
  // The driver may have given the handle to another thread's new object already.
  if (const auto found = objects_.find(handle); found != objects_.end() && found->second->serial == serial)
    removed = objects_.extract(found);
  ++objects_version;
}

std::vector<std::pair<Wait, const void*>> Objects::submitters() {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<Wait, const void*>> found;
  for (const auto& [handle, object] : objects_) {
    if (object->is_queue || object->is_immediate)
      found.emplace_back(object->is_queue ? Wait::kQueue : Wait::kList, handle);
  }
  return found;
}

}  // namespace calrun::shim::level_zero
