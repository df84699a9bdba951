#include "protocol/policy/suspension.h"

#include "protocol/base/log.h"
#include "protocol/base/text.h"

namespace calrun::policy {
namespace {

using namespace std::chrono_literals;

// How long an order waits for the client's work.
constexpr std::chrono::seconds kPatienceOfOrder{20};
// In microseconds: for how long a client that cannot be suspended is not asked again.
constexpr int64_t kRefusalLasts = 1'000'000;

}  // namespace

Suspension::Suspension(Tenant& tenant) : tenant_(tenant) { own_.slice_start = microseconds_now(); }

void Suspension::suspend(Timeout patience) {
  if (is_suspended()) return;
  if (!may_move_) throw Refusal("it is in the middle of a command");
  move_start_ = microseconds_now();
  what_stays_ = move_out(patience);
  time_to_move_out_ = microseconds_now() - move_start_;
  own_.state = Residence::kSuspended;
  log::info("suspended process {}: {} in {} ms", record_.pid.load(), describe_bytes(record_.suspended_memory()),
            time_to_move_out_ / 1000);
}

bool Suspension::try_to_resume() {
  const int64_t start = microseconds_now();
  const uint64_t bytes = record_.suspended_memory();
  own_.state = Residence::kReturning;
  if (!move_in()) {
    own_.state = Residence::kSuspended;
    return false;
  }
  const int64_t now = own_.slice_start = microseconds_now();
  own_.move_time = std::max<int64_t>(time_to_move_out_ + now - start, 1);
  own_.idle_since = 0;
  own_.is_asked_to_yield = false;
  own_.state = Residence::kResident;
  log::info("resumed process {}: {} in {} ms", record_.pid.load(), describe_bytes(bytes), (now - start) / 1000);
  return true;
}

void Suspension::obey() {
  if (own_.orders != own_.obeyed) obey_supervisor();
  if (own_.is_asked_to_yield) yield();
}

void Suspension::obey_supervisor() {
  const uint32_t order = own_.orders;
  const Clock::time_point start = Clock::now();
  if (is_held() && start < next_try_) return;
  const Clock::time_point seen = order_seen_.emplace(order_seen_.value_or(start));
  std::string answer;
  try {
    if (is_held()) {
      suspend(std::chrono::ceil<Timeout>(
          std::max<Clock::duration>(100ms, std::min(start - seen, seen + kPatienceOfOrder - start))));
      answer = what_stays_;
    } else if (is_suspended() && !is_waiting_ && !wait_for_room({}, false)) {
      answer = "the device has no room for it now, so it resumes at its next call, once there is some";
    }
  } catch (const Refusal& refusal) {
    // The work may be waiting for a later call, so calls are let through now and then.
    const Clock::time_point now = Clock::now();
    next_try_ = now + (now - start) / 8;
    if (refusal.is_for_now && now < seen + kPatienceOfOrder) return;
    answer = refusal.what();
    own_.is_held = false;
  }
  order_seen_.reset();
  set_text(own_.answer, answer);
  own_.obeyed = order;
}

void Suspension::yield() {
  try {
    if (policy_.oversubscribes != 0) suspend(patience_);
    patience_ = 500ms;
  } catch (const Refusal& refusal) {
    log::info("process {} does not yield: {}", record_.pid.load(), refusal.what());
    // A client in line cannot get on with its work, and an idle one does not.
    const bool is_for_now = refusal.is_for_now && !is_waiting_ && own_.idle_since == 0;
    if (!is_for_now) own_.refuses_until = microseconds_now() + kRefusalLasts;
    patience_ = std::min<Timeout>(2 * patience_, kPatienceOfOrder);
    // After a wait in vain, the calls that its work may be waiting for are to come through.
    if (const int64_t now = microseconds_now(); now - move_start_ > 10'000) own_.slice_start = now;
  }
  own_.is_asked_to_yield = false;
}

void Suspension::note_idle(bool is_idle) {
  if (is_idle != (own_.idle_since != 0)) own_.idle_since = is_idle ? microseconds_now() : 0;
}

Timeout Suspension::suspend_if_idle() {
  if (policy_.suspend_after == 0 || own_.idle_since == 0 || is_suspended()) return kForever;
  const int64_t due =
      std::max(own_.idle_since + static_cast<int64_t>(policy_.suspend_after * 1e6), own_.refuses_until.load());
  if (const int64_t left = due - microseconds_now(); left > 0) return Timeout(left);
  try {
    suspend(100ms);
    return kForever;
  } catch (const Refusal& refusal) {
    if (!refusal.is_for_now) remark(text("this process is idle, and is not suspended: {}", refusal.what()));
    own_.refuses_until = microseconds_now() + kRefusalLasts;
    return Timeout(kRefusalLasts);
  }
}

void Suspension::require_room_on_host(uint64_t bytes) const {
  if (bytes != 0 && bytes > room_on_host(page_, record_))
    throw Refusal("its device memory does not fit into the host's (CAL_HOST_MEMORY, and the control group's limit)");
}

RoomNeeded Suspension::room_to_resume() const {
  RoomNeeded needed;
  for (size_t device = 0; device < own_.suspended_on.size(); ++device) {
    if (const uint64_t bytes = own_.suspended_on[device]) needed[device] = bytes;
  }
  return needed;
}

bool Suspension::wait_for_room(const RoomNeeded& more, bool insists) {
  PlaceInLine place(page_, record_);
  is_waiting_ = true;
  own_.idle_since = 0;
  const int64_t since = coarse_milliseconds();
  // Whoever has given an order is not to wait for a whole time slice.
  const bool is_order = !insists && more.empty();
  const Clock::time_point start = Clock::now();
  // Where the driver has less than the accounts say, what they must say before it is asked again.
  RoomNeeded least;
  bool has_room = false;
  for (Timeout wait = 2ms;;) {
    if (!is_order) obey();
    record_.wait_for(is_held() ? "calrun --resume" : "room in device memory", since);
    RoomNeeded needed = room_to_resume();
    for (const auto& [device, bytes] : more) needed[device] += bytes;
    for (const auto& [device, bytes] : least) needed[device] = std::max(needed[device], bytes);
    // A device whose driver lets it hold more than it has must not keep out what it held before.
    for (auto& [device, bytes] : needed) {
      if (more.empty() && least.empty())
        bytes = std::min(bytes, page_.devices.at(device).total_memory -
                                    std::min(page_.devices.at(device).total_memory, record_.resident_on(device)));
    }
    const Room room = is_held() && is_suspended() ? Room::kOutOfReach : place.ask(needed);
    if (room == Room::kIsThere) {
      const bool was_resident = !is_suspended();
      if ((has_room = was_resident || try_to_resume())) {
        if (was_resident && Clock::now() - start > 1ms) own_.slice_start = microseconds_now();
        break;
      }
      for (const auto& [device, bytes] : needed) least[device] = room_on(page_, device) + 1;
    }
    wait = room == Room::kOutOfReach ? 50ms : 2ms;
    if (room == Room::kOutOfReach) {
      place.leave();
      least.clear();
      if (!insists && !is_held()) break;
      if (!is_held() && Clock::now() - start > 5s)
        remark("this process is suspended, and waits until the device has room for its memory");
    }
    if ((is_order && Clock::now() - start > 2s) || !pause(wait)) break;
  }
  record_.wait_for("", 0);
  is_waiting_ = false;
  return has_room;
}

void Suspension::make_room_for(const SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
  // What no device has, and what a limit refuses, fails as it would have.
  if (bytes > tenant_.free_within_limit(device.facts.total_memory, &device)) return;
  const bool fits = bytes <= room_on(page_, device.index);
  const bool is_crowded = !fits || std::ranges::any_of(page_.used_slots(), [&](const ClientRecord& other) {
    return other.account != 0 && other.residence.suspended_on[device.index] != 0;
  });
  const char* why = nullptr;
  if (is_crowded && !fits_on_host(page_, record_, device.index, bytes)) {
    why = "the host could not hold the memory that would have to move (CAL_HOST_MEMORY, and the control group's limit)";
  } else if (!fits && !wait_for_room({{device.index, bytes}}, false)) {
    why = "the rest of its memory is this process's own, or of clients that cannot be suspended";
  }
  if (why == nullptr) return;
  resume();
  throw Explained(out_of_memory,
                  text("an allocation does not fit on {} in spite of --oversubscribe: {}", device.facts.name, why));
}

bool Suspension::make_more_room(bool may_move) {
  if (policy_.oversubscribes == 0 || is_waiting_) return false;
  may_move_ = may_move;
  bool has_more = false;
  for (size_t device = 0; device < limits::kDevices && !has_more; ++device) {
    if ((record_.devices >> device & 1) != 0) has_more = wait_for_room({{device, room_on(page_, device) + 1}}, false);
  }
  may_move_ = true;
  return resume() && has_more;
}

}  // namespace calrun::policy
