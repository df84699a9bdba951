#include "shim/core/channel.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "protocol/base/log.h"
#include "protocol/ipc/control.h"
#include "shim/core/long_wait.h"

namespace calrun::shim {
namespace {

std::pair<Descriptor, Descriptor> shake_hands(Api api, const Settings& settings, const Environment& environment) {
  Descriptor socket;
  Descriptor memory = join_service(socket, settings, environment, hello_of(api, settings, environment)).attachment;
  return {std::move(socket), std::move(memory)};
}

}  // namespace

Channel::Channel(Api api, const Settings& settings, const Environment& environment)
    : Channel(shake_hands(api, settings, environment)) {}

Channel::Channel(std::pair<Descriptor, Descriptor> joined)
    : socket_(std::move(joined.first)), memory_(joined.second, sizeof(SessionLayout)), ring_(layout().ring) {
  madvise(memory_.bytes().data(), memory_.bytes().size(), MADV_DONTFORK);
}

void Channel::push(Api api, uint16_t op, Bytes payload, const ReplyAddress* reply, bool staged) {
  check_lifeline();
  const auto flags =
      static_cast<uint8_t>((reply != nullptr ? CommandHeader::kWaited : 0) | (staged ? CommandHeader::kStaged : 0));
  const std::lock_guard lock(ring_mutex_);
  push_under_lock({0, api, flags, op}, reply != nullptr ? bytes_of(*reply) : Bytes(), payload);
}

void Channel::post(Api api, uint16_t op, Bytes payload) {
  check_lifeline();
  const CommandHeader header{0, api, 0, op};
  const std::lock_guard lock(ring_mutex_);
  if (has_waited_.load(std::memory_order_relaxed) || !ring_.try_push_quickly(header, payload)) [[unlikely]]
    push_under_lock(header, {}, payload);
}

void Channel::push_under_lock(CommandHeader header, Bytes address, Bytes payload) {
  if (has_waited_.load(std::memory_order_relaxed)) {
    has_waited_.store(false, std::memory_order_relaxed);
    ring_.rewind();
    header.flags |= CommandHeader::kFollowsWait;
  }
  LongWait wait(*this, {WaitSubject::kRoomInRing});
  for (Timeout waited{}; !ring_.try_push(header, address, payload);) {
    if (ring_.wait_for_room(kLivenessPeriod)) continue;
    check_alive();
    wait.note(waited += kLivenessPeriod);
  }
}

void Channel::send_file(int file) {
  if (send_message(socket_.get(), MessageKind::kSegment, {}, file)) return;
  const int cause = errno;
  check_alive();
  throw_errno("cannot share memory with the service", cause);
}

// The supervisor gives a client that has a copy to a fresh worker, which mends the lifeline. Or else it says why not.
void Channel::await_other_worker() {
  constexpr std::chrono::seconds kPatience{60};
  for (const Clock::time_point start = Clock::now();
       is_lost() && layout().has_copy && Clock::now() - start < kPatience;) {
    if (wait_readable(socket_.get(), std::chrono::milliseconds(2))) return;
  }
}

void Channel::check_alive() {
  const std::lock_guard lock(loss_mutex_);
  if (!lost_ && socket_.get() < 0) {
    lost_ = true;
    log::error(
        "this process has closed its descriptor of the service, so its device objects are gone; close descriptors "
        "before the first device call, or use --route direct");
  }
  if (!lost_) {
    // After the welcome, nothing comes on the socket but the reason for a parting. A dead worker's comes a moment
    // later.
    await_other_worker();
    const bool is_cut = is_lost();
    if (!wait_readable(socket_.get(), is_cut ? 2 * kLivenessPeriod : Timeout::zero()) && !is_cut) return;
    lost_.store(true, std::memory_order_relaxed);
    const std::optional<Message> farewell = receive_message(socket_.get());
    log::error("lost the service: {}; this process's device objects are gone, so run it again",
               farewell ? farewell->text() : "its connection closed");
  }
  throw Disconnected();
}

void Channel::abandon(const std::string& reason) {
  const std::lock_guard lock(loss_mutex_);
  is_abandoned_ = true;
  if (lost_.exchange(true)) return;
  log::error("{}; this process's device objects are gone, so run it again", reason);
  shutdown(socket_.get(), SHUT_RDWR);
}

void Channel::leave() {
  lost_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
}

void Channel::check_alive_now_and_then() {
  const Clock::time_point now = Clock::now();
  if (now < next_check_.load(std::memory_order_relaxed) && !is_lost()) return;
  next_check_.store(now + kLivenessPeriod, std::memory_order_relaxed);
  check_alive();
}

}  // namespace calrun::shim
