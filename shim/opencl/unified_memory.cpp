#include "shim/opencl/unified_memory.h"

#include "protocol/ipc/fields.h"
#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

bool has_finished(const Ref<_cl_event>& event) {
  return info<cl_int>(manual::clGetEventInfo, event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS) <= CL_COMPLETE;
}

// Those that the new command makes needless go to `dropped`.
void add_user(UnifiedMemory::Events& users, const Ref<_cl_event>& event, UnifiedMemory::Events& dropped) {
  const auto is_kept = [&](const Ref<_cl_event>& old) {
    return !event->queue->is_in_order || old->queue != event->queue;
  };
  if (event->queue->is_in_order) {
    const auto end = std::partition(users.begin(), users.end(), is_kept);
    dropped.insert(dropped.end(), end, users.end());
    users.erase(end, users.end());
  }
  // Only when the list would have to grow, which keeps the cost constant for each command.
  if (constexpr size_t kFew = 64; users.size() >= kFew && users.size() == users.capacity()) {
    const auto end = std::partition(users.begin(), users.end(), std::not_fn(has_finished));
    dropped.insert(dropped.end(), end, users.end());
    users.erase(end, users.end());
    users.reserve(2 * users.size());
  }
  users.push_back(event);
}

}  // namespace

void UnifiedMemory::add(const Facts& facts) {
  const std::lock_guard lock(mutex_);
  allocations_.add({facts, {}});
  ++count_;
}

UnifiedMemory::Facts UnifiedMemory::facts_of(cl_context context, const void* address) {
  const std::lock_guard lock(mutex_);
  const Facts* found = allocations_.find(number_of(address));
  return found != nullptr && found->context == context->id ? *found : Facts();
}

UnifiedMemory::Events UnifiedMemory::remove(const Facts& facts) {
  // Declared first: the last reference to an event may run a context's destructor callbacks.
  Events dropped;
  const std::lock_guard lock(mutex_);
  Allocation* allocation = allocations_.find(facts.start);
  require(allocation != nullptr, CL_INVALID_VALUE);
  Events users = std::move(allocation->users);
  std::copy_if(users_of_all_.begin(), users_of_all_.end(), std::back_inserter(users),
               [&](const Ref<_cl_event>& event) { return event->context->id == facts.context; });
  allocations_.erase(facts.start);
  if (--count_ == 0) dropped.swap(users_of_all_);
  return users;
}

void UnifiedMemory::track(std::span<const void* const> addresses, bool uses_all, cl_event* event,
                          const std::function<void(cl_event*)>& enqueue) {
  DeviceMemory& memory = Client::get().device_memory();
  if (uses_all) memory.use_all();
  for (const void* address : addresses) memory.use(address);
  cl_event made = nullptr;
  enqueue(&made);
  const Ref<_cl_event> command(made, event != nullptr);
  set_if_given(event, made);
  Events dropped;
  const std::lock_guard lock(mutex_);
  if (uses_all) return add_user(users_of_all_, command, dropped);
  for (const void* address : addresses) {
    if (Allocation* allocation = allocations_.find(number_of(address))) add_user(allocation->users, command, dropped);
  }
}

}  // namespace calrun::shim::opencl
