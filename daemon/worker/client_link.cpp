#include "daemon/worker/client_link.h"

#include <algorithm>

#include "protocol/waiting.h"

namespace calrun::worker {

void ClientLink::pay(Ticket ticket_untrusted, int32_t status, uint32_t reply_size) const {
  const auto [index, notice] = ticket_untrusted;
  if (index == 0 || index >= kCompletionWords) return;
  SessionLayout& shared = layout();
  CompletionWord& word = shared.words[index];
  word.status.store(status, std::memory_order_relaxed);
  word.reply_size.store(reply_size, std::memory_order_relaxed);

  // Listed before it is done, so that a thread which sees it done also finds its chore.
  NoticeList& list = notice == Notice::kCallback ? shared.callbacks : shared.chores;
  if (notice != Notice::kNone) {
    uint32_t top = list.top.load(std::memory_order_relaxed);
    do {
      word.next.store(top, std::memory_order_relaxed);
    } while (!list.top.compare_exchange_weak(top, index));  // Pairs with the exchange in the shim's Notices.
  }
  // Pairs with the loads and the compare-exchange in the shim's Completion.
  if (word.state.exchange(CompletionWord::kDone) == CompletionWord::kAwaited) futex_wake_all(word.state);
  if (notice == Notice::kUrgentChore || notice == Notice::kCallback) ring(list.bell);
}

void ClientLink::reply(Ticket ticket, const Block& block, int32_t status, Bytes payload) {
  if (payload.size() > UINT32_MAX) return pay(ticket, kServiceFailure);
  if (payload.size() <= block.bytes.size()) {
    std::copy(payload.begin(), payload.end(), block.bytes.begin());
  } else {
    const std::lock_guard lock(mutex_);
    kept_replies_[ticket.word].assign(payload.begin(), payload.end());
  }
  pay(ticket, status, static_cast<uint32_t>(payload.size()));
}

std::vector<std::byte> ClientLink::take_kept_reply(uint32_t word) {
  const std::lock_guard lock(mutex_);
  auto kept = kept_replies_.extract(word);
  if (!kept) throw ProtocolError("no reply was kept for that call");
  return std::move(kept.mapped());
}

void ClientLink::defer_error(Api api, uint16_t op, int32_t status) const {
  DeferredError none{};
  layout().deferred.compare_exchange_strong(none, {status, static_cast<uint8_t>(api), 1, op});
}

}  // namespace calrun::worker
