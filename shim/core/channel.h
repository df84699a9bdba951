#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "protocol/ipc/ring.h"
#include "protocol/ipc/shared_memory.h"
#include "shim/core/own_socket.h"
#include "shim/core/preferences.h"

namespace calrun::shim {

// How often a sleeping thread looks whether the worker is still there.
inline constexpr Timeout kLivenessPeriod = std::chrono::milliseconds(250);

// The socket and the ring to this process's worker.
class Channel {
 public:
  // Throws Error with advice for the user.
  Channel(Api api, const Settings& settings, const Environment& environment);

  SessionLayout& layout() const { return memory_.as<SessionLayout>(); }
  // Waits only if the ring is full.
  void push(Api api, uint16_t op, Bytes payload, const ReplyAddress* reply = nullptr, bool staged = false);
  // The same for a command that has no reply.
  void post(Api api, uint16_t op, Bytes payload);
  // The ring is likely to be empty at the next push.
  void note_wait() { has_waited_.store(true, std::memory_order_relaxed); }
  void send_file(int file);
  // By the socket, which is read also while the session's thread is busy.
  void send_report(const WaitReport& report) { send_message(socket_.get(), MessageKind::kWaiting, bytes_of(report)); }

  // Throws Disconnected if the worker has gone. This one makes no system call, and the other asks the socket too.
  void check_lifeline() {
    if (is_lost()) [[unlikely]]
      check_alive();
  }
  void check_alive();
  // For loops that poll: asks once in each liveness period.
  void check_alive_now_and_then();
  // Gives up the session, so that the worker releases what it has.
  void abandon(const std::string& reason);
  // The same without a word, for a process that goes direct after all.
  void leave();
  bool is_lost() const {
    return lost_.load(std::memory_order_relaxed) ||
           (layout().lifeline.load(std::memory_order_relaxed) & SessionLayout::kCut) != 0;
  }
  bool is_abandoned() const { return is_abandoned_; }

 private:
  // The socket, and the session's memory.
  explicit Channel(std::pair<Descriptor, Descriptor> joined);

  [[gnu::noinline]] void push_under_lock(CommandHeader header, Bytes address, Bytes payload);

  void await_other_worker();

  OwnSocket socket_;
  SharedMemory memory_;
  std::mutex ring_mutex_;
  RingProducer ring_;
  std::atomic<bool> has_waited_{false};
  std::mutex loss_mutex_;
  std::atomic<bool> lost_{false};
  std::atomic<bool> is_abandoned_{false};
  std::atomic<Clock::time_point> next_check_{};
};

}  // namespace calrun::shim
