#pragma once

// How a thread waits for another process: spin while that pays, then sleep on a futex.

#include <atomic>
#include <chrono>
#include <cstdint>

#include "protocol/ipc/shared_layout.h"

namespace calrun {

using Clock = std::chrono::steady_clock;
using Timeout = std::chrono::microseconds;
inline constexpr Timeout kForever = Timeout::max();

// False if the time ran out. It may also return early for no reason.
bool futex_wait(std::atomic<uint32_t>& word, uint32_t expected, Timeout timeout);
void futex_wake_all(std::atomic<uint32_t>& word);

// Sleeps unless `ready`, which must read with sequential consistency what the ringer wrote likewise before ring():
// then either the sleeper sees that write, or the ringer sees `sleeping`. False if the time ran out.
template <class Ready>
bool sleep_on(Doorbell& bell, Timeout timeout, const Ready& ready) {
  bell.sleeping.store(1);  // Pairs with the load in ring().
  const bool woken = ready() || futex_wait(bell.sleeping, 1, timeout);
  bell.sleeping.store(0, std::memory_order_relaxed);
  return woken;
}

// Makes no system call unless somebody sleeps.
inline void ring(Doorbell& bell) {
  if (bell.sleeping.load() != 0 && bell.sleeping.exchange(0) != 0) futex_wake_all(bell.sleeping);
}

// Decides from recent waits whether to spin. A spin yields, so it gives way to any thread that has work; one that runs
// out of time shows that the waits are long or the cores are busy, and the next few waits then sleep at once.
class Spinner {
 public:
  // True if `ready` came true.
  template <class Ready>
  bool spin(const Ready& ready) {
    if (ready()) return true;
    if (!worth_trying()) return false;
    const Clock::time_point deadline = Clock::now() + kBudget;
    Clock::duration overrun{-1};
    bool arrived = false;
    while (overrun < Clock::duration::zero() && !arrived) {
      give_way();
      arrived = ready();
      overrun = Clock::now() - deadline;
    }
    learn(overrun);
    return arrived;
  }
  // A no counts as one of the waits that sleep at once.
  bool worth_trying();

 private:
  // A few times the cost of sleeping and being woken.
  static constexpr std::chrono::microseconds kBudget{200};

  void learn(Clock::duration overrun);
  static void give_way();

  // Hints, shared by threads without ordering.
  std::atomic<uint32_t> waits_to_skip_{0};
  std::atomic<uint32_t> penalty_{0};
  std::atomic<Clock::time_point> busy_until_{};
};

}  // namespace calrun
