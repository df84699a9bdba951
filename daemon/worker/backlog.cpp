#include "daemon/worker/backlog.h"

#include <utility>
#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun::worker {

void Backlog::follow(std::function<bool()> has_finished) {
  samples_.push_back(std::move(has_finished));
  has_grown_ = true;
}

bool Backlog::is_full(bool may_be_held, Clock::time_point now) {
  constexpr std::chrono::seconds kPatience{10};
  const bool has_shrunk = std::erase_if(samples_, [](const auto& has_finished) { return has_finished(); }) != 0;
  if (std::exchange(has_grown_, false) || has_shrunk) last_change_ = now;
  if (samples_.size() * kSpacing <= (may_be_held ? limits::kHeldCommands : limits::kQueuedCommands)) return false;
  if (may_be_held && now - last_change_ > kPatience) {
    throw Error(text("it has queued over {} commands, which do not finish and may be waiting for itself",
                     limits::kHeldCommands));
  }
  return true;
}

}  // namespace calrun::worker
