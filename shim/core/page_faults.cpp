#include "shim/core/page_faults.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <utility>

#include "protocol/base/error.h"
#include "shim/core/per_process.h"

namespace calrun::shim {
namespace {

// A program's handler may pass faults on to the one of ours that it found, and ours may have been put in front of it
// since. So each handler that is displaced gets another of ours, and no fault goes round in a circle.
constexpr size_t kMostFaultHandlers = 32;
std::array<struct sigaction, kMostFaultHandlers> displaced_actions;
size_t displaced_count = 0;
std::atomic<bool (*)(const void*)> fault_resolver;

void pass_fault_on(const struct sigaction& action, int signal, siginfo_t* info, void* context) {
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    const bool was_sent = info->si_code <= 0;
    if (was_sent && action.sa_handler == SIG_IGN) return;
    // A fault happens again on return.
    std::signal(signal, SIG_DFL);
    if (was_sent) raise(signal);
    return;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) std::signal(signal, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &action.sa_mask, nullptr);
  (action.sa_flags & SA_SIGINFO) != 0 ? action.sa_sigaction(signal, info, context) : action.sa_handler(signal);
}

template <size_t kPlace>
void on_fault(int signal, siginfo_t* info, void* context) {
  const int saved = errno;
  const bool is_resolved = info->si_code == SEGV_ACCERR && fault_resolver.load()(info->si_addr);
  errno = saved;
  if (!is_resolved) pass_fault_on(displaced_actions[kPlace], signal, info, context);
}

constexpr auto kFaultHandlers = []<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
  return std::array{&on_fault<kPlaces>...};
}
(std::make_index_sequence<kMostFaultHandlers>());

}  // namespace

void catch_page_faults(bool (*resolve)(const void* address)) {
  struct Installing : std::mutex {};
  const std::lock_guard lock(per_process<Installing>());
  struct sigaction current {};
  sigaction(SIGSEGV, nullptr, &current);
  if (std::ranges::count(kFaultHandlers, current.sa_sigaction) != 0) return;

  size_t place = 0;
  while (place < displaced_count && displaced_actions[place].sa_handler != current.sa_handler) ++place;
  if (place == kMostFaultHandlers)
    throw Error("shared memory cannot migrate: the program has too many SIGSEGV handlers");
  displaced_count = std::max(displaced_count, place + 1);
  displaced_actions[place] = current;
  fault_resolver = resolve;
  // Not on the program's alternate stack, which may be too small for a round trip.
  struct sigaction ours {};
  ours.sa_sigaction = kFaultHandlers[place];
  ours.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGSEGV, &ours, nullptr);
}

}  // namespace calrun::shim
