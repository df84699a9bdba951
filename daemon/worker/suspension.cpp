#include "daemon/worker/suspension.h"

#include "protocol/base/log.h"
#include "protocol/base/text.h"

namespace calrun::worker {

using namespace std::chrono_literals;

Suspension::Suspension(ApiSession& api, SessionParts parts, Neighbours::Member& member,
                       const std::atomic<bool>& is_stopped)
    : policy::Suspension(api.tenant),
      api_(api),
      member_(member),
      is_stopped_(is_stopped),
      copies_(api.tenant, api.can_be_rebuilt() && policy_.copy_after != 0),
      survival_(api, std::move(parts), copies_) {
  api.tenant.suspension = this;
  api.tenant.scheduler.on_pause = [this](bool goes_on) {
    api_.link->layout().is_paused = goes_on;
    if (goes_on) api_.poller->poll();
    return !is_stopped_;
  };
}

void Suspension::take_over(CopyFiles files) {
  // Only now is there anything to suspend.
  const bool was_held = own_.is_held.exchange(false);
  survival_.rebuild(std::move(files));
  if (!was_held) return;
  own_.is_held = true;
  ++own_.orders;
  obey();
}

void Suspension::answer_audits() {
  for (const auto& audit : api_.tenant.worker.neighbours.take_audits(member_)) api_.watch_work(audit);
}

void Suspension::take_news() {
  member_.has_news = false;
  answer_audits();
  obey();
  is_awake_ = false;
}

std::weak_ptr<WorkWatch> Suspension::watch_work() {
  const std::shared_ptr<WorkWatch> watch(new WorkWatch, [link = api_.link](WorkWatch* ended) {
    delete ended;
    link->request_poll();
  });
  api_.watch_work(watch);
  return watch;
}

Timeout Suspension::copy_if_idle(Clock::duration idleness) {
  if (!survival_.wants_copy()) return kForever;
  const auto left = std::chrono::ceil<Timeout>(std::chrono::duration<double>(policy_.copy_after) - idleness);
  return left > 0us ? left : survival_.start_copy();
}

Timeout Suspension::tend() {
  if (has_orders(record_)) obey();
  if (has_orders(record_)) return 10ms;
  is_awake_ = false;
  const bool needs_end_of_work = record_.running.load(std::memory_order_relaxed) != 0 || policy_.suspends_itself();
  if (!needs_end_of_work && !survival_.wants_copy()) return kForever;
  const Clock::time_point now = Clock::now();
  for (Clock::time_point* since : {&quiet_since_, &silent_since_}) {
    if (*since == Clock::time_point()) *since = now;
  }
  if (!work_) {
    // The end of work that nobody waits for costs a command of ours to learn. Device time is only as exact as this.
    const std::chrono::duration<double> delay(!needs_end_of_work             ? policy_.copy_after
                                              : record_.compute_limit() != 0 ? 0.001
                                                                             : 0.02);
    if (const auto left = std::chrono::ceil<Timeout>(quiet_since_ + delay - now); left > 0us) return left;
    if (api_.awaits_client()) {
      note_idle(record_.running == 0);
      return kForever;
    }
    work_ = watch_work();
  }
  if (!work_->expired() || api_.blocking_calls.size() != 0) return kForever;
  note_idle(true);
  const Timeout until_suspension = suspend_if_idle();
  return std::min(until_suspension, copy_if_idle(now - silent_since_));
}

bool Suspension::admit(const CommandHeader& header) {
  if (has_orders(record_)) obey();
  const bool needs_device = header.api != Api::kCore && api_.needs_device(header.op);
  if (is_suspended() && (needs_device || is_held())) {
    const bool goes_on = resume();
    api_.link->layout().is_paused = false;
    if (!goes_on) return false;
  }
  survival_.before_command();
  silent_since_ = {};
  if (!needs_device) return true;
  note_idle(false);
  quiet_since_ = {};
  work_.reset();
  // An order that must wait is tried again between any two commands.
  is_awake_ = !has_orders(record_);
  return true;
}

bool Suspension::pause(Timeout time) {
  api_.link->layout().is_paused = true;
  std::this_thread::sleep_for(time);
  answer_audits();
  // Tasks do not run in the middle of a command.
  Request::current != nullptr ? api_.poller->poll() : api_.poll();
  return !is_stopped_;
}

void Suspension::await_work(Timeout patience) {
  if (api_.awaits_client())
    throw Refusal("it has a user event that is not set, or is in the middle of a transfer or a capture", true);
  const Clock::time_point start = Clock::now();
  const auto await = [&](const auto& is_met) {
    for (bool goes_on = true; !is_met();
         goes_on = pause(std::clamp<Timeout>(std::chrono::ceil<Timeout>(Clock::now() - start) / 16, 100us, 5ms))) {
      if (goes_on && Clock::now() - start < patience) continue;
      api_.link->layout().is_paused = false;
      throw Refusal("its queued work does not end", true);
    }
  };
  await([&] { return api_.blocking_calls.others() == 0 && !survival_.is_copying(); });
  await([work = watch_work()] { return work.expired(); });
  api_.link->layout().is_paused = false;
}

std::string Suspension::move_out(Timeout patience) {
  if (api_.tenant.worker.counters.is_poisoned) throw Refusal("its worker's context has ended with a fault");
  Holdings holdings;
  try {
    if (const std::string obstacle = api_.holdings().obstacle; !obstacle.empty()) throw Refusal(obstacle);
    await_work(patience);
    move_start_ = policy::microseconds_now();
    holdings = api_.holdings();
    require_room_on_host(Saving::room_for(holdings));
    if (std::exchange(api_.may_have_written, false)) {
      // Also of what stays on the device this time.
      for (Object* range : api_.objects.all(ObjectKey::kRange)) {
        if (range->copy) range->copy->is_current = false;
      }
    }
    Saving saving(holdings, copies_);
    saving.run();
    saving.mark_current();
  } catch (const Refusal&) {
    throw;
  } catch (const Failure& failure) {
    throw Refusal(text("the driver cannot read its memory: error {}", describe_status(failure.status)));
  } catch (const Error& error) {
    throw Refusal(error.what());
  }
  api_.tenant.worker.cache.release_those_of(&api_.tenant);
  for (Holding& holding : holdings.movable) {
    holding.read = nullptr;
    if (holding.release) holding.release();
  }
  // Only now, because others take the room at once.
  for (const Holding& holding : holdings.movable)
    holding.object->suspended = api_.tenant.count_as_suspended(*holding.device, holding.charged);
  is_awake_ = false;

  const uint64_t stays = record_.memory - std::min(record_.memory.load(), record_.suspended_memory());
  if (stays == 0 || holdings.staying.empty()) return {};
  return text("{} stay on the device, in {}", describe_bytes(stays),
              join({holdings.staying.begin(), holdings.staying.end()}, ", "));
}

bool Suspension::move_in() {
  const BlockingCalls::InPlace in_place;
  return restore_holdings() || (api_.reclaim_memory(false) && restore_holdings());
}

bool Suspension::restore_holdings() {
  const Holdings holdings = api_.holdings();
  std::vector<const Holding*> restored;
  try {
    for (const Holding& holding : holdings.movable) {
      if (!holding.object->suspended) continue;
      restored.push_back(&holding);
      if (holding.restore) holding.restore();
    }
    write_back(restored);
  } catch (const std::exception& error) {
    for (const Holding* holding : restored) {
      if (holding->release) holding->release();
    }
    const auto* failure = dynamic_cast<const Failure*>(&error);
    if (failure != nullptr) api_.note(failure->status);
    if (failure != nullptr && api_.is_want_of_memory(failure->status)) return false;
    // Nothing that it could do next would be right, and this drops it also from within a command.
    throw ProtocolError(text("its memory cannot return to the device: {}",
                             failure != nullptr ? "error " + describe_status(failure->status) : error.what()));
  }
  api_.note_restored();
  // Copies are kept for a client that will need them again, while the host has plenty of room.
  const bool keeps_copies = policy::room_on_host(page_, record_,
                                                 policy_.suspends_itself() ? 0.5
                                                 : survival_.is_offered()  ? Survival::kShareOfHost
                                                                           : 0) != 0;
  if (!keeps_copies) survival_.before_command();
  for (const Holding* holding : restored) {
    holding->object->suspended = nullptr;
    if (!keeps_copies) holding->object->copy = nullptr;
  }
  return true;
}

}  // namespace calrun::worker
