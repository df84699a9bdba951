#pragma once

#include <atomic>
#include <mutex>

namespace calrun::shim {

// Memory that reads as zeros in the child of a fork or a raw clone. It is never freed.
void* allocate_wiped_on_fork(size_t size);

// The one `State` of this process, made on first use. A forked child starts without one, so it can never write into
// its parent's ring. It is never destroyed, because programs call APIs from atexit handlers and static destructors.
template <class State>
State& per_process() {
  struct Slot {
    std::atomic<State*> state;
    std::mutex mutex;  // All zeros is an unlocked mutex.
  };
  static Slot& slot = *static_cast<Slot*>(allocate_wiped_on_fork(sizeof(Slot)));
  State* state = slot.state.load(std::memory_order_acquire);  // Pairs with the store below.
  if (state == nullptr) [[unlikely]] {
    const std::lock_guard lock(slot.mutex);
    state = slot.state.load(std::memory_order_relaxed);
    if (state == nullptr) state = new State();
    slot.state.store(state, std::memory_order_release);
  }
  return *state;
}

}  // namespace calrun::shim
