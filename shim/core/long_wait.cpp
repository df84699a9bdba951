#include "shim/core/long_wait.h"

#include <set>

#include "protocol/base/log.h"
#include "shim/core/channel.h"
#include "shim/core/first_time.h"

namespace calrun::shim {
namespace {

// Of the whole process.
struct LongWaits {
  std::mutex mutex;
  std::set<const LongWait*> all;
};

}  // namespace

LongWait::~LongWait() {
  if (!start_) return;
  auto& waits = per_process<LongWaits>();
  const std::lock_guard lock(waits.mutex);
  waits.all.erase(this);
  tell_service();
}

void LongWait::note(Timeout waited) {
  if (waited < kLivenessPeriod) return;
  if (!start_) {
    auto& waits = per_process<LongWaits>();
    const std::lock_guard lock(waits.mutex);
    start_ = Clock::now() - waited;
    waits.all.insert(this);
    tell_service();
  }
  report_hold_up(waited);
}

// Of the oldest.
void LongWait::tell_service() {
  WaitReport report;
  for (const LongWait* wait : per_process<LongWaits>().all) {
    const auto waited =
        std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - wait->start_.value_or(Clock::now()))
            .count();
    if (&wait->channel_ == &channel_ && waited > report.milliseconds) report = {wait->subject_, waited};
  }
  channel_.send_report(report);
}

void LongWait::report_hold_up(Timeout waited) {
  constexpr std::chrono::seconds kPatience{5};
  const SessionLayout& shared = channel_.layout();
  const uint64_t consumed = shared.ring.consumed.load();
  if (std::exchange(consumed_, consumed) != consumed || consumed == shared.ring.written.load() || shared.is_paused)
    last_consumed_ = waited;
  if (shared.awaited_leases.load() == 0) last_without_lease_ = waited;
  const char* line = waited - last_without_lease_ >= kPatience
                         ? "a kernel that may print has waited 5 s for another client's; CAL_GROUP keeps clients apart"
                     : waited - last_consumed_ >= kPatience
                         ? "the worker has taken no command of this process's for 5 s: it is stopped, inside a call of "
                           "the driver's, or waiting for a long backlog to shrink"
                         : nullptr;
  if (line != nullptr && is_first_time(line)) log::warning("{}", line);
}

}  // namespace calrun::shim
