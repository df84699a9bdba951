#include "protocol/ipc/waiting.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace calrun {

bool futex_wait(std::atomic<uint32_t>& word, uint32_t expected, Timeout timeout) {
  const timespec limit{timeout.count() / 1000000, timeout.count() % 1000000 * 1000};
  const long result = syscall(SYS_futex, &word, FUTEX_WAIT, expected, timeout == kForever ? nullptr : &limit);
  // A signal counts as a time-out: a steady stream of them must not keep the caller from checking on its peer.
  return result == 0 || errno == EAGAIN;
}

void futex_wake_all(std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX); }

bool Spinner::worth_trying() {
  if (const Clock::time_point end = busy_until_.load(std::memory_order_relaxed); end != Clock::time_point()) {
    if (Clock::now() < end) return false;
    busy_until_.store({}, std::memory_order_relaxed);
  }
  const uint32_t skips = waits_to_skip_.load(std::memory_order_relaxed);
  if (skips == 0) return true;
  waits_to_skip_.store(skips - 1, std::memory_order_relaxed);
  return false;
}

void Spinner::learn(Clock::duration overrun) {
  using namespace std::chrono_literals;
  const bool has_paid_off = overrun < Clock::duration::zero();
  // A yield to a thread that never sleeps costs its whole time slice, which no count of short waits makes up for.
  if (overrun > 1ms && penalty_.load(std::memory_order_relaxed) != 0)
    busy_until_.store(Clock::now() + std::min<Clock::duration>(30 * overrun, 100ms), std::memory_order_relaxed);
  constexpr uint32_t kMostSkips = 64;
  const uint32_t penalty = penalty_.load(std::memory_order_relaxed);
  if (!has_paid_off) waits_to_skip_.store(penalty, std::memory_order_relaxed);
  penalty_.store(has_paid_off ? penalty / 2 : std::min(2 * penalty + 1, kMostSkips), std::memory_order_relaxed);
}

void Spinner::give_way() { sched_yield(); }

}  // namespace calrun
