#pragma once

#include <atomic>
#include <mutex>
#include <utility>

namespace calrun::shim {

// Memory that reads as zeros in the child of a fork or a raw clone. It is never freed.
void* allocate_wiped_on_fork(size_t size);

void show_to_leak_checkers(const void* object);

// Makes an object that is never freed. The program may run under a leak checker, which must not blame it for this one.
template <class Object, class... Arguments>
Object* make_lasting(Arguments&&... arguments) {
  auto* object = new Object(std::forward<Arguments>(arguments)...);
  show_to_leak_checkers(object);
  return object;
}

template <class State>
class PerProcess {
 public:
  // Null if it has not been made.
  [[gnu::always_inline]] static State* find() {
    const Slot* known = known_slot.load(std::memory_order_acquire);
    return known != nullptr ? known->state.load(std::memory_order_acquire) : nullptr;
  }
  [[gnu::always_inline]] static State& get() {
    State* state = find();
    return state != nullptr ? *state : make();
  }

 private:
  struct Slot {
    std::atomic<State*> state;
    std::mutex mutex;  // All zeros is an unlocked mutex.
  };

  [[gnu::noinline, gnu::cold]] static State& make() {
    static Slot& slot = *static_cast<Slot*>(allocate_wiped_on_fork(sizeof(Slot)));
    const std::lock_guard lock(slot.mutex);
    // These pair with the loads in find().
    if (slot.state == nullptr) slot.state = make_lasting<State>();
    known_slot = &slot;
    return *slot.state;
  }

  static inline std::atomic<Slot*> known_slot{nullptr};
};

// The one `State` of this process, made on first use. A forked child starts without one, so it can never write into
// its parent's ring. It is never destroyed, because programs call APIs from atexit handlers and static destructors.
template <class State>
[[gnu::always_inline]] inline State& per_process() {
  return PerProcess<State>::get();
}

}  // namespace calrun::shim
