#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "daemon/worker/segments.h"
#include "protocol/commands.h"
#include "protocol/shared_layout.h"
#include "protocol/shared_memory.h"
#include "protocol/wire.h"
#include "protocol/worker_page.h"

namespace calrun::worker {

using policy::ClientRecord;

// The worker's way to tell one client things. Any thread may use it, a driver's too: it never waits for the client,
// and it stays valid after the client has gone.
class ClientLink {
 public:
  ClientLink(const Descriptor& file, ClientRecord& record) : memory_(file, sizeof(SessionLayout)), record_(&record) {}

  SessionLayout& layout() const { return memory_.as<SessionLayout>(); }

  void pay(Ticket ticket_untrusted, int32_t status, uint32_t reply_size = 0);
  // A payload that does not fit the block is kept until the client fetches it.
  void reply(Ticket ticket, const Block& block, int32_t status, Bytes payload);
  std::vector<std::byte> take_kept_reply(uint32_t word);
  // For the client's next synchronisation to report.
  void defer_error(Api api, uint16_t op, int32_t status) const;

  // Has the session's thread poll its API soon, whether it is asleep or busy.
  void request_poll();
  bool wants_poll() const { return wants_poll_.load(); }
  bool take_poll_request() { return wants_poll_.load(std::memory_order_relaxed) && wants_poll_.exchange(false); }

  // Nothing is paid from here on. Work that a teardown lets through must not pass for a result.
  void fall_silent() { is_silent_ = true; }
  // For the client's record, which goes to another client after give_up_record().
  void count_running(int change);
  void give_up_record();

  // A client that wakes from a wait often has more commands at once. If the session's thread asks for it before it
  // sleeps, it is woken along with the client, which then neither pays for that wake-up nor waits for it.
  enum class EarlyCall { kUnwanted, kWanted, kMade };
  std::atomic<EarlyCall> early_call{EarlyCall::kUnwanted};
  // Calls that run on threads of their own.
  std::atomic<size_t> long_calls{0};

 private:
  SharedMemory memory_;
  std::atomic<bool> is_silent_{false};
  std::atomic<bool> wants_poll_{false};
  std::mutex mutex_;
  ClientRecord* record_;
  size_t kept_bytes_ = 0;
  std::unordered_map<uint32_t, std::vector<std::byte>> kept_replies_;
};

// The answer that a waited call is owed.
struct Reply {
  std::shared_ptr<ClientLink> link;
  Ticket ticket;
  Block block;

  void send(int32_t status, Bytes payload = {}) const {
    if (ticket) link->reply(ticket, block, status, payload);
  }
};

}  // namespace calrun::worker
