#pragma once

#include "protocol/policy/room.h"
#include "protocol/policy/tenant.h"

namespace calrun::policy {

// When one client's device memory goes to the host and comes back, on either route. A derived class moves it. For one
// thread at a time.
//
//   kResident ── an order, idleness, or a neighbour's need ──▶ kSuspended
//       ▲                                                          │ an order or a call, and then room
//       └─────────────────────── kReturning ◀──────────────────────┘
class Suspension {
 public:
  // The client is as it was.
  struct Refusal : Error {
    explicit Refusal(const std::string& why, bool for_now = false) : Error(why), is_for_now(for_now) {}
    bool is_for_now;
  };

  explicit Suspension(Tenant& tenant);
  Suspension(const Suspension&) = delete;
  Suspension& operator=(const Suspension&) = delete;
  virtual ~Suspension() = default;

  bool is_suspended() const { return own_.state != Residence::kResident; }
  bool is_held() const { return own_.is_held; }
  static bool has_orders(const ClientRecord& client) {
    return client.residence.orders != client.residence.obeyed || client.residence.is_asked_to_yield;
  }

  // Does what the supervisor or a neighbour has asked. If that cannot be done yet, has_orders() stays true.
  void obey();
  // For a call that needs the device. False if the client has gone.
  bool resume() { return !is_suspended() || wait_for_room({}, true); }

  // For an oversubscriber, before an allocation. It may be suspended and resumed meanwhile. Throws `out_of_memory`.
  void make_room(const SharedDevice& device, uint64_t bytes, int32_t out_of_memory) {
    if (policy_.oversubscribes != 0) make_room_for(device, bytes, out_of_memory);
  }
  // After the driver has found none. False unless another client has yielded.
  bool make_more_room(bool may_move);

 protected:
  // Lets queued work end, and moves what it can. Returns a remark on what stays. Throws Refusal.
  virtual std::string move_out(Timeout patience) = 0;
  // False if the driver has no room, and then nothing has changed.
  virtual bool move_in() = 0;
  // Waits a moment. False if the client has gone.
  virtual bool pause(Timeout time) = 0;
  virtual void remark(const std::string& line) = 0;

  void note_idle(bool is_idle);
  // Suspends a client that has been idle for long enough, or else returns how long that will take.
  Timeout suspend_if_idle();
  void require_room_on_host(uint64_t bytes) const;

  Tenant& tenant_;
  ClientRecord& record_ = tenant_.record;
  Page& page_ = tenant_.registry.page;
  Residence& own_ = record_.residence;
  const ClientPolicy policy_ = record_.client_policy;
  // Of the last move_out(): without the wait for its work.
  int64_t move_start_ = 0;

 private:
  void suspend(Timeout patience);
  void obey_supervisor();
  void yield();
  void make_room_for(const SharedDevice& device, uint64_t bytes, int32_t out_of_memory);
  bool try_to_resume();
  RoomNeeded room_to_resume() const;
  // Returns with the client resident, and with `more` free. False if that is out of reach, unless it `insists`.
  bool wait_for_room(const RoomNeeded& more, bool insists);

  std::string what_stays_;
  std::optional<Clock::time_point> order_seen_;
  Clock::time_point next_try_;
  Timeout patience_ = std::chrono::milliseconds(500);
  int64_t time_to_move_out_ = 0;
  bool is_waiting_ = false;
  bool may_move_ = true;
};

}  // namespace calrun::policy
