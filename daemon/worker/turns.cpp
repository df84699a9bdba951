#include "daemon/worker/turns.h"

#include <algorithm>
#include <thread>

namespace calrun::worker {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kShareStep = 4;
// A client counts as a rival for this long after a launch, and as busy for this long whatever it does.
constexpr Clock::duration kRivalry = 1s;
constexpr Clock::duration kGrace = 1ms;
// How long a batch should take.
constexpr Clock::duration kSlice = 2ms;
constexpr Clock::duration kSliceBesideQuick = 500us;
constexpr Clock::duration kSliceWhenOutranked = 200us;
// A kernel may be waiting for a later command, so no wait for a turn is longer.
constexpr Clock::duration kMostDelay = 100ms;
constexpr Clock::duration kPause = 20us;

}  // namespace

bool Contention::Sighting::is_rival_of(const ClientRecord& asker, Clock::time_point now) const {
  return client != nullptr && client != &asker && now - time <= kRivalry;
}

Contention::Rivals Contention::rivals_of(const ClientRecord& asker, Clock::time_point now, bool is_quick) {
  const auto own = static_cast<size_t>(asker.terms.priority);
  Rivals rivals;
  const std::lock_guard lock(mutex_);
  auto& peers = seen_.at(own);
  if (peers[0].client != &asker) peers[1] = peers[0];
  peers[0] = {&asker, now};
  rivals.has_quick_peer = last_quick_.at(own).is_rival_of(asker, now);
  if (is_quick) last_quick_.at(own) = peers[0];
  for (size_t priority = 0, share = 1; priority < seen_.size(); ++priority) {
    if (priority > own) share *= kShareStep;
    for (const Sighting& other : seen_.at(priority)) {
      if (!other.is_rival_of(asker, now)) continue;
      rivals.any = true;
      rivals.outranked_by = share;
      if (priority > own && (now - other.time < kGrace || other.client->running != 0)) rivals.is_superior_busy = true;
    }
  }
  return rivals;
}

void Contention::forget(const ClientRecord& client) {
  const std::lock_guard lock(mutex_);
  const auto own = static_cast<size_t>(client.terms.priority);
  for (Sighting& sighting : seen_.at(own)) {
    if (sighting.client == &client) sighting = {};
  }
  if (last_quick_.at(own).client == &client) last_quick_.at(own) = {};
}

void Turns::begin_batch(Contention& device, bool is_idle, const std::function<Fence()>& make_fence) {
  Clock::time_point now = Clock::now();
  const Contention::Rivals rivals = device.rivals_of(record_, now, std::exchange(was_idle_, is_idle) && is_idle);
  const bool is_outranked = rivals.outranked_by > 1;
  if (std::exchange(was_outranked_, is_outranked) != is_outranked || !rivals.any)
    batch_ = is_outranked ? 1 : kUsualBatch;
  if (is_idle || !rivals.any || (overdue_ && overdue_())) clear();

  // After an idle spell, most of the time was the application's own.
  Clock::duration used = std::min(now - batch_start_, kSlice);
  if (const Fence fence = !is_idle && rivals.any && !overdue_ ? make_fence() : nullptr) {
    // With one batch queued behind the one that runs, the device never stands idle.
    const Fence awaited = std::exchange(earlier_, fence);
    if (awaited || rivals.is_superior_busy) await(device, rivals.is_superior_busy ? fence : awaited);
    now = Clock::now();
    used = now - batch_start_;
    const auto [slice, least] = is_outranked            ? std::pair(kSliceWhenOutranked, 1U)
                                : rivals.has_quick_peer ? std::pair(kSliceBesideQuick, kLeastBesideQuick)
                                                        : std::pair(kSlice, kUsualBatch / 2);
    const uint32_t fitting =
        std::min<uint64_t>(uint64_t{2} * batch_, batch_ * slice / std::max<Clock::duration>(used, 1ns));
    batch_ = std::clamp(fitting, least, 16 * kUsualBatch);
  }
  if (rivals.is_superior_busy && !overdue_) {
    give_way(device, std::min<Clock::duration>(used * (rivals.outranked_by - 1), kMostDelay));
    now = Clock::now();
  }
  batch_start_ = now;
  left_ = is_idle && !is_outranked ? std::max(batch_, kUsualBatch / 2) : batch_;
}

void Turns::await(Contention& device, const Fence& fence) {
  for (const Clock::time_point start = Clock::now(); !fence();) {
    const Clock::time_point now = Clock::now();
    if (now - start > kMostDelay) {
      overdue_ = fence;
      return;
    }
    device.rivals_of(record_, now);
    std::this_thread::sleep_for(std::max(kPause, (now - start) / 8));
  }
}

void Turns::give_way(Contention& device, Clock::duration time) const {
  const Clock::time_point end = Clock::now() + time;
  for (auto now = Clock::now(); now < end && device.rivals_of(record_, now).is_superior_busy; now = Clock::now())
    std::this_thread::sleep_for(std::min(end - now, kGrace));
}

}  // namespace calrun::worker
