#include "protocol/policy/scheduler.h"
#include "protocol/policy/device_time.h"

#include <thread>
#include <utility>

namespace calrun::policy {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kShareStep = 4;
// A client counts as a contender for this long after a launch, and as busy for this long whatever it does.
constexpr Clock::duration kContending = 1s;
constexpr Clock::duration kGrace = 1ms;
// How long a batch should take.
constexpr Clock::duration kSlice = 2ms;
// Beside a quick peer, or when outranked.
constexpr Clock::duration kShortSlice = 200us;
// A kernel may be waiting for a later command, so no delay is longer.
constexpr Clock::duration kMostDelay = 100ms;
constexpr Clock::duration kPause = 20us;
// Under a compute limit the device runs empty after each batch. Work that is not waited for escapes the limit for now.
constexpr Clock::duration kLimitedSlice = 5ms;
constexpr Clock::duration kMostLimitedDelay = 1s;

// The size of the next batch, if this one has used that much time.
uint32_t batch_to_fill(Clock::duration slice, uint32_t batch, Clock::duration used) {
  return static_cast<uint32_t>(
      std::min<uint64_t>(uint64_t{2} * batch, batch * slice / std::max<Clock::duration>(used, 1ns)));
}

// A client's latest launch, in one word so that it is never half written. 0 is none.
struct Sighting {
  static constexpr int kSlotBits = 14;
  static_assert(std::tuple_size_v<decltype(Page::clients)> < (1U << kSlotBits));

  static Sighting of(uint32_t slot, Clock::time_point time) {
    return {static_cast<uint64_t>(time.time_since_epoch() / 1us) << kSlotBits | (slot + 1)};
  }
  // Out of range for none.
  uint32_t slot() const { return static_cast<uint32_t>(bits % (1U << kSlotBits)) - 1; }
  // Either way, because a process in another time namespace has another clock.
  Clock::duration distance_from(Clock::time_point now) const {
    return std::chrono::abs(now.time_since_epoch() - std::chrono::microseconds(bits >> kSlotBits));
  }

  uint64_t bits;
};

}  // namespace

void forget_launches(Page& page, uint32_t slot) {
  const auto forget = [&](std::atomic<uint64_t>& word) {
    if (uint64_t bits = word; Sighting{bits}.slot() == slot) word.compare_exchange_strong(bits, 0);
  };
  for (DeviceRecord& device : page.devices) {
    if (device.identity == 0) break;
    for (auto& pair : device.contention.seen) std::for_each(pair.begin(), pair.end(), forget);
    std::for_each(device.contention.last_quick.begin(), device.contention.last_quick.end(), forget);
  }
}

Scheduler::Scheduler(Page& page, ClientRecord& record)
    : page_(page),
      record_(record),

      has_own_context_(record.client_policy.route == Route::kDirect) {}

// The words are hints that order nothing else, and a lost update is made good at the next batch.
Scheduler::Contenders Scheduler::contend(Contention& device, Clock::time_point now, bool is_quick) const {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const auto own_priority = static_cast<size_t>(record_.priority());
  const Sighting own = Sighting::of(page_.slot_of(record_), now);
  const std::span<const ClientRecord> clients = page_.used_slots();
  const auto contends = [&](Sighting other) {
    return other.slot() < clients.size() && other.slot() != own.slot() && other.distance_from(now) <= kContending;
  };
  auto& peers = device.seen[own_priority];
  if (const Sighting last{peers[0].load(kRelaxed)}; last.slot() != own.slot()) peers[1].store(last.bits, kRelaxed);
  peers[0].store(own.bits, kRelaxed);

  Contenders found;
  found.has_quick_peer = contends({device.last_quick[own_priority].load(kRelaxed)});
  if (is_quick) device.last_quick[own_priority].store(own.bits, kRelaxed);
  for (size_t priority = has_own_context_ ? own_priority + 1 : 0, share = 1; priority < device.seen.size();
       ++priority) {
    if (priority > own_priority) share *= kShareStep;
    for (const auto& word : device.seen[priority]) {
      const Sighting other{word.load(kRelaxed)};
      if (!contends(other)) continue;
      found.any = true;
      found.outranked_by = static_cast<uint32_t>(share);
      if (priority > own_priority && (other.distance_from(now) < kGrace || clients[other.slot()].running != 0))
        found.is_superior_busy = true;
    }
  }
  return found;
}

void Scheduler::clear() {
  const std::lock_guard lock(mutex_);
  earlier_ = overdue_ = newest_ = nullptr;
}

void Scheduler::follow(Fence fence) {
  const std::lock_guard lock(mutex_);
  newest_ = std::move(fence);
}

bool Scheduler::has_finished() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && (!newest_ || newest_());
}

bool Scheduler::keep_to_limit(Contention& device, const std::function<Fence()>& make_fence) {
  if (overdue_ && overdue_()) overdue_ = nullptr;
  bool has_ended = is_idle();
  if (const Fence fence = !has_ended && !overdue_ ? make_fence() : nullptr) {
    has_ended = await(device, fence, kMostLimitedDelay);
    limited_batch_ =
        std::clamp(batch_to_fill(kLimitedSlice, limited_batch_, Clock::now() - batch_start_), 1U, 4 * kUsualBatch);
  }
  if (!has_ended) return false;
  end_device_time(page_, record_);
  for (Timeout owed{}; (owed = pause_owed_by(page_, record_)) != Timeout::zero() && on_pause(true);)
    std::this_thread::sleep_for(std::min<Timeout>(owed, 10ms));
  on_pause(false);
  if (!is_idle()) begin_device_time(record_);
  return true;
}

void Scheduler::begin_batch(Contention& device, const std::function<Fence()>& make_fence) {
  const std::lock_guard lock(mutex_);
  const bool is_limited = record_.compute_limit() != 0;
  const bool is_quick = std::exchange(was_idle_, is_idle()) && was_idle_;
  const bool idle = is_limited ? keep_to_limit(device, make_fence) : was_idle_;
  Clock::time_point now = Clock::now();
  const Contenders others = contend(device, now, is_quick);
  const bool is_outranked = others.outranked_by > 1;
  if (std::exchange(was_outranked_, is_outranked) != is_outranked || !others.any)
    batch_ = is_outranked ? 1 : kUsualBatch;
  if (idle || !others.any || (overdue_ && overdue_())) earlier_ = overdue_ = nullptr;

  // After an idle spell, most of the time was the application's own.
  Clock::duration used = std::min(now - batch_start_, kSlice);
  if (const Fence fence = !idle && others.any && !overdue_ ? make_fence() : nullptr) {
    // With one batch queued behind the one that runs, the device never stands idle.
    const Fence awaited = std::exchange(earlier_, fence);
    if (awaited || others.is_superior_busy) await(device, others.is_superior_busy ? fence : awaited, kMostDelay);
    now = Clock::now();
    used = now - batch_start_;
    const auto [slice, least] =
        is_outranked || others.has_quick_peer ? std::pair(kShortSlice, 1U) : std::pair(kSlice, kUsualBatch / 2);
    batch_ = std::clamp(batch_to_fill(slice, batch_, used), least, 16 * kUsualBatch);
  }
  if (others.is_superior_busy && !overdue_) {
    give_way(device, std::min<Clock::duration>(used * (others.outranked_by - 1), kMostDelay));
    now = Clock::now();
  }
  batch_start_ = now;
  const uint32_t size = idle && !is_outranked ? std::max(batch_, kUsualBatch / 2) : batch_;
  left_.store((is_limited ? std::min(size, limited_batch_) : size) - 1, std::memory_order_relaxed);
}

bool Scheduler::await(Contention& device, const Fence& fence, Clock::duration patience) {
  for (const Clock::time_point start = Clock::now(); !fence();) {
    const Clock::time_point now = Clock::now();
    if (now - start > patience) {
      overdue_ = fence;
      return false;
    }
    contend(device, now);
    std::this_thread::sleep_for(std::max(kPause, (now - start) / (patience > kMostDelay ? 64 : 8)));
  }
  return true;
}

void Scheduler::give_way(Contention& device, Clock::duration time) const {
  const Clock::time_point end = Clock::now() + time;
  for (auto now = Clock::now(); now < end && contend(device, now).is_superior_busy; now = Clock::now())
    std::this_thread::sleep_for(std::min(end - now, kGrace));
}

}  // namespace calrun::policy
