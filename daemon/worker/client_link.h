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

namespace calrun::worker {

// The worker's way to tell one client things. Any thread may use it, a driver's too: it never waits for the client,
// and it stays valid after the client has gone.
class ClientLink {
 public:
  explicit ClientLink(const Descriptor& file) : memory_(file, sizeof(SessionLayout)) {}

  SessionLayout& layout() const { return memory_.as<SessionLayout>(); }

  void pay(Ticket ticket_untrusted, int32_t status, uint32_t reply_size = 0) const;
  // A payload that does not fit the block is kept until the client fetches it.
  void reply(Ticket ticket, const Block& block, int32_t status, Bytes payload);
  std::vector<std::byte> take_kept_reply(uint32_t word);
  // For the client's next synchronisation to report.
  void defer_error(Api api, uint16_t op, int32_t status) const;

 private:
  SharedMemory memory_;
  std::mutex mutex_;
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
